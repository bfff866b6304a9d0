//! The loop that keeps one kind of object as it should be.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, ObjectReference};
use kube::{Resource, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::events::Note;
use super::metrics::ApiMetrics;
use super::view::{SharedView, View};
use crate::k8s::client::Worker;
use crate::k8s::client::request::{Failure, Retry, send};

/// The pause after a write. It lets the watch catch up, and slows two agents that disagree.
const SETTLE: Duration = Duration::from_millis(200);

/// What the reconcilers share.
pub struct Context<'a> {
    pub worker: &'a Worker,
    pub metrics: &'a ApiMetrics,
    pub view: SharedView,
    /// Events are sent on the side, so that no repair waits for one.
    pub events: mpsc::Sender<(ObjectReference, Note)>,
}

impl Context<'_> {
    /// Sends a write of one of our `objects`, and counts it.
    pub async fn write<T>(
        &self,
        objects: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<(), Failure> {
        let result = send(request).await.map(drop);
        self.metrics.count_write(objects, &result);
        result
    }

    pub fn announce(&self, node: &Node, notes: Vec<Note>) {
        for note in notes {
            note.log();
            if self.events.try_send((node.object_ref(&()), note)).is_err() {
                tracing::debug!("too many Events are waiting; this one is only logged");
            }
        }
    }
}

/// What came of reconciling once.
pub enum Outcome {
    /// Nothing is to do until the view changes.
    Idle,
    /// Nothing is to do until the view changes or this time has passed.
    Due(Duration),
    Wrote,
}

pub trait Reconciler {
    /// Its objects, as the log and the metrics call them.
    const OBJECTS: &'static str;

    /// Compares, and writes what differs.
    async fn reconcile(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Outcome, Failure>;
}

/// Reconciles whenever the view changes, and after a failure.
pub async fn run_reconciler<K: Reconciler>(mut reconciler: K, context: &Context<'_>) -> Infallible {
    let (what, mut retry) = (format!("publish the {}", K::OBJECTS), Retry::default());
    let mut views = context.view.subscribe();
    loop {
        let view = views.borrow_and_update().clone();
        let outcome = match &view.node {
            Some(node) => {
                let span = tracing::info_span!("reconcile", objects = K::OBJECTS);
                reconciler.reconcile(context, node, &view).instrument(span).await
            }
            None => Ok(Outcome::Idle),
        };
        if outcome.is_ok() {
            retry.succeeded(&what);
        }
        let wait = match outcome {
            Ok(Outcome::Idle) => Duration::MAX,
            Ok(Outcome::Due(time)) => time,
            Ok(Outcome::Wrote) => {
                sleep(SETTLE).await;
                continue;
            }
            Err(failure) if failure.is_overload() => {
                sleep(retry.failed(&what, failure)).await;
                continue;
            }
            Err(failure) => {
                sleep(SETTLE).await;
                retry.failed(&what, failure)
            }
        };
        // Either way it is time to reconcile again.
        let _ = timeout(wait, views.changed()).await;
    }
}

/// Whether `found` has all of our metadata. Others may add labels and annotations of their own.
pub fn has_metadata<K: ResourceExt>(found: &K, wanted: &K) -> bool {
    let includes = |all: &BTreeMap<String, String>, ours: &BTreeMap<String, String>| {
        ours.iter().all(|(key, value)| all.get(key) == Some(value))
    };
    includes(found.labels(), wanted.labels())
        && includes(found.annotations(), wanted.annotations())
        && found.owner_references() == wanted.owner_references()
}
