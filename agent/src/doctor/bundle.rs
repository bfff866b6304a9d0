//! A support bundle: the host's files that were read, the slots, and the report.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use probes::bundle::Bundle;
use probes::usage::Usage;
use probes::{Host, block, nvme};

use super::Finding;
use crate::base::files;
use crate::base::folders::HostSettings;

/// Where the bundle keeps the slots, for `--state-dir`.
pub const STATE_FOLDER: &str = "state";
/// The state folder also holds credentials and keys, so we name what may go.
const SLOT_FILES: &str = "sn_config_";

pub struct Recording {
    folder: PathBuf,
    bundle: Bundle,
    settings: HostSettings,
}

impl Recording {
    /// Records what is read through `settings` from now on.
    pub fn start(folder: PathBuf, settings: &mut HostSettings) -> anyhow::Result<Self> {
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let mut entries = made
            .and_then(|()| folder.read_dir())
            .with_context(|| format!("cannot use {}", folder.display()))?;
        ensure!(entries.next().is_none(), "{} is not empty", folder.display());
        let bundle;
        (bundle, settings.host) = Bundle::record(&settings.host);
        Ok(Self { folder, bundle, settings: settings.clone() })
    }

    pub fn save(self, findings: &[Finding]) -> anyhow::Result<PathBuf> {
        read_inventory(&self.settings.host);
        let Self { folder, bundle, settings } = self;
        let saved = bundle
            .save(&folder)
            .and_then(|()| copy_slots(&settings.state_dir, &folder.join(STATE_FOLDER)));
        saved.with_context(|| format!("cannot write the bundle in {}", folder.display()))?;
        files::replace(&folder.join("doctor.json"), &serde_json::to_vec_pretty(findings)?, 0o644)?;
        Ok(folder)
    }
}

/// So that `devices` and `configure --dry-run` replay too. What fails here fails there.
fn read_inventory(host: &Host) {
    let _ = (
        probes::cpu::Cpus::read(host),
        probes::memory::Hugepages::all(host),
        probes::net::interfaces(host),
    );
    let _ = (block::devices(host), probes::machine::hostname(host));
    if let (Ok(controllers), Ok(usage)) = (nvme::controllers(host), Usage::read(host)) {
        controllers.iter().for_each(|controller| drop(usage.of_controller(controller)));
    }
}

fn copy_slots(from: &Path, to: &Path) -> std::io::Result<()> {
    std::fs::create_dir(to)?;
    let entries = match from.read_dir() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(SLOT_FILES)
            && entry.file_type()?.is_file()
        {
            std::fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
