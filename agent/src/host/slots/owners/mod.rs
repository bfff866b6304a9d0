//! Which cluster owns which slot. Ownership goes with the drives, so it outlasts a new plan.
//!
//! This gathers the facts. What they permit is for `host/drives/ownership.rs` to say.

mod drive;
mod file;
mod kills;
mod starts;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::SystemTime;

pub use drive::KnownDrive;
pub use file::{OwnerFile, StoredStart};
use probes::block::BlockDevice;
use serde::{Deserialize, Serialize};
pub use starts::Taking;

use self::kills::Kills;
use super::cpus::Cpu;
use super::persist::SlotEdit;
use super::store::Stored;
use crate::host::drives::{Caller, Change, Reach, Title, Trespass, permit};

/// What one storage node has of this worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// The start of the cluster's id, as in the pod's name.
    pub cluster: String,
    pub tenant: Option<String>,
    pub rpc_port: u16,
    /// Its slot's, and those that restarts have added.
    pub drives: Vec<KnownDrive>,
    /// Those of its last start. A restart asks for them again, whatever the config says by then.
    #[serde(default)]
    pub cpus: Vec<Cpu>,
    /// The start that found the slot free, unless there has been another since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_start: Option<String>,
    #[serde(default)]
    pub kills: Kills,
    /// Edits of its slot. They name no cluster, so they count only once a start bears them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_edits: Vec<SlotEdit>,
}

/// The holdings, beside the config that says which slots they are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Owners {
    pub stored: Option<Stored>,
    pub holdings: Vec<Holding>,
    /// The stored instances that the holdings take into account, released or not.
    pub(super) known_starts: BTreeSet<String>,
}

/// A holding, as reports show it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SlotOwner {
    /// `None` if the config no longer has its drives.
    pub slot: Option<usize>,
    pub cluster: String,
    pub rpc_port: u16,
    pub drives: Vec<String>,
}

impl Owners {
    /// What the config alone tells, which is the tenants.
    pub fn of_config(stored: Option<Stored>) -> Self {
        Self { stored, ..Self::default() }
    }

    /// The slots that have `drive`, or parts of it, or else another drive in its place.
    pub fn slots_of(&self, drive: &KnownDrive) -> Vec<usize> {
        let Some(stored) = &self.stored else { return Vec::new() };
        let all = || 0..stored.config.slots.len();
        let having = |is_it: &dyn Fn(&KnownDrive) -> bool| {
            Vec::from_iter(all().filter(|slot| stored.drives_of(*slot).iter().any(is_it)))
        };
        let has_part = |slot: &usize| {
            let mut parts = stored.config.slots[*slot].block_entries().iter();
            drive.serial.is_some() && parts.any(|it| it.parent_serial == drive.serial)
        };
        let is_held = |own: &_| self.held_drives().any(|it| it.has_serial_of(own));
        let found = [
            having(&|own| own.is_exactly(drive)),
            having(&|own| own.has_serial_of(drive)),
            all().filter(has_part).collect(),
            having(&|own| own.is_in_place_of(drive) && !is_held(own)),
        ];
        found.into_iter().find(|slots| !slots.is_empty()).unwrap_or_default()
    }

    pub fn is_of_slot(&self, holding: &Holding, slot: usize) -> bool {
        holding.drives.iter().any(|drive| self.slots_of(drive).contains(&slot))
    }

    pub fn of_slot(&self, slot: usize) -> Option<&Holding> {
        self.holdings.iter().find(|holding| self.is_of_slot(holding, slot))
    }

    /// The holdings that `drive` is part of, by itself or by its slot.
    pub fn of_drive(&self, drive: &KnownDrive) -> Vec<&Holding> {
        let slots = self.slots_of(drive);
        let has_it = |holding: &&Holding| match &slots[..] {
            [] => holding.drives.iter().any(|it| it.may_be(drive)),
            slots => slots.iter().any(|slot| self.is_of_slot(holding, *slot)),
        };
        self.holdings.iter().filter(has_it).collect()
    }

