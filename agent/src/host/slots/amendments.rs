//! The drives that a person has added or removed, over the head of the settings.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::owners::KnownDrive;
use super::stamp::Filters;
use super::store::Stored;

/// A new plan follows them. Once the settings choose drives otherwise, only the removals hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Amendments {
    added: Vec<KnownDrive>,
    removed: Vec<KnownDrive>,
    /// The names by which the settings had chosen the removed ones.
    spent_names: BTreeSet<String>,
}

impl Amendments {
    /// Those of `stored` that hold for a plan with `filters`.
    pub fn in_force(stored: &Stored, filters: &Filters) -> Self {
        let Some(record) = &stored.record else { return Self::default() };
        let mut amendments = record.amendments.clone();
        if record.inputs.filters != *filters {
            amendments = Self { removed: amendments.removed, ..Self::default() };
        }
        // A hand edit or a new name in the settings may have put one back.
        amendments.removed.retain(|drive| stored.listing_of(drive).is_none());
        amendments
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, drive: &KnownDrive) {
        self.removed.retain(|it| !it.may_be(drive));
        self.added.push(drive.clone());
    }

    pub fn remove(&mut self, drive: &KnownDrive, chosen_as: BTreeSet<String>) {
        self.added.retain(|it| !it.may_be(drive));
        self.removed.push(drive.clone());
        self.spent_names.extend(chosen_as);
    }

    pub fn has_added(&self, drive: &KnownDrive) -> bool {
        self.added.iter().any(|it| it.may_be(drive))
    }

    pub fn removed(&self) -> &[KnownDrive] {
        &self.removed
    }

    /// Why a plan must leave `drive` out.
    pub fn objection(&self, drive: &KnownDrive) -> Option<String> {
        (!self.has_added(drive) && self.removed.iter().any(|it| it.may_be(drive))).then(|| {
            "it was taken out of its slot; `spdk-agent slots add-drive` undoes that".into()
        })
    }

    pub fn has_spent(&self, name: &str) -> bool {
        self.spent_names.contains(name)
    }
}
