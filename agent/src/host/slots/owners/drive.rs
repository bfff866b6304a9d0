//! How an owner's drive is recognised.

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

    pub(super) fn has_serial_of(&self, other: &Self) -> bool {
        self.serial.is_some() && self.serial == other.serial
    }

    pub(super) fn is_in_place_of(&self, other: &Self) -> bool {
        self.id.eq_ignore_ascii_case(&other.id)
    }

    /// In the same place, and not known to be another.
    pub(super) fn is_exactly(&self, other: &Self) -> bool {
        self.is_in_place_of(other)
            && (self.serial.is_none() || other.serial.is_none() || self.has_serial_of(other))
    }

    pub fn may_be(&self, other: &Self) -> bool {
        self.is_exactly(other) || self.has_serial_of(other)
    }
}

impl Stored {
    pub fn drives_of(&self, slot: usize) -> Vec<KnownDrive> {
        let known = |id: &str| match self.has_block_device(id) {
            true => KnownDrive::new(id, Some(id.to_owned())),
            false => KnownDrive::new(id, self.identity(id).and_then(|it| it.serial.clone())),
        };
        self.config.slots[slot].drives().map(known).collect()
    }
}
