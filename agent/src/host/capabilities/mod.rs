//! Keeps a current report of what the kernel can do, and loads modules where that is allowed.

mod exports;
mod loading;
mod metrics;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use loading::{load_module, probe};
use probes::capabilities::Report;
use tokio::sync::watch;
use tracing::{info, warn};

use self::exports::Exports;
use self::metrics::CapabilityMetrics;
use crate::base::folders::HostSettings;
use crate::base::metrics::Metrics;
use crate::base::settings::{Setting, Settings, Sources};
use crate::base::tasks;

pub const LOAD_MODULES: Setting =
    Setting::switch("load-modules", "Load the kernel modules that a capability lacks");
const PROBE_INTERVAL: Setting =
    Setting::value("probe-interval", "TIME", "Time between probes of the kernel").default("60");
const FEATURE_FILE: Setting = Setting::value(
    "feature-file",
    "FILE",
    "Keep the capabilities in this file too, for Node Feature Discovery",
);
const VDO_MARKER_FILE: Setting = Setting::value(
    "vdo-marker-file",
    "FILE",
    "Keep true or false in this file, for older simplyblock CSI plugins",
);

#[derive(Debug, Clone)]
pub struct CapabilitySettings {
    pub load_modules: bool,
    pub interval: Duration,
    pub feature_file: Option<PathBuf>,
    pub vdo_marker_file: Option<PathBuf>,
}

impl Settings for CapabilitySettings {
    fn read(sources: &mut Sources) -> Self {
        let settings = Self {
            load_modules: sources.get(&LOAD_MODULES),
            interval: sources.get(&PROBE_INTERVAL),
            feature_file: file(sources, &FEATURE_FILE),
            vdo_marker_file: file(sources, &VDO_MARKER_FILE),
        };
        if settings.feature_file.is_some() && settings.feature_file == settings.vdo_marker_file {
            sources.complain("--feature-file and --vdo-marker-file name the same file");
        }
        settings
    }
}

fn file(sources: &mut Sources, setting: &'static Setting) -> Option<PathBuf> {
    let path: PathBuf = sources.optional(setting)?;
    if path.is_dir() {
        sources.complain(format!("--{}: {} is a folder", setting.name, path.display()));
    }
    Some(path)
}

/// Probes now and at every interval. The channel holds `None` at first, and then each new report.
///
/// Modules are loaded before the first report, so a reboot does not turn a label false for a moment.
pub fn start(
    settings: CapabilitySettings,
    host: &HostSettings,
    metrics: &Metrics,
) -> watch::Receiver<Option<Report>> {
    let CapabilitySettings { load_modules, interval, feature_file, vdo_marker_file } = settings;
    let (publisher, reports) = watch::channel(None);
    let figures = Arc::new(CapabilityMetrics::new(reports.clone()));
    metrics.add(figures.clone());

    let (settings, host) = (host.clone(), host.host.clone());
    if load_modules && !host.is_live() {
        warn!(root = %host.root().display(), "no module is loaded for a folder of plain files");
    }
    let exports = Exports { feature_file, vdo_marker_file };
    let round = Arc::new(move || {
        let report = probe(&host, load_modules);
        exports.write(&report);
        report
    });
    tasks::spawn("kernel probe", async move {
        settings.await_view().await;
        loop {
            let round = round.clone();
            publish(&publisher, tasks::blocking(move || round()).await);
            figures.note_probe();
            tokio::time::sleep(interval).await;
        }
    });
    reports
}

fn publish(publisher: &watch::Sender<Option<Report>>, mut report: Report) {
    let before = publisher.borrow().clone();
    if report.has_host_nqn.capable.is_none() {
        report.host_nqn = before.as_ref().and_then(|before| before.host_nqn.clone());
    }
    if before.as_ref() != Some(&report) {
        log_changes(&before.unwrap_or_default(), &report);
        publisher.send_replace(Some(report));
    }
}

fn log_changes(before: &Report, now: &Report) {
    let kernel = now.kernel_release.as_deref().unwrap_or("unknown");
    for (capability, verdict) in &now.capabilities {
        let earlier = before.capabilities.get(capability);
        if earlier == Some(verdict) {
            continue;
        }
        let (capable, was) = (verdict.word(), earlier.map(|earlier| earlier.word()));
        let evidence = verdict.reason.as_str();
        if verdict.capable.is_none() || verdict.modules.iter().any(loading::has_failed) {
            warn!(capability, capable, was, kernel, evidence, "capability probed");
        } else {
            info!(capability, capable, was, kernel, evidence, "capability probed");
        }
    }
    if (&before.host_nqn, &before.has_host_nqn) != (&now.host_nqn, &now.has_host_nqn) {
        info!(nqn = now.host_nqn, evidence = now.has_host_nqn.reason, "host NQN probed");
    }
}

#[cfg(test)]
mod tests {
    use probes::Host;

    use super::*;

    #[test]
    fn only_changes_are_published_and_an_unreadable_nqn_is_kept() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("etc/nvme/hostnqn");
        crate::base::files::replace(&file, b"nqn.2014-08.org.example:one\n", 0o644).unwrap();
        let (publisher, mut reports) = watch::channel(None);
        let mut round = || {
            publish(&publisher, probe(&Host::new(root.path()), false));
            let changed = reports.has_changed().unwrap();
            (changed, reports.borrow_and_update().clone().unwrap().host_nqn.is_some())
        };
        assert_eq!([round(), round()], [(true, true), (false, true)]);

        std::fs::remove_file(&file).unwrap();
        std::fs::create_dir(&file).unwrap();
        assert_eq!([round(), round()], [(true, true), (false, true)]);

        std::fs::remove_dir(&file).unwrap();
        assert_eq!(round(), (true, false));
    }
}
