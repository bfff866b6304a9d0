//! Watches that start a scan when something has changed that a decision depends on.

use std::convert::Infallible;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, select_all};
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::Notify;

use super::fencing::{Fencing, Outage};
use super::marks::{Marks, claims, other_remediator};
use super::observe::{FENCINGS, HEALTH_CHECKS, TEMPLATES, volume_name};
use crate::k8s::client::connection::Connection;
use crate::k8s::client::watch::{self, Watchable};

pub async fn run(connection: &Connection, marks: &Marks, scan: &Notify) -> Infallible {
    let of_claim = |claim: &PersistentVolumeClaim| {
        let annotations = marks.keys().map(|key| claim.annotations().get(key).cloned());
        let is_deleted = claim.metadata.deletion_timestamp.is_some();
        let is_foreign = other_remediator(claim).is_some();
        (claim.uid(), volume_name(claim).map(str::to_owned), annotations, is_deleted, is_foreign)
    };
    let mut watches = vec![
        // A heartbeat changes none of this.
        trigger("the Nodes' readiness".into(), connection.all::<Node>(), Outage::of, scan),
        trigger(FENCINGS.name.into(), FENCINGS.api(connection), Fencing::decode, scan),
    ];
    for kind in [HEALTH_CHECKS, TEMPLATES] {
        watches.push(trigger(kind.name.into(), kind.api(connection), |_| (), scan));
    }
    for namespace in &marks.namespaces {
        let api = claims(&connection.client, namespace);
        watches.push(trigger(format!("the claims in {namespace}"), api, of_claim, scan));
    }
    select_all(watches).await.0
}

/// Notifies `scan` when the `gist` of any object changes, or the watch fails or recovers.
fn trigger<'a, K: Watchable, Gist: PartialEq + 'a>(
    what: String,
    api: Api<K>,
    gist: impl Fn(&K) -> Gist + 'a,
    scan: &'a Notify,
) -> LocalBoxFuture<'a, Infallible> {
    let follow = async move {
        let mut last = None;
        let compare = |read: Result<Vec<K>, &_>| {
            let current = read.ok().map(|all| Vec::from_iter(all.iter().map(&gist)));
            if current != last {
                last = current;
                scan.notify_one();
            }
        };
        watch::follow(&what, api, Config::default(), compare).await
    };
    follow.boxed_local()
}
