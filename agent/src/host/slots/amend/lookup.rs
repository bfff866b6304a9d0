//! Finds the drive that a person means, on the host and in the config.

use std::path::Path;

use anyhow::{bail, ensure};
use probes::PciAddress;
use probes::block::BlockDevice;
use probes::nvme::Controller;

use super::plan::Planner;
use crate::host::slots::owners::KnownDrive;
use crate::host::slots::survey::is_dead;

/// A drive of the host, of the kind that the config is for.
#[derive(Clone, Copy)]
pub enum OnHost<'a> {
    Nvme(&'a Controller),
    Block(&'a BlockDevice),
}

impl<'a> Planner<'a> {
    pub fn on_host(&self, typed: &str) -> anyhow::Result<OnHost<'a>> {
        let is_it =
            |it: &OnHost<'_>| is_called(&self.known(*it), typed) || self.has_node(*it, typed);
        match Vec::from_iter(self.all().into_iter().filter(is_it))[..] {
            [drive] => Ok(drive),
            [] => bail!("this host has no drive {typed:?} for a slot: see `spdk-agent devices`"),
            ref several => bail!("{typed:?} may be any of {}", names(several)),
        }
    }

    /// Its slot, and the drive as that lists it. The host need not have it.
    pub fn in_config(&self, typed: &str) -> anyhow::Result<Option<(usize, KnownDrive)>> {
        let mut listed = self.stored.listed_drives().filter(|(_, drive)| is_called(drive, typed));
        let first = listed.next();
        ensure!(listed.next().is_none(), "{typed:?} may be several drives: see `spdk-agent slots`");
        Ok(first.or_else(|| self.stored.listing_of(&self.known(self.on_host(typed).ok()?))))
    }

    pub fn was_removed(&self, typed: &str) -> bool {
        self.record.amendments.removed().iter().any(|drive| is_called(drive, typed))
    }

    /// What the host has that may be `drive`, at any address. One that is dead is as good as gone.
    pub fn whereabouts(&self, drive: &KnownDrive) -> Vec<OnHost<'a>> {
        if let Some(entry) = self.stored.config.block_entries().find(|it| it.serial == drive.id) {
            return self.selector.survey.candidates(entry).into_iter().map(OnHost::Block).collect();
        }
        let is_alive = |it: &OnHost<'_>| !matches!(it, OnHost::Nvme(it) if is_dead(it));
        self.all().into_iter().filter(|it| is_alive(it) && self.known(*it).may_be(drive)).collect()
    }

    /// A controller in no slot that hides its serial, and so may be any drive that seems gone.
    pub fn nameless_controller(&self) -> Option<PciAddress> {
        let is_nameless = |it: &&Controller| {
            let known = self.known(OnHost::Nvme(it));
            known.serial.is_none() && !is_dead(it) && self.stored.listing_of(&known).is_none()
        };
        let found = self.selector.survey.controllers.iter().find(is_nameless);
        found.map(|it| it.pci).filter(|_| !self.record.inputs.filters.lblk)
    }

    /// The controller that has the serial of `drive`, if the one at its address has not.
    pub fn new_place_of(&self, drive: &KnownDrive) -> anyhow::Result<Option<&'a Controller>> {
        let survey = self.selector.survey;
        let known = |it: &Controller| self.known(OnHost::Nvme(it));
        let has_serial = |it: &&Controller| known(it).has_serial_of(drive);
        // What shows a drive that SPDK has may be its second port.
        let may_hide_it = |it: &Controller| it.is_bound_to_spdk() && known(it).serial.is_none();
        let is_in_place =
            survey.controller(&drive.id).is_some_and(|it| has_serial(&it) || may_hide_it(it));
        if is_in_place || self.record.inputs.filters.lblk {
            return Ok(None);
        }
        let mut found = survey.controllers.iter().filter(has_serial);
        let Some(first) = found.next() else { return Ok(None) };
        match found.find(|it| !it.is_same_drive(first)) {
            Some(other) => bail!("{drive} may now be {} or {}", first.pci, other.pci),
            None => Ok(Some(first)),
        }
    }

    /// The serial is what the host says, or what we noted in this boot, and never the config's.
    pub fn known(&self, drive: OnHost<'_>) -> KnownDrive {
        match drive {
            OnHost::Nvme(it) => KnownDrive::new(it.pci, self.selector.drives.identity(it).serial),
            OnHost::Block(it) => KnownDrive::new(&it.serial, Some(it.serial.clone())),
        }
    }

    fn all(&self) -> Vec<OnHost<'a>> {
        let survey = self.selector.survey;
        match self.record.inputs.filters.lblk {
            true => survey.block_devices.iter().map(OnHost::Block).collect(),
            false => survey.controllers.iter().map(OnHost::Nvme).collect(),
        }
    }

    /// Whether `typed` is its kernel name, its path in `/dev`, or a link to that.
    fn has_node(&self, drive: OnHost<'_>, typed: &str) -> bool {
        let is_node = |name: &String| {
            ["/dev", "/dev/disk", "/dev/disk/by-id"].into_iter().any(|folder| {
                let path = Path::new(folder).join(typed.trim());
                let node = self.selector.host.resolve(&path).ok().flatten().unwrap_or(path);
                node == Path::new("/dev").join(name)
            })
        };
        match drive {
            OnHost::Nvme(it) => {
                it.namespaces.iter().map(|it| &it.name).chain(&it.name).any(is_node)
            }
            OnHost::Block(it) => {
                is_node(&it.name)
                    || self
                        .selector
                        .linked(typed.trim())
                        .is_some_and(|linked| linked.name == it.name)
            }
        }
    }
}

fn names(drives: &[OnHost<'_>]) -> String {
    let name = |drive: &OnHost<'_>| match drive {
        OnHost::Nvme(it) => it.pci.to_string(),
        OnHost::Block(it) => it.name.clone(),
    };
    Vec::from_iter(drives.iter().map(name)).join(", ")
}

/// Whether `typed` is its address or its serial.
fn is_called(drive: &KnownDrive, typed: &str) -> bool {
    let typed = typed.trim();
    typed.parse::<PciAddress>().is_ok_and(|address| drive.id.parse() == Ok(address))
        || drive.serial.as_ref().is_some_and(|serial| serial.eq_ignore_ascii_case(typed))
}
