//! Files from which other programs learn the capabilities.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use probes::capabilities::Report;
use tracing::warn;

use crate::base::files;

/// Not our own labels' prefix: Node Feature Discovery would take them over, and undo an override.
const FEATURE_PREFIX: &str = "feature.node.kubernetes.io/";

pub struct Exports {
    pub feature_file: Option<PathBuf>,
    pub vdo_marker_file: Option<PathBuf>,
}

impl Exports {
    /// Brings the files up to date. What fails is tried again after the next probe.
    pub fn write(&self, report: &Report) {
        let vdo = report.capabilities.get("vdo").and_then(|verdict| verdict.capable);
        let outcomes = [
            self.feature_file.as_ref().map(|path| update(path, |old| features(report, old))),
            self.vdo_marker_file.as_ref().zip(vdo).map(|(at, vdo)| update(at, |_| vdo.to_string())),
        ];
        for error in outcomes.into_iter().flatten().filter_map(Result::err) {
            warn!("{error:#}");
        }
    }
}

fn update(path: &Path, content: impl FnOnce(&str) -> String) -> anyhow::Result<()> {
    let old = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let new = content(&String::from_utf8_lossy(&old));
    if new.as_bytes() == old { Ok(()) } else { files::replace(path, new.as_bytes(), 0o644) }
}

/// A line per capability. One that is unknown keeps its line of the `old` file.
fn features(report: &Report, old: &str) -> String {
    let lines = report.capabilities.iter().filter_map(|(name, verdict)| {
        let key = format!("{FEATURE_PREFIX}{name}-capable=");
        let kept = || old.lines().find_map(|line| line.strip_prefix(&key)?.parse().ok());
        let capable: bool = verdict.capable.or_else(kept)?;
        Some(format!("{key}{capable}\n"))
    });
    lines.collect()
}
