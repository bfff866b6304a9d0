//! Remembers what a drive is, since vfio and uio do not tell.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use probes::PciAddress;
use probes::nvme::{self, Controller};
use serde::{Deserialize, Serialize};

use super::{Drives, OwnershipFacts, Placement, Refusal, Target};
use crate::base::files;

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
    /// Whether its content passed the guard, or was taken with consent. A mere look leaves it false.
    #[serde(default)]
    vetted: bool,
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
        let note = controller.serial.is_none().then(|| self.note(controller.pci)).flatten();
        note.map_or_else(|| Identity::of(controller), |note| note.identity)
    }

    /// That of the drive at `address`, if there is one and it can be seen.
    pub fn identity_at(&self, address: PciAddress) -> Identity {
        self.controller(address).map(|it| self.identity(&it)).unwrap_or_default()
    }

    /// Whether the kernel cannot show what the drive at `address` holds, and nobody has judged that.
    pub fn hides_unvetted_content(&self, address: PciAddress) -> Result<bool, Refusal> {
        let is_hidden = self.controller(address)?.serial.is_none();
        Ok(is_hidden && !self.note(address).is_some_and(|note| note.vetted))
    }

    /// What the host says of the drive at `address`, beside what our records do.
    pub fn facts(
        &self,
        address: PciAddress,
        configured: Vec<Placement>,
        added: Vec<Placement>,
    ) -> Result<OwnershipFacts, Refusal> {
        let target = Target::Controller(address);
        let all = nvme::controllers(&self.host).map_err(target.cannot_tell())?;
        let controller = all.iter().find(|it| it.pci == address);
        let controller = controller.ok_or(Refusal::Missing { target })?;
        Ok(self.facts_among(controller, &all, configured, added))
    }

    /// The same for `controller`, which is one of `all`.
    pub fn facts_among(
        &self,
        controller: &Controller,
        all: &[Controller],
        configured: Vec<Placement>,
        added: Vec<Placement>,
    ) -> OwnershipFacts {
        let placement =
            |it: &Controller| Placement { address: it.pci, serial: self.identity(it).serial };
        let (ports, others): (Vec<_>, Vec<_>) = (all.iter().filter(|it| it.pci != controller.pci))
            .partition(|other| self.are_one_drive(controller, other));
        OwnershipFacts {
            drive: placement(controller),
            other_ports: ports.iter().map(|port| port.pci).collect(),
            others: others.into_iter().map(placement).collect(),
            configured,
            added,
        }
    }

    /// Of a port that SPDK's driver has, only our note tells.
    pub(super) fn are_one_drive(&self, one: &Controller, other: &Controller) -> bool {
        if one.serial.is_some() && other.serial.is_some() {
            return one.is_same_drive(other);
        }
        let [one, other] = [one, other].map(|it| self.identity(it));
        one.serial.is_some() && (one.serial, one.model) == (other.serial, other.model)
    }

    pub(super) fn remember(&self, controller: &Controller, vetted: bool) {
        let is_worth_it = self.host.is_live() && controller.serial.is_some();
        let Some(inode) = self.inode(controller.pci).filter(|_| is_worth_it) else { return };
        let identity = Identity::of(controller);
        self.write_note(controller.pci, &Note { version: VERSION, inode, vetted, identity });
    }

    pub(super) fn remember_as_vetted(&self, address: PciAddress) {
        if let Some(note) = self.note(address).filter(|note| !note.vetted) {
            self.write_note(address, &Note { vetted: true, ..note });
        }
    }

    fn note(&self, address: PciAddress) -> Option<Note> {
        let text = std::fs::read(self.note_path(address)).ok()?;
        let note: Note = serde_json::from_slice(&text).ok()?;
        (note.version == VERSION && Some(note.inode) == self.inode(address)).then_some(note)
    }

    /// The kernel can be asked again, so a failure stops nothing.
    fn write_note(&self, address: PciAddress, note: &Note) {
        let (text, path) = (serde_json::to_vec(note), self.note_path(address));
        let text = text.map_err(anyhow::Error::from);
        if let Err(error) = text.and_then(|text| files::replace(&path, &text, 0o644)) {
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

#[cfg(test)]
mod tests {
    use std::fs;

    use probes::Host;

    use super::*;

    #[test]
    fn a_noted_serial_does_not_vouch_for_the_content() {
        let root = tempfile::tempdir().unwrap();
        let (state_dir, run_dir) = (root.path().join("state"), root.path().join("run"));
        let drives = Drives { host: Host::new(root.path()), state_dir, run_dir };
        let address: PciAddress = "01:00.0".parse().unwrap();
        let folder = drives.host.path(address.folder());
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("class"), "0x010802\n").unwrap();
        let inode = drives.inode(address).unwrap();
        let note = format!(r#"{{"version":1,"inode":{inode},"serial":"A"}}"#);
        files::replace(&drives.note_path(address), note.as_bytes(), 0o644).unwrap();

        assert!(drives.hides_unvetted_content(address).unwrap());
        drives.remember_as_vetted(address);
        assert!(!drives.hides_unvetted_content(address).unwrap());
        assert_eq!(drives.identity(&drives.controller(address).unwrap()).serial.unwrap(), "A");
    }
}
