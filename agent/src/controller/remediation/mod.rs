//! Frees local claims from a fenced worker, so that their StatefulSets can start afresh elsewhere.
//!
//! We mark a claim as stuck, its operator consents, and once the Node is fenced we delete the claim
//! and its pods. Watches only start a scan, which reads everything afresh.

mod act;
mod decide;
mod fencing;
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

use self::marks::Marks;
use self::scan::Scan;
use super::Term;
use super::reporter::News;
use crate::k8s::request::Retry;
use crate::settings::{Setting, Settings, Sources};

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

pub(super) async fn run(term: &Term<'_>, settings: &RemediationSettings) -> Infallible {
    let namespaces = settings.marks.namespaces.join(", ");
    if namespaces.is_empty() {
        tracing::info!("remediation is off: --remediate-namespaces is not set");
        return std::future::pending().await;
    }
    tracing::info!(dry_run = settings.is_dry_run, "remediating the local claims in {namespaces}");
    let changed = Notify::new();
    let scans = async {
        let (what, mut retry, mut news) = ("finish a scan", Retry::default(), News::default());
        loop {
            sleep(SCAN_GAP).await;
            let rest = match Scan::new(term, settings, &mut news).run().await {
                Ok(()) => {
                    retry.succeeded(what);
                    term.rescan_interval
                }
                Err(failure) => retry.failed(what, failure).min(term.rescan_interval),
            };
            let _ = timeout(rest, changed.notified()).await;
        }
    };
    tokio::select! {
        never = triggers::run(term.connection, &settings.marks, &changed) => never,
        never = scans => never,
    }
}
