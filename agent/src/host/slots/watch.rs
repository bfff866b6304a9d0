//! Keeps the config condition and its gauges up to date.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tracing::{info, warn};

use super::owners::{OwnerFile, SlotOwner};
use super::report::Report;
use super::store::Store;
use super::survey::DriveState;
use crate::base::folders::HostSettings;
use crate::base::health::Finding;
use crate::base::metrics::{Metrics, Scrape, Source};
use crate::base::tasks;

const RESCAN_INTERVAL: Duration = Duration::from_secs(5);
/// After this long, a scan's last result is no longer news.
const SCAN_PATIENCE: Duration = Duration::from_secs(30);
/// A hot-plug is a burst of events, and need not cause a scan for each.
const SETTLING_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Latest(Mutex<Option<Report>>);

impl Source for Latest {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        self.0.lock().as_ref().map_or(Ok(()), |report| report.export(scrape))
    }
}

/// The config in a few figures.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    pub owner: Option<String>,
    pub slots: usize,
    pub drives: usize,
    pub present_drives: usize,
    /// `None` if they cannot be read.
    pub slot_owners: Option<Vec<SlotOwner>>,
}

impl Summary {
    fn of(report: &Report, slot_owners: Option<Vec<SlotOwner>>) -> Self {
        let present = report.drives.iter().filter(|drive| drive.state == DriveState::Present);
        Self {
            owner: report.owner.clone(),
            slots: report.config.as_ref().map_or(0, |config| config.slots.len()),
            drives: report.drives.len(),
            present_drives: present.count(),
            slot_owners,
        }
    }
}

pub struct ConfigWatch {
    /// Whether the config fits the host.
    pub finding: watch::Receiver<Finding>,
    /// Of the last scan that could see the host.
    pub summary: watch::Receiver<Option<Summary>>,
}

/// Compares the config with the host, on a timer and when drives come or go.
pub fn watch_config(settings: &HostSettings, owners: OwnerFile, metrics: &Metrics) -> ConfigWatch {
    let (latest, hints) = (Arc::new(Latest::default()), Arc::new(Notify::new()));
    metrics.add(latest.clone());
    let listener = Arc::downgrade(&hints);
    let hint = move || listener.upgrade().inspect(|hints| hints.notify_one()).is_some();
    if let Err(error) = probes::uevents::watch(&settings.host, hint) {
        warn!(%error, "no hot-plug hints: drives are seen at the next rescan");
    }
    let (findings, finding) = watch::channel(Finding::Unknown);
    let (summaries, summary) = watch::channel(None);
    let publisher = Publisher { latest, findings, summaries };
    tasks::spawn("config watch", rescan(settings.clone(), owners, hints, publisher));
    ConfigWatch { finding, summary }
}

async fn rescan(
    settings: HostSettings,
    owners: OwnerFile,
    hints: Arc<Notify>,
    publisher: Publisher,
) {
    let unknown = |cause: String| (Report { unknown: Some(cause), ..Report::default() }, None);
    let file = owners.clone();
    _ = tokio::task::spawn_blocking(move || file.log_derived()).await;
    settings.await_view().await;
    loop {
        let (host, store) = (settings.host.clone(), Store::new(&settings.state_dir));
        let owners = owners.clone();
        let mut scan = tokio::task::spawn_blocking(move || {
            (Report::read(&host, &store), owners.read_known().ok().map(|it| it.list()))
        });
        let scanned = match tokio::time::timeout(SCAN_PATIENCE, &mut scan).await {
            Ok(scanned) => scanned,
            Err(_) => {
                publisher.publish(unknown("the scan hangs".into()));
                scan.await
            }
        };
        publisher.publish(scanned.unwrap_or_else(|error| unknown(error.to_string())));
        if tokio::time::timeout(RESCAN_INTERVAL, hints.notified()).await.is_ok() {
            tokio::time::sleep(SETTLING_TIME).await;
        }
    }
}

struct Publisher {
    latest: Arc<Latest>,
    findings: watch::Sender<Finding>,
    summaries: watch::Sender<Option<Summary>>,
}

impl Publisher {
    fn publish(&self, (report, owners): (Report, Option<Vec<SlotOwner>>)) {
        let (finding, unknown) = (report.finding(), report.unknown.clone());
        if unknown.is_none() {
            self.summaries.send_replace(Some(Summary::of(&report, owners)));
        }
        let previous = self.latest.0.lock().replace(report);
        if let Some(cause) = &unknown
            && previous.is_none_or(|previous| previous.unknown != unknown)
        {
            warn!("cannot tell whether the host fits the config: {cause}");
        }
        if *self.findings.borrow() == finding {
            return;
        }
        match (self.findings.send_replace(finding.clone()), finding) {
            (_, Finding::Trouble { reason, message }) => warn!(reason, "{message}"),
            (Finding::Trouble { .. }, Finding::Fine) => info!("the config is in order again"),
            _ => {}
        }
    }
}
