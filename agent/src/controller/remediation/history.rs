//! Tells one outage that changed its face from two outages.
//!
//! Fencing reboots a Node, which turns `Ready=False` into `Unknown` and gives the condition a new
//! time. A recovery in between would leave the same Node behind, so only the API server's record
//! of the versions in between can tell them apart. The same goes for a Node that is deleted.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{WatchEvent, WatchParams};
use kube::{Api, ResourceExt};

use super::outage::Outage;
use crate::k8s::client::request::{Failure, send};

/// A busy API server remembers the Nodes' versions for little more than this.
const REPLAYABLE: Duration = Duration::from_secs(60);

/// By the Node's uid: its outage, or `None` if it is ready.
type Outages = HashMap<String, Option<Outage>>;

/// The outages as of the latest look at the Nodes.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// The resource version of that look.
    version: Option<String>,
    present: Outages,
    /// How the Nodes ended that we saw go.
    departed: Outages,
}

fn uid(node: &Node) -> String {
    node.uid().unwrap_or_default()
}

impl History {
    /// Catches up with what the Nodes went through, up to the list of `nodes` at `version`.
    pub async fn catch_up(
        &mut self,
        api: &Api<Node>,
        nodes: &[Node],
        version: Option<String>,
    ) -> Result<(), Failure> {
        let awaited = self.missed_changes(nodes);
        if let Some(version) = self.version.as_ref().filter(|_| !awaited.is_empty()) {
            let mut replayed = self.clone();
            match send(replayed.replay(api, version, awaited)).await {
                Ok(()) => *self = replayed,
                Err(failure) if failure.code == Failure::GONE => {
                    tracing::warn!("a changed Ready condition counts as a new outage: {failure}");
                }
                Err(failure) => return Err(failure),
            }
        }
        self.settle(nodes);
        self.version = version;
        Ok(())
    }

    /// How long the next look may wait.
    pub fn patience(&self) -> Duration {
        if self.present.values().any(Option::is_some) { REPLAYABLE } else { Duration::MAX }
    }

    /// The outage of a Node from the latest look; `None` if it is ready.
    pub fn outage(&self, node: &Node) -> Option<&Outage> {
        self.present.get(&uid(node))?.as_ref()
    }

    /// The outage in which a Node was deleted. The outer `None` is that we did not see it go.
    pub fn last_outage(&self, node_uid: &str) -> Option<Option<&Outage>> {
        self.departed.get(node_uid).map(Option::as_ref)
    }

    /// Drops the departures that `earlier` has, once the claims' marks tell of them.
    pub fn forget_departures(&mut self, earlier: &Self) {
        self.departed.retain(|uid, _| !earlier.departed.contains_key(uid));
    }

    /// By uid, the version up to which each such Node has to be followed; `None` for its deletion.
    fn missed_changes(&self, nodes: &[Node]) -> HashMap<String, Option<String>> {
        let has_changed = |node: &&Node| {
            Outage::of(node)
                .is_some_and(|now| !self.outage(node).is_some_and(|it| it.ends_as(&now)))
        };
        let changed = nodes.iter().filter(has_changed).map(|it| (uid(it), it.resource_version()));
        let listed: HashSet<_> = nodes.iter().map(uid).collect();
        let gone = self.present.iter().filter(|(uid, it)| it.is_some() && !listed.contains(*uid));
        changed.chain(gone.map(|(uid, _)| (uid.clone(), None))).collect()
    }

    async fn replay(
        &mut self,
        api: &Api<Node>,
        version: &str,
        mut awaited: HashMap<String, Option<String>>,
    ) -> kube::Result<()> {
        let mut events = pin!(api.watch(&WatchParams::default(), version).await?);
        while !awaited.is_empty() {
            let (node, is_deleted) = match events.try_next().await? {
                Some(WatchEvent::Added(node) | WatchEvent::Modified(node)) => (node, false),
                Some(WatchEvent::Deleted(node)) => (node, true),
                Some(WatchEvent::Bookmark(_)) => continue,
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status)),
                None => return Err(kube::Error::Service("the watch ended early".into())),
            };
            let Some(last) = awaited.get(&uid(&node)) else { continue };
            self.follow(&node);
            if is_deleted {
                self.depart(&node);
            }
            if is_deleted || *last == node.resource_version() {
                awaited.remove(&uid(&node));
            }
        }
        Ok(())
    }

    /// Takes in a Node's very next version.
    pub(super) fn follow(&mut self, node: &Node) {
        let before = self.present.remove(&uid(node)).flatten();
        self.present.insert(uid(node), Outage::of(node).map(|now| now.after(before)));
    }

    /// Takes in the deletion of a Node that was followed up to then.
    pub(super) fn depart(&mut self, node: &Node) {
        self.departed.extend(self.present.remove_entry(&uid(node)));
    }

    /// Takes in all Nodes as they are. An outage that was not followed up to here starts anew.
    pub(super) fn settle(&mut self, nodes: &[Node]) {
        let mut known = std::mem::take(&mut self.present);
        for node in nodes {
            let followed = known.remove(&uid(node)).flatten();
            let outage =
                Outage::of(node).map(|now| followed.filter(|it| it.ends_as(&now)).unwrap_or(now));
            self.present.insert(uid(node), outage);
        }
        self.departed.extend(known.into_iter().filter(|(_, outage)| outage.is_none()));
    }
}
