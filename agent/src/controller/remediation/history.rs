//! Tells one outage that changed its face from two outages.
//!
//! Fencing reboots a Node, which turns `Ready=False` into `Unknown` and gives the condition a new
//! time. A recovery in between would leave the same Node behind, so only the API server's record
//! of the versions in between can tell them apart.

use std::collections::HashMap;
use std::pin::pin;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};

use super::fencing::Outage;
use crate::k8s::client::request::{Failure, send};

/// The outages as of the latest look at the Nodes.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// The resource version of that look.
    version: Option<String>,
    /// By the Node's uid.
    outages: HashMap<Option<String>, Outage>,
}

impl History {
    /// Lists the Nodes, and catches up with what they went through since the last time.
    pub async fn list_nodes(&mut self, api: &Api<Node>) -> Result<Vec<Node>, Failure> {
        let nodes = send(api.list(&ListParams::default())).await?;
        let changed = Vec::from_iter(nodes.iter().filter(|node| self.has_missed_a_change(node)));
        let mut replayed = self.clone();
        if let Some(version) = self.version.as_ref().filter(|_| !changed.is_empty()) {
            match send(replayed.replay(api, version, changed)).await {
                Ok(()) => {}
                Err(failure) if failure.code == Failure::GONE => {
                    tracing::warn!("a changed Ready condition counts as a new outage: {failure}");
                    replayed = self.clone();
                }
                Err(failure) => return Err(failure),
            }
        }
        *self = replayed;
        self.settle(&nodes.items);
        self.version = nodes.metadata.resource_version;
        Ok(nodes.items)
    }

    /// The outage of a Node from the latest look; `None` if it is ready.
    pub fn outage(&self, node: &Node) -> Option<&Outage> {
        self.outages.get(&node.uid())
    }

    fn has_missed_a_change(&self, node: &Node) -> bool {
        Outage::of(node).is_some_and(|now| !self.outage(node).is_some_and(|it| it.ends_as(&now)))
    }

    /// Follows each of the `awaited` Nodes from `version` up to the version that was listed.
    async fn replay(
        &mut self,
        api: &Api<Node>,
        version: &str,
        mut awaited: Vec<&Node>,
    ) -> kube::Result<()> {
        let mut events = pin!(api.watch(&WatchParams::default(), version).await?);
        while !awaited.is_empty() {
            let node = match events.try_next().await? {
                Some(WatchEvent::Added(node) | WatchEvent::Modified(node)) => node,
                Some(WatchEvent::Deleted(_) | WatchEvent::Bookmark(_)) => continue,
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status)),
                None => return Err(kube::Error::Service("the watch ended early".into())),
            };
            let Some(index) = awaited.iter().position(|it| it.uid() == node.uid()) else {
                continue;
            };
            self.follow(&node);
            if awaited[index].resource_version() == node.resource_version() {
                awaited.swap_remove(index);
            }
        }
        Ok(())
    }

    /// Takes in a Node's very next version.
    pub(super) fn follow(&mut self, node: &Node) {
        let before = self.outages.remove(&node.uid());
        self.outages.extend(Outage::of(node).map(|now| (node.uid(), now.after(before))));
    }

    /// Takes in all Nodes as they are. An outage that was not followed up to here starts anew.
    pub(super) fn settle(&mut self, nodes: &[Node]) {
        let mut known = std::mem::take(&mut self.outages);
        for node in nodes {
            let Some(now) = Outage::of(node) else { continue };
            let followed = known.remove(&node.uid()).filter(|it| it.ends_as(&now));
            self.outages.insert(node.uid(), followed.unwrap_or(now));
        }
    }
}
