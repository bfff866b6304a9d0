//! Frees local claims from a fenced worker, so that their StatefulSets can start afresh elsewhere.
//!
//! We mark a claim as stuck, its operator consents, and once the Node is fenced we delete the claim
//! and its pods. Watches only start a scan, which reads everything afresh.

mod act;
mod decide;
mod fencing;
mod history;
mod locality;
pub mod marks;
mod observe;
mod scan;
#[cfg(test)]
mod tests;
mod triggers;

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use self::history::History;
use self::marks::Marks;
use self::scan::Scan;
use super::Leadership;
use super::reporter::RepeatFilter;
use crate::base::settings::{Setting, Settings, Sources};
use crate::k8s::client::request::Retry;

const DRY_RUN: Setting = Setting::switch(
    "dry-run",
    "Only report what remediation would do. It acts with --dry-run=false",
)
.default("true");
const BUDGET: Setting = Setting::value(
    "max-unhealthy-nodes",
    "N",
    "Remediation stops while more Nodes than this are not ready",
)
.default("1");

/// Gathers a burst of changes into one scan.
const SCAN_GAP: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct RemediationSettings {
    marks: Marks,
    budget: usize,
    is_dry_run: bool,
}

impl Settings for RemediationSettings {
    fn read(sources: &mut Sources) -> Self {
        Self {
            marks: Marks::read(sources),
            budget: sources.get(&BUDGET),
            is_dry_run: sources.get(&DRY_RUN),
        }
    }
}

pub(super) async fn run(leadership: &Leadership<'_>, settings: &RemediationSettings) -> Infallible {
    let namespaces = settings.marks.namespaces.join(", ");
    if namespaces.is_empty() {
        tracing::info!("remediation is off: --remediate-namespaces is not set");
        return std::future::pending().await;
    }
    tracing::info!(dry_run = settings.is_dry_run, "remediating the local claims in {namespaces}");
    let changed = Notify::new();
    let scans = async {
        let (what, mut retry, mut repeats) =
            ("finish a scan", Retry::default(), RepeatFilter::default());
        let mut history = History::default();
        loop {
            sleep(SCAN_GAP).await;
            let scan = Scan::new(leadership, settings, &mut repeats, &mut history);
            let rest = match scan.run().instrument(tracing::info_span!("scan")).await {
                Ok(()) => {
                    retry.succeeded(what);
                    leadership.rescan_interval
                }
                Err(failure) => retry.failed(what, failure).min(leadership.rescan_interval),
            };
            let _ = timeout(rest, changed.notified()).await;
        }
    };
    tokio::select! {
        never = triggers::run(leadership.connection, &settings.marks, &changed) => never,
        never = scans => never,
    }
}
