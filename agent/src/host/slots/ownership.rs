//! Which drives a config has, and which ones a deployment has ever had.

use std::collections::{BTreeMap, BTreeSet};

use probes::block::BlockDevice;

use super::config::Slot;
use super::stamp::{ConfigStamp, DEFAULT_OWNER, RecordedDrive};
use super::store::{Snapshot, Stored};
use crate::host::drives::Placement;

impl Stored {
    /// The slots' NVMe drives, as they were configured.
    pub fn placements(&self) -> Vec<Placement> {
        let placement = |address: &String| {
            let serial = self.identity(address).and_then(|identity| identity.serial.clone());
            Some(Placement { address: address.parse().ok()?, serial })
        };
        self.config.slots.iter().flat_map(|slot| &slot.ssd_pcis).filter_map(placement).collect()
    }

    /// Whether a slot has the drive at `address`. Another drive in its place does not count.
    pub fn has_drive(&self, address: &str, serial: Option<&str>) -> bool {
        let mut addresses = self.config.slots.iter().flat_map(|slot| &slot.ssd_pcis);
        addresses.find(|own| own.eq_ignore_ascii_case(address)).is_some_and(|own| {
            let recorded = self.identity(own).and_then(|identity| identity.serial.as_deref());
            recorded.zip(serial).is_none_or(|(recorded, found)| recorded == found)
        })
    }

    /// The lblk slot that has `device`, which is one of `all`, or the disk that it lies on.
    pub fn slot_of(&self, device: &BlockDevice, all: &[BlockDevice]) -> Option<&Slot> {
        // The namespaces of a controller share its serial, which then names none of them.
        let is_unique = |serial: &str| all.iter().filter(|it| it.serial == serial).count() == 1;
        let serials = [&device.serial].into_iter().chain(&device.parent_serial);
        serials.filter(|serial| is_unique(serial)).find_map(|serial| {
            let has_it =
                |slot: &&Slot| slot.lblk_devices.iter().flatten().any(|it| it.serial == *serial);
            self.config.slots.iter().find(has_it)
        })
    }

    /// Whether an lblk slot lists `serial`, which several devices may have.
    pub fn has_block_device(&self, serial: &str) -> bool {
        self.config.block_entries().any(|entry| entry.serial == serial)
    }

    /// Whether a slot has the drive with `serial`, at any address and in either mode.
    pub fn has_serial(&self, serial: &str) -> bool {
        let mut identities = self.record.iter().flat_map(|record| record.drives.values());
        self.has_block_device(serial) || identities.any(|it| it.serial.as_deref() == Some(serial))
    }

    pub fn identity(&self, drive: &str) -> Option<&RecordedDrive> {
        self.record.as_ref()?.drives.get(drive)
    }
}

/// Who has had which drives, as the deployment `owner` sees it.
pub struct History {
    owner: String,
    /// Newest first.
    tenures: Vec<Tenure>,
}

/// The drives of one config or record.
struct Tenure {
    owner: String,
    /// By PCI address, or in lblk mode by serial.
    serials: BTreeMap<String, Option<String>>,
    /// The serials of disks of which it had partitions.
    shared_disks: BTreeSet<String>,
}

impl History {
    /// `snapshots` come newest first. A record counts even if its config is lost.
    pub fn new(owner: &str, snapshots: impl IntoIterator<Item = Snapshot>) -> Self {
        let tenures = snapshots.into_iter().flat_map(|files| {
            let of_record = files.record().ok().flatten().map(Tenure::of_record);
            files.last_valid().map(Tenure::of_config).into_iter().chain(of_record)
        });
        Self { owner: owner.to_owned(), tenures: tenures.collect() }
    }

    /// Whether this deployment's volumes may be on the drive `id`, or on a part of it.
    pub fn has_used(&self, id: &str, serial: Option<&str>) -> bool {
        self.is_own(|tenure| {
            tenure.has(id, serial) || serial.is_some_and(|it| tenure.shared_disks.contains(it))
        })
    }

    /// Whether this deployment has had all of the disk with `serial`.
    pub fn has_used_whole(&self, serial: &str) -> bool {
        self.is_own(|tenure| tenure.has(serial, Some(serial)))
    }

    /// The default owner is no other owner: someone has only added or dropped `--owner`.
    fn is_own(&self, had_it: impl Fn(&Tenure) -> bool) -> bool {
        let owners =
            Vec::from_iter(self.tenures.iter().filter(|it| had_it(it)).map(|it| &it.owner));
        owners.contains(&&self.owner)
            || owners
                .first()
                .is_some_and(|last| *last == DEFAULT_OWNER || self.owner == DEFAULT_OWNER)
    }
}

impl Tenure {
    fn of_record(ConfigStamp { owner, drives, .. }: ConfigStamp) -> Self {
        let serials = drives.into_iter().map(|(id, identity)| (id, identity.serial)).collect();
        Self { owner, serials, shared_disks: BTreeSet::new() }
    }

    fn of_config(stored: Stored) -> Self {
        let serial = |id: &str| match stored.has_block_device(id) {
            true => (id.to_owned(), Some(id.to_owned())),
            false => (id.to_lowercase(), stored.identity(id).and_then(|it| it.serial.clone())),
        };
        let entries = stored.config.block_entries();
        Self {
            owner: stored.record.as_ref().map_or(DEFAULT_OWNER, |it| &it.owner).to_owned(),
            serials: stored.config.drives().map(serial).collect(),
            shared_disks: entries.filter_map(|entry| entry.parent_serial.clone()).collect(),
        }
    }

    /// The address counts only where a serial is hidden.
    fn has(&self, id: &str, serial: Option<&str>) -> bool {
        self.serials.iter().any(|(own_id, own_serial)| match own_serial.as_deref().zip(serial) {
            Some((own, found)) => own == found,
            None => own_id == id,
        })
    }
}
