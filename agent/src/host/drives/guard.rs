//! The guard, which every change of a drive passes. The kernel has none: it unbinds a mounted disk.

use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Context;
use probes::block::{self, Access, Disk, Volume};
use probes::nvme::{self, Controller};
use probes::usage::{Usage, Verdict};
use probes::{PciAddress, Unreadable};

use super::ownership::{Denial, verdict};
use super::{Change, Drives, Owner, patiently};

/// Long enough for another look at the drive to end.
const CLAIM_PATIENCE: Duration = Duration::from_millis(200);

/// A drive, or a part of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// An NVMe controller, with all its namespaces.
    Controller(PciAddress),
    /// A disk or a partition, by its kernel name.
    Block(String),
}

/// Our right to what is on a drive. None of these gives us a drive that is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// It is in the config, whatever is on it.
    Ours,
    /// Our records have had it, though no slot has it now. What an SPDK wrote on it is ours.
    Added,
    /// It is newly chosen, and must bear nobody else's signature or partitions.
    Chosen,
    /// It is newly chosen, by name and with `--force`.
    Forced,
}

/// Why a drive may not be touched.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no {} {target}", target.kind())]
    Missing { target: Target },
    #[error("the drive that is now {target} is in no slot of the config")]
    InNoSlot { target: Target },
    #[error(
        "{target} is a slot's drive, which the config has at {configured_at}. \
         Give --force to destroy its data"
    )]
    Moved { target: Target, configured_at: PciAddress },
    #[error(
        "{target} may be a slot's drive, and there is no valid config to tell. \
         Mend the config, or give --force to destroy its data"
    )]
    InDoubt { target: Target },
    #[error("{target} is in use: {reason}")]
    InUse { target: Target, reason: String },
    #[error("cannot tell whether {target} is in use: {cause}")]
    CannotTell { target: Target, cause: Unreadable },
    #[error("cannot tell what {target} holds: {cause}")]
    ContentUnknown { target: Target, cause: Unreadable },
    #[error(
        "{target} holds someone else's data: {}. Name it and give --force to take it",
        findings.join(", ")
    )]
    Foreign { target: Target, findings: Vec<String> },
}

/// What the guard saw of a drive that it let pass.
pub(super) struct FoundDrive {
    pub controller: Option<Controller>,
    /// A controller's namespaces in order, or the disk that a block device is or lies on.
    pub disks: Vec<Disk>,
}

/// Leave to change a drive. While it lasts, the kernel lets nobody mount or claim the drive.
pub(super) struct Permit {
    pub seen: FoundDrive,
    claimed: Vec<(String, File)>,
}

/// Keeps other operations off a drive, across threads and processes.
pub struct Lock {
    _folder: File,
}

impl Drives {
    /// Our claim for `change` of a drive of `owner`'s, or the refusal.
    pub fn claim(&self, target: &Target, owner: Owner, change: Change) -> Result<Claim, Refusal> {
        let target = || target.clone();
        // What hides its serial at the old address may be this drive's other port.
        if let Owner::SlotElsewhere { configured_at } = owner
            && !matches!(change, Change::Bind { .. } | Change::Start)
            && let Some(port) =
                nvme::controller(&self.host, configured_at).map_err(target().cannot_tell())?
            && self.identity(&port).serial.is_none()
        {
            self.check(&Target::Controller(configured_at), Claim::Ours)?;
        }
        verdict(owner, change).map_err(|denial| match denial {
            Denial::InNoSlot => Refusal::InNoSlot { target: target() },
            Denial::InDoubt => Refusal::InDoubt { target: target() },
            Denial::Moved { configured_at } => Refusal::Moved { target: target(), configured_at },
        })
    }

    /// The guard's verdict, with nothing changed.
    ///
    /// Signatures show only while the kernel's driver has the drive: see [`Drives::inspect`].
    pub fn check(&self, target: &Target, claim: Claim) -> Result<(), Refusal> {
        self.guard(target, claim).map(drop)
    }

    /// The half of [`Drives::check`] that goes by content, for a drive that our own SPDK uses.
    pub fn check_content(&self, target: &Target, claim: Claim) -> Result<(), Refusal> {
        self.refuse_foreign(target, &self.find(target)?, claim)
    }

    /// Passes the guard, and claims the drive so that its verdict stays true.
    pub(super) fn admit(
        &self,
        _: &Lock,
        target: &Target,
        claim: Claim,
        access: Access,
    ) -> anyhow::Result<Permit> {
        let seen = self.guard(target, claim)?;
        let mut claimed = Vec::new();
        for volume in seen.disks.iter().map(|disk| target.within(disk)).filter(|it| it.size > 0) {
            let name = &volume.name;
            anyhow::ensure!(access != Access::Write || !volume.read_only, "{name} is read-only");
            let node =
                patiently(CLAIM_PATIENCE, || match block::open(&self.host, volume, access) {
                    Err(error) if error.source.kind() == ErrorKind::ResourceBusy => {
                        let reason = format!("{name} refuses an exclusive open");
                        Err(Refusal::InUse { target: target.clone(), reason }.into())
                    }
                    opened => Ok(opened?),
                })?;
            claimed.extend(node.map(|node| (name.clone(), node)));
        }
        Ok(Permit { seen, claimed })
    }

    /// Waits for the drive's lock.
    pub fn lock(&self, target: &Target) -> anyhow::Result<Lock> {
        let file = self.lock_file(target)?;
        file.lock().with_context(|| format!("cannot lock {target}"))?;
        Ok(Lock { _folder: file })
    }

