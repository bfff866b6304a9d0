//! Watches that start a scan when something has changed that a decision depends on.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::convert::Infallible;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, select_all};
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::Notify;
use tokio::sync::watch::Receiver;

use super::fencing::{Fencer, Fencing, Progress};
use super::marks::{Marks, claims, other_remediator};
use super::observe::{Kind, volume_name};
use super::outage::Outage;
use super::policy::Policy;
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::Failure;
use crate::k8s::client::watch::{Change, Watchable, follow_changes, follow_optional};

type Watch<'a> = LocalBoxFuture<'a, Infallible>;

/// What the log calls a watch.
enum What {
    BuiltIn(String),
    /// A kind, whose CRD may be missing.
    Custom(String),
}

pub struct Triggers<'a> {
    pub connection: &'a Connection,
    pub marks: &'a Marks,
    pub deleted_machines: &'a RefCell<HashSet<String>>,
    pub scan: &'a Notify,
}

impl Triggers<'_> {
    /// While no namespace is covered, it watches only for PodRemediators.
    pub async fn run(&self, mut namespaces: Receiver<BTreeSet<String>>) -> Infallible {
        let covered = async {
            loop {
                let watches = self.watches(&namespaces.borrow_and_update());
                let all = async {
                    if watches.is_empty() {
                        return std::future::pending().await;
                    }
                    select_all(watches).await.0
                };
                tokio::select! {
                    never = all => return never,
                    _ = namespaces.changed() => {}
                }
            }
        };
        let remediators = self.watch(
            What::Custom("PodRemediator".into()),
            self.connection.namespaced(),
            Policy::of,
        );
        select_all([remediators, covered.boxed_local()]).await.0
    }

    fn watches(&self, namespaces: &BTreeSet<String>) -> Vec<Watch<'_>> {
        if namespaces.is_empty() {
            return Vec::new();
        }
        let connection = self.connection;
        // A heartbeat changes none of this.
        let of_node = |node: &Node| (node.uid(), Outage::of(node));
        let mut watches = vec![self.watch(
            What::BuiltIn("the Nodes' readiness".into()),
            connection.all(),
            of_node,
        )];
        for kind in Fencer::ALL.map(Kind::templates).into_iter().chain([Kind::health_checks()]) {
            watches.push(self.watch(What::Custom(kind.name.clone()), kind.api(connection), |_| ()));
        }
        for fencer in Fencer::ALL {
            let (kind, gist) = (Kind::fencings(fencer), move |it: &_| self.of_fencing(fencer, it));
            watches.push(self.watch(What::Custom(kind.name.clone()), kind.api(connection), gist));
        }
        for namespace in namespaces {
            let of_claim = |claim: &PersistentVolumeClaim| {
                let keys = self.marks.keys().into_iter();
                let annotations =
                    Vec::from_iter(keys.map(|key| claim.annotations().get(key).cloned()));
                let is_deleted = claim.metadata.deletion_timestamp.is_some();
                let volume = volume_name(claim).map(str::to_owned);
                (claim.uid(), volume, annotations, is_deleted, other_remediator(claim, None))
            };
            let api = claims(&connection.client, namespace);
            watches.push(self.watch(
                What::BuiltIn(format!("the claims in {namespace}")),
                api,
                of_claim,
            ));
        }
        watches
    }

    fn of_fencing(&self, fencer: Fencer, object: &DynamicObject) -> Option<Fencing> {
        let fencing = Fencing::decode(fencer, object)?;
        if fencer == Fencer::MachineDeletion && fencing.progress == Progress::Finished {
            self.deleted_machines.borrow_mut().insert(fencing.uid.clone());
        }
        Some(fencing)
    }

    /// Starts a scan when the `gist` of any object changes, or the watch fails or recovers.
    fn watch<'a, K: Watchable, Gist: PartialEq + 'a>(
        &'a self,
        what: What,
        api: Api<K>,
        gist: impl Fn(&K) -> Gist + 'a,
    ) -> Watch<'a> {
        let keyed = move |object: K| ((object.namespace(), object.name_any()), gist(&object));
        let (mut gists, mut is_failing) = (BTreeMap::new(), false);
        let compare = move |read: Result<Change<_, Gist>, &Failure>| {
            let was_failing = std::mem::replace(&mut is_failing, read.is_err());
            let is_news = match &read {
                Ok(Change::Applied(key, gist)) => gists.get(key) != Some(gist),
                Ok(_) => true,
                Err(_) => !was_failing,
            };
            read.into_iter().for_each(|change| change.apply_to(&mut gists));
            if is_news {
                self.scan.notify_one();
            }
        };
        let all = Config::default();
        Box::pin(async move {
            match what {
                What::BuiltIn(name) => follow_changes(&name, api, all, keyed, compare).await,
                What::Custom(kind) => {
                    follow_optional(&format!("{kind}s"), api, all, keyed, compare).await
                }
            }
        })
    }
}
