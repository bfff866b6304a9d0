//! Remembers what a drive is, since vfio and uio do not tell.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use probes::PciAddress;
use probes::nvme::Controller;
use serde::{Deserialize, Serialize};

use super::{Drives, Refusal};
use crate::files;

const VERSION: u32 = 1;

/// What a drive said of itself. The sizes are its first namespace's, in bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub serial: Option<String>,
    pub model: Option<String>,
    pub size: Option<u64>,
    pub sector_size: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    /// Of the drive's folder in sysfs. A drive that is plugged in at the same address gets another.
    inode: u64,
    #[serde(flatten)]
    identity: Identity,
}

impl Identity {
    fn of(controller: &Controller) -> Self {
        Self {
            serial: controller.serial.clone(),
            model: controller.model.clone(),
            size: controller.size(),
            sector_size: controller.namespaces.first().map(|namespace| namespace.sector_size),
        }
    }
}

impl Drives {
    /// What the kernel says now, or else said when we last took the drive from it in this boot.
    pub fn identity(&self, controller: &Controller) -> Identity {
        let noted = || {
            let text = std::fs::read(self.note_path(controller.pci)).ok()?;
            let note: Note = serde_json::from_slice(&text).ok()?;
            (note.version == VERSION && Some(note.inode) == self.inode(controller.pci))
                .then_some(note.identity)
        };
        let noted = controller.serial.is_none().then(noted).flatten();
        noted.unwrap_or_else(|| Identity::of(controller))
    }

    /// The serial of the drive at `address`, as far as [`Self::identity`] tells.
    pub fn known_serial(&self, address: PciAddress) -> Result<Option<String>, Refusal> {
        Ok(self.identity(&self.controller(address)?).serial)
    }

    /// The kernel can be asked again, so a failure to write the note stops nothing.
    pub(super) fn remember(&self, controller: &Controller) {
        let is_worth_it = self.host.is_live() && controller.serial.is_some();
        let Some(inode) = self.inode(controller.pci).filter(|_| is_worth_it) else { return };
        let note = Note { version: VERSION, inode, identity: Identity::of(controller) };
        let written = serde_json::to_vec(&note).map_err(anyhow::Error::from);
        let path = self.note_path(controller.pci);
        if let Err(error) = written.and_then(|text| files::replace(&path, &text, 0o644)) {
            tracing::warn!("{error:#}");
        }
    }

    fn inode(&self, address: PciAddress) -> Option<u64> {
        Some(self.host.path(address.folder()).metadata().ok()?.ino())
    }

    fn note_path(&self, address: PciAddress) -> PathBuf {
        self.run_dir.join(format!("drives/{address}.json"))
    }
}
