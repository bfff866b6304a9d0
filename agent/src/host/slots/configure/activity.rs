//! Whether any SPDK instance lives on this worker.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::bail;
use probes::usage::Usage;
use probes::{Host, Unreadable};

use super::Run;
use crate::host::slots::config::Config;
use crate::host::slots::store::Snapshot;
use crate::host::slots::survey::Survey;

/// In order of weight: of several answers, the greatest holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Idle,
    /// With why we cannot tell.
    Unknown(String),
    /// With the evidence.
    Live(String),
}

impl Activity {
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
pub async fn of_sockets(run_dir: &Path) -> Activity {
    let entries = match run_dir.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            return Activity::Unknown(format!("cannot list {}: {error}", run_dir.display()));
        }
    };
    let mut activity = Activity::Idle;
    for entry in entries.iter().filter(|it| it.file_name().to_string_lossy().starts_with("spdk_")) {
        let (folder, socket) = (entry.path(), entry.path().join("spdk.sock"));
        match folder.metadata() {
            Ok(found) if found.is_dir() && !spdk_client::is_provably_dead(&socket).await => {
                return Activity::Live(format!("{} is in use", socket.display()));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                activity = Activity::Unknown(format!("cannot read {}: {error}", folder.display()));
            }
            _ => {}
        }
    }
    activity
}

impl Run<'_> {
    pub(super) fn activity(&self, snapshot: &Snapshot) -> Activity {
        // An SPDK outlives the file that it was started from.
        let set_aside = match self.store().set_aside_files() {
            Ok(set_aside) => set_aside,
            Err(error) => return Activity::Unknown(format!("{error:#}")).max((self.instances)()),
        };
        let last_valid = [snapshot].into_iter().chain(&set_aside).find_map(Snapshot::last_valid);
        let last_valid = last_valid.map(|stored| stored.config);
        let configs = last_valid.into_iter().chain(snapshot.as_edited());
        let of_drives = configs.map(|config| match holder(&self.request.settings.host, &config) {
            Ok(holder) => holder.map_or(Activity::Idle, Activity::Live),
            Err(error) => Activity::Unknown(error.to_string()),
        });
        of_drives.fold((self.instances)(), Activity::max)
    }

    pub(super) fn require_idle(&self, snapshot: &Snapshot) -> anyhow::Result<()> {
        match self.activity(snapshot).objection() {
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
    let usage = Usage::read(host)?;
    devices.iter().find_map(|device| usage.process_on(&device.name).transpose()).transpose()
}
