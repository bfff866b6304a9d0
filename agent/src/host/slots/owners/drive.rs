//! How an owner's drive is recognised.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::host::slots::store::Stored;

/// A drive as a slot lists it, with its serial if that is known.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownDrive {
    /// Its PCI address, or in lblk mode its serial.
    pub id: String,
    pub serial: Option<String>,
}

impl KnownDrive {
    pub fn new(id: impl ToString, serial: Option<String>) -> Self {
        Self { id: id.to_string(), serial }
    }

    pub fn has_serial_of(&self, other: &Self) -> bool {
        self.serial.is_some() && self.serial == other.serial
    }

    pub fn is_in_place_of(&self, other: &Self) -> bool {
        self.id.eq_ignore_ascii_case(&other.id)
    }

    /// In the same place, and not known to be another.
    pub fn is_exactly(&self, other: &Self) -> bool {
        self.is_in_place_of(other)
            && (self.serial.is_none() || other.serial.is_none() || self.has_serial_of(other))
    }

    pub fn may_be(&self, other: &Self) -> bool {
        self.is_exactly(other) || self.has_serial_of(other)
    }
}

impl fmt::Display for KnownDrive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id.escape_debug())?;
        match self.serial.as_ref().filter(|serial| **serial != self.id) {
            Some(serial) => write!(f, " ({})", serial.escape_debug()),
            None => Ok(()),
        }
    }
}

impl Stored {
    /// Each drive, after the number of its slot.
    pub fn listed_drives(&self) -> impl Iterator<Item = (usize, KnownDrive)> {
        let slots = 0..self.config.slots.len();
        slots.flat_map(|slot| self.drives_of(slot).into_iter().map(move |drive| (slot, drive)))
    }

    /// The one of those that may be `drive`.
    pub fn listing_of(&self, drive: &KnownDrive) -> Option<(usize, KnownDrive)> {
        self.listed_drives().find(|(_, listed)| listed.may_be(drive))
    }

    pub fn drives_of(&self, slot: usize) -> Vec<KnownDrive> {
        let known = |id: &str| match self.has_block_device(id) {
            true => KnownDrive::new(id, Some(id.to_owned())),
            false => KnownDrive::new(id, self.identity(id).and_then(|it| it.serial.clone())),
        };
        self.config.slots[slot].drives().map(known).collect()
    }
}
