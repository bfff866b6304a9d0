//! Which slot each drive has been in. Its volumes belong to that slot's storage node.

use std::collections::BTreeSet;

use super::config::{Config, Socket};
use super::stamp::{ConfigStamp, Inputs};
use super::store::{Snapshot, Stored};

/// Names a slot across plans, whichever other sockets have slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotKey {
    pub socket: Socket,
    /// Among the slots of its socket.
    pub position: usize,
}

/// A drive in a slot of some config.
#[derive(Debug, Clone, PartialEq)]
pub struct SlotPlacement {
    pub slot: SlotKey,
    /// In the slot's list.
    pub index: usize,
    /// Its PCI address then, or in lblk mode its serial.
    pub id: String,
    pub serial: Option<String>,
}

/// The placements of each config that is known, newest first.
#[derive(Debug, Clone, Default)]
pub struct Placements(Vec<Vec<SlotPlacement>>);

impl SlotKey {
    /// The keys of slots that are on `sockets`, in order.
    pub fn all(sockets: impl IntoIterator<Item = Socket>) -> Vec<Self> {
        let mut keys = Vec::<Self>::new();
        for socket in sockets {
            let position = keys.iter().filter(|key| key.socket == socket).count();
            keys.push(Self { socket, position });
        }
        keys
    }
}

impl Config {
    pub fn slot_keys(&self) -> Vec<SlotKey> {
        SlotKey::all(self.slots.iter().map(|slot| slot.socket))
    }
}

impl SlotPlacement {
    /// The address counts only where a serial is hidden.
    pub fn is_of(&self, id: &str, serial: Option<&str>) -> bool {
        match self.serial.as_deref().zip(serial) {
            Some((own, found)) => own == found,
            None => self.id.eq_ignore_ascii_case(id),
        }
    }
}

impl Placements {
    /// `snapshots` come newest first. A record counts even if its config is lost.
    pub fn new<'a>(snapshots: impl IntoIterator<Item = &'a Snapshot>) -> Self {
        let of_files = |files: &Snapshot| match files.last_valid() {
            Some(stored) => Some(of_config(&stored)),
            None => of_record(&files.record().ok()??),
        };
        Self(snapshots.into_iter().filter_map(of_files).collect())
    }

    /// Those of the last config.
    pub fn last(&self) -> &[SlotPlacement] {
        self.0.first().map_or(&[], Vec::as_slice)
    }

    /// The slots of the last config, in order.
    pub fn last_slots(&self) -> Vec<SlotKey> {
        let mut keys = Vec::from_iter(self.last().iter().map(|it| it.slot));
        keys.dedup();
        keys
    }

    /// Where a drive belongs among the slots of `inputs`: where it last was, unless a slot that
    /// had it was dropped and now returns.
    pub fn of(&self, id: &str, serial: Option<&str>, inputs: &Inputs) -> Option<&SlotPlacement> {
        let planned = BTreeSet::from_iter(SlotKey::all(inputs.slot_sockets()));
        let own = self.0.iter().filter_map(|config| {
            config.iter().filter(|it| it.is_of(id, serial)).min_by_key(|it| it.id != id)
        });
        let last_slots = self.last_slots();
        own.filter(|it| planned.contains(&it.slot)).min_by_key(|it| last_slots.contains(&it.slot))
    }
}

fn of_config(stored: &Stored) -> Vec<SlotPlacement> {
    let serial = |id: &str| match stored.has_block_device(id) {
        true => Some(id.to_owned()),
        false => stored.identity(id)?.serial.clone(),
    };
    list(stored.config.slot_keys(), &stored.config.drives_by_slot(), serial)
}

fn of_record(record: &ConfigStamp) -> Option<Vec<SlotPlacement>> {
    let keys = SlotKey::all(record.inputs.slot_sockets());
    let slots = match keys.len() {
        1 => vec![record.drives.keys().cloned().collect()],
        _ => Some(record.slots.clone()).filter(|slots| slots.len() == keys.len())?,
    };
    Some(list(keys, &slots, |id| record.drives.get(id)?.serial.clone()))
}

fn list(
    keys: Vec<SlotKey>,
    slots: &[Vec<String>],
    serial: impl Fn(&str) -> Option<String>,
) -> Vec<SlotPlacement> {
    let mut placements = Vec::new();
    for (slot, ids) in keys.into_iter().zip(slots) {
        for (index, id) in ids.iter().enumerate() {
            placements.push(SlotPlacement { slot, index, id: id.clone(), serial: serial(id) });
        }
    }
    placements
}