    /// The drive's own folder in sysfs, so that the lock needs no file of ours.
    pub(super) fn lock_file(&self, target: &Target) -> anyhow::Result<File> {
        let FoundDrive { controller, disks } = self.find(target)?;
        let namespace = disks.first().filter(|disk| disk.name.starts_with("nvme"));
        let address =
            namespace.and_then(|it| it.pci.first().copied()).or(controller.map(|it| it.pci));
        let own = disks.first().map(|disk| disk.folder.clone());
        let folder = address.map(PciAddress::folder).or(own).unwrap_or_default();
        File::open(self.host.path(folder)).with_context(|| format!("cannot lock {target}"))
    }

    pub(super) fn controller(&self, address: PciAddress) -> Result<Controller, Refusal> {
        let target = Target::Controller(address);
        let found = nvme::controller(&self.host, address).map_err(target.cannot_tell())?;
        found.ok_or(Refusal::Missing { target })
    }

    fn guard(&self, target: &Target, claim: Claim) -> Result<FoundDrive, Refusal> {
        let seen = self.find(target)?;
        let _undisturbed = self.hold_off_readings(&seen);
        let usage = Usage::read(&self.host).map_err(target.cannot_tell())?;
        let verdict = match &seen.controller {
            Some(controller) => usage.of_controller(controller),
            None => usage.of_block_device(&target.to_string()),
        };
        let verdict =
            verdict.transpose().or_else(|| self.user_of_hidden_port(&usage, &seen).transpose());
        if let Some(reason) = verdict.transpose().map_err(target.cannot_tell())? {
            return Err(Refusal::InUse { target: target.clone(), reason });
        }
        self.refuse_foreign(target, &seen, claim)?;
        Ok(seen)
    }

    /// sysfs no longer ties a port that SPDK's driver has to the rest of its drive.
    fn user_of_hidden_port(&self, usage: &Usage, seen: &FoundDrive) -> Verdict {
        let all = nvme::controllers(&self.host)?;
        let is_own = |it: &&Controller| {
            seen.controller.as_ref().is_some_and(|own| own.pci == it.pci)
                || seen.disks.iter().any(|disk| disk.pci.contains(&it.pci))
        };
        for own in all.iter().filter(is_own) {
            let others = all.iter().filter(|it| it.pci != own.pci);
            let hidden = others.filter(|it| it.serial.is_none() || own.serial.is_none());
            for port in hidden.filter(|it| self.are_one_drive(own, it)) {
                if let Some(reason) = usage.of_controller(port)? {
                    return Ok(Some(format!("through its other port, {}, {reason}", port.pci)));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn find(&self, target: &Target) -> Result<FoundDrive, Refusal> {
        match target {
            Target::Controller(address) => {
                let controller = self.controller(*address)?;
                let all = block::disks(&self.host).map_err(target.cannot_tell())?;
                let disk_of = |name: &String| all.iter().find(|disk| disk.name == *name).cloned();
                let disks = controller.namespaces.iter().filter_map(|it| disk_of(&it.name));
                Ok(FoundDrive { disks: disks.collect(), controller: Some(controller) })
            }
            Target::Block(name) => {
                let disk = block::disk_of(&self.host, name).map_err(target.cannot_tell())?;
                let disk = disk.ok_or_else(|| Refusal::Missing { target: target.clone() })?;
                Ok(FoundDrive { controller: None, disks: vec![disk] })
            }
        }
    }

    fn refuse_foreign(
        &self,
        target: &Target,
        seen: &FoundDrive,
        claim: Claim,
    ) -> Result<(), Refusal> {
        if !claim.depends_on_content() {
            return Ok(());
        }
        let findings = self.content_of(target, &seen.disks)?.foreign(claim);
        if findings.is_empty() {
            return Ok(());
        }
        Err(Refusal::Foreign { target: target.clone(), findings })
    }
}

impl Claim {
    /// Whether what is on the drive can stand in its way.
    pub(super) fn depends_on_content(self) -> bool {
        matches!(self, Self::Added | Self::Chosen)
    }
}

impl Permit {
    /// The claimed node of `volume`.
    pub fn node(&self, volume: &Volume) -> anyhow::Result<&File> {
        let claimed = self.claimed.iter().find(|(name, _)| *name == volume.name);
        let path = volume.device_path();
        claimed
            .map(|(_, node)| node)
            .with_context(|| format!("{} is missing or empty", path.display()))
    }

    /// The first of the disks.
    pub fn disk(&self) -> anyhow::Result<&Disk> {
        self.seen.disks.first().context("the drive has no namespace")
    }
}

impl Target {
    /// The part of `disk` that is meant.
    pub(super) fn within<'a>(&self, disk: &'a Disk) -> &'a Volume {
        match self {
            Self::Block(name) => disk.partition(name).map_or(&disk.volume, |it| &it.volume),
            Self::Controller(_) => &disk.volume,
        }
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Controller(_) => "NVMe controller at",
            Self::Block(_) => "block device",
        }
    }

    pub(super) fn cannot_tell(&self) -> impl FnOnce(Unreadable) -> Refusal {
        |cause| Refusal::CannotTell { target: self.clone(), cause }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller(address) => address.fmt(formatter),
            Self::Block(name) => name.escape_debug().fmt(formatter),
        }
    }
}