    /// What stands for `device`: itself if it is known, or else the disk that it lies on.
    pub fn known_device(&self, device: &BlockDevice) -> KnownDrive {
        let known = |serial: &String| KnownDrive::new(serial, Some(serial.clone()));
        let own = known(&device.serial);
        let disk = device.parent_serial.as_ref().filter(|_| self.titles(&own).is_empty());
        disk.map_or(own, known)
    }

    /// Whether `caller` may make `change` to `drive`, as far as tenants and owners go.
    pub fn permit(
        &self,
        drive: &KnownDrive,
        caller: Caller<'_>,
        change: Change,
    ) -> Result<(), Trespass> {
        self.titles(drive).into_iter().try_for_each(|title| permit(title, caller, change))
    }

    /// Whether `drive` is only other tenants'.
    pub fn hides(&self, drive: &KnownDrive, caller: Caller<'_>) -> bool {
        let titles = self.titles(drive);
        !titles.is_empty() && titles.iter().all(|title| !caller.reach.includes(title.tenant))
    }

    /// The CPUs of the other tenants: those of their slots, and those that their nodes restart with.
    pub fn cpus_beyond(&self, reach: &Reach) -> BTreeSet<Cpu> {
        let theirs = self.holdings.iter().filter(|it| !reach.includes(self.tenant_of(it)));
        let of_slots = self.stored.iter().flat_map(|it| it.config.cpus_beyond(reach));
        of_slots.chain(theirs.flat_map(|it| it.cpus.iter().copied())).collect()
    }

    /// One that dates from before the worker had tenants has its slot's.
    pub fn tenant_of<'a>(&'a self, holding: &'a Holding) -> Option<&'a str> {
        holding.tenant.as_deref().or_else(|| {
            let slot = holding.drives.iter().flat_map(|drive| self.slots_of(drive)).next()?;
            self.stored.as_ref()?.config.slots[slot].tenant.as_deref()
        })
    }

    pub fn list(&self) -> Vec<SlotOwner> {
        let owner = |holding: &Holding| SlotOwner {
            slot: holding.drives.iter().flat_map(|drive| self.slots_of(drive)).next(),
            cluster: holding.cluster.clone(),
            rpc_port: holding.rpc_port,
            drives: holding.drives.iter().map(|drive| drive.id.clone()).collect(),
        };
        let mut all = Vec::from_iter(self.holdings.iter().map(owner));
        all.sort_by_key(|owner| owner.slot);
        all
    }

    pub fn release(&mut self, holdings: &[Holding]) {
        self.holdings.retain(|holding| !holdings.contains(holding));
    }

    fn titles(&self, drive: &KnownDrive) -> Vec<Title<'_>> {
        match &self.slots_of(drive)[..] {
            [] => self.of_drive(drive).into_iter().map(Holding::title).collect(),
            slots => slots.iter().flat_map(|slot| self.titles_of_slot(*slot)).collect(),
        }
    }

    fn titles_of_slot(&self, slot: usize) -> impl Iterator<Item = Title<'_>> {
        let tenant = self.stored.as_ref().and_then(|it| it.config.slots[slot].tenant.as_deref());
        let holdings = self.holdings.iter().filter(move |it| self.is_of_slot(it, slot));
        let unowned = Title { tenant, cluster: None, may_be_leaving: false };
        [unowned].into_iter().chain(holdings.map(move |it| Title { tenant, ..it.title() }))
    }

    fn held_drives(&self) -> impl Iterator<Item = &KnownDrive> {
        self.holdings.iter().flat_map(|holding| &holding.drives)
    }
}

impl Holding {
    fn title(&self) -> Title<'_> {
        let (tenant, cluster) = (self.tenant.as_deref(), Some(self.cluster.as_str()));
        Title { tenant, cluster, may_be_leaving: self.kills.announce_removal(SystemTime::now()) }
    }
}
