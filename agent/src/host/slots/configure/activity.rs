//! Whether any SPDK instance lives on this worker.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::bail;
use probes::processes::OpenNodes;
use probes::usage::Usage;
use probes::{Host, Unreadable};

use super::Run;
use crate::slots::config::Config;
use crate::slots::store::Snapshot;
use crate::slots::survey::Survey;

/// In order of weight: of several answers, the greatest holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Liveness {
    Idle,
    /// With why we cannot tell.
    Unknown(String),
    /// With the evidence.
    Live(String),
}

impl Liveness {
    /// Why the config must be left alone.
    pub fn objection(&self) -> Option<String> {
        match self {
            Self::Idle => None,
            Self::Unknown(cause) => Some(format!("cannot tell whether SPDK is running ({cause})")),
            Self::Live(evidence) => Some(format!("SPDK is running ({evidence})")),
        }
    }
}

/// Goes by the sockets in the run folder's `spdk_<port>` subfolders.
pub async fn of_sockets(run_dir: &Path) -> Liveness {
    let entries = match run_dir.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            return Liveness::Unknown(format!("cannot list {}: {error}", run_dir.display()));
        }
    };
    for entry in entries {
        let socket = entry.path().join("spdk.sock");
        let is_instance = entry.file_name().to_string_lossy().starts_with("spdk_");
        if is_instance && entry.path().is_dir() && !spdk_client::is_provably_dead(&socket).await {
            return Liveness::Live(format!("{} is in use", socket.display()));
        }
    }
    Liveness::Idle
}

impl Run<'_> {
    pub(super) fn liveness(&self, snapshot: &Snapshot) -> Liveness {
        let last_valid = snapshot.last_valid().map(|stored| stored.config);
        let configs = last_valid.into_iter().chain(snapshot.as_edited());
        let of_drives = configs.map(|config| match holder(&self.request.settings.host, &config) {
            Ok(holder) => holder.map_or(Liveness::Idle, Liveness::Live),
            Err(error) => Liveness::Unknown(error.to_string()),
        });
        of_drives.fold((self.instances)(), Liveness::max)
    }

    pub(super) fn require_idle(&self, snapshot: &Snapshot) -> anyhow::Result<()> {
        match self.liveness(snapshot).objection() {
            Some(objection) => bail!("{objection}, so nothing was changed"),
            None => Ok(()),
        }
    }
}

/// A process that drives one of `config`'s drives as SPDK does.
fn holder(host: &Host, config: &Config) -> Result<Option<String>, Unreadable> {
    let survey = Survey::for_config(host, config)?;
    let controllers = config.drives().filter_map(|drive| survey.controller(drive));
    let handed_over = Vec::from_iter(controllers.filter(|it| it.is_bound_to_spdk()));
    if !handed_over.is_empty() {
        let usage = Usage::read(host)?;
        return handed_over.iter().find_map(|it| usage.of_controller(it).transpose()).transpose();
    }
    let devices = Vec::from_iter(config.block_entries().flat_map(|it| survey.candidates(it)));
    if devices.is_empty() {
        return Ok(None);
    }
    let open_nodes = OpenNodes::read(host)?;
    Ok(devices.iter().find_map(|device| {
        let writer = open_nodes.openers_of(device.device_path.as_ref()).find(|it| it.writes)?;
        Some(format!("{writer} has {} open", device.device_path))
    }))
}
