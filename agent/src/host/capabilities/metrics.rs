//! The capabilities as metrics.

use std::fmt;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use probes::capabilities::Report;
use tokio::sync::watch;

use crate::base::metrics::{Scrape, Source};

pub struct CapabilityMetrics {
    reports: watch::Receiver<Option<Report>>,
    /// Since the epoch.
    last_probe: Mutex<Duration>,
}

impl CapabilityMetrics {
    pub fn new(reports: watch::Receiver<Option<Report>>) -> Self {
        Self { reports, last_probe: Mutex::default() }
    }

    pub fn note_probe(&self) {
        *self.last_probe.lock() = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    }
}

impl Source for CapabilityMetrics {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let Some(report) = self.reports.borrow().clone() else { return Ok(()) };
        let series = report.capabilities.iter().flat_map(|(name, verdict)| {
            ["true", "false", "unknown"].map(|word| {
                let labels = vec![("capability", name.to_string()), ("capable", word.to_owned())];
                (labels, f64::from(verdict.word() == word))
            })
        });
        scrape.gauges("spdk_agent_capability", "1 for each capability's verdict.", series)?;
        scrape.gauges(
            "spdk_agent_capability_probe_timestamp_seconds",
            "When the kernel was last probed.",
            [(Vec::new(), self.last_probe.lock().as_secs_f64())],
        )
    }
}
