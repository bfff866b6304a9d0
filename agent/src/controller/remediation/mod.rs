//! Frees local claims from a fenced worker, so that their StatefulSets can start afresh elsewhere.
//!
//! We mark a claim as stuck, its operator consents, and once the Node is fenced we delete the claim
//! and its pods. Watches only start a scan, which reads everything afresh.

mod account;
mod act;
mod decide;
mod fencing;
mod history;
mod locality;
pub mod marks;
#[cfg(test)]
mod model;
mod observe;
mod outage;
mod policy;
mod record;
mod scan;
mod standing;
mod triggers;
mod world;

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use self::history::History;
use self::marks::Marks;
use self::observe::Observer;
use self::policy::Policy;
use self::scan::Scanner;
use self::triggers::Triggers;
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

/// Its name in the controller's health.
const PART: &str = "remediation";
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

impl RemediationSettings {
    fn policy(&self, rescan_interval: Duration) -> Policy {
        Policy {
            remediator: None,
            namespaces: self.marks.namespaces.clone(),
            budget: self.budget,
            is_dry_run: self.is_dry_run,
            is_paused: false,
            is_withdrawn: false,
            is_deleted: false,
            accepts_bare_consent: true,
            intervals: [rescan_interval; 2],
        }
    }
}

pub(super) async fn run(leadership: &Leadership<'_>, settings: &RemediationSettings) -> Infallible {
    let (connection, marks) = (leadership.connection, &settings.marks);
    match marks.namespaces.join(", ").as_str() {
        "" => tracing::info!("remediation is off until there is a PodRemediator"),
        listed => {
            tracing::info!(
                dry_run = settings.is_dry_run,
                "remediating the local claims in {listed}"
            )
        }
    }
    let flags = &settings.policy(leadership.rescan_interval);
    let (changed, deleted_machines) = (&Notify::new(), &RefCell::default());
    let namespaces = &watch::Sender::default();
    let scans = async {
        let observer =
            Observer { connection, flags, history: History::default(), deleted_machines };
        let repeats = RepeatFilter::default();
        let mut scanner = Scanner { leadership, marks, observer, repeats, namespaces };
        let (what, mut retry) = ("finish a scan", Retry::default());
        loop {
            sleep(SCAN_GAP).await;
            let rest = match scanner.scan().instrument(tracing::info_span!("scan")).await {
                (rest, Ok(())) => {
                    retry.succeeded(what);
                    rest
                }
                (_, Err(failure)) if failure.is_overload() => {
                    sleep(retry.failed(what, failure)).await;
                    continue;
                }
                (rest, Err(failure)) => retry.failed(what, failure).min(rest),
            };
            let _ = timeout(rest, changed.notified()).await;
        }
    };
    let triggers = Triggers { connection, marks, deleted_machines, scan: changed };
    tokio::select! {
        never = triggers.run(namespaces.subscribe()) => never,
        never = scans => never,
    }
}
