//! What a new plan means for the slots and drives of the last one.

use std::collections::BTreeMap;

use crate::host::slots::config::Config;
use crate::host::slots::owners::KnownDrive;
use crate::host::slots::placements::{Placements, SlotPlacement};
use crate::host::slots::select::{Chosen, Selection};
use crate::host::slots::stamp::Inputs;

#[derive(Default)]
pub struct Changes {
    /// These part volumes from their storage node, so a person who is there is asked.
    pub upheavals: Vec<String>,
    pub others: Vec<String>,
}

impl Chosen {
    fn had(&self, placement: &SlotPlacement) -> bool {
        placement.is_of(self.entry.id(), self.identity.serial.as_deref())
    }
}

impl Selection {
    /// Where the drives belong. A new one at the address of one that has gone takes its place.
    pub(super) fn places(
        &self,
        earlier: &Placements,
        inputs: &Inputs,
    ) -> BTreeMap<String, SlotPlacement> {
        let place = |drive: &Chosen| {
            let id = drive.entry.id();
            let vacated = || {
                let gone =
                    earlier.last().iter().find(|it| it.id == id && self.find(it).is_none())?;
                earlier.of(id, gone.serial.as_deref(), inputs)
            };
            let place =
                earlier.of(id, drive.identity.serial.as_deref(), inputs).or_else(vacated)?;
            Some((id.to_owned(), place.clone()))
        };
        self.chosen.iter().filter_map(place).collect()
    }

    /// How `config`, which has these drives, differs from the last one.
    pub(super) fn changes(&self, earlier: &Placements, config: &Config) -> Changes {
        let (mut changes, keys) = (Changes::default(), config.slot_keys());
        for (number, key) in earlier.last_slots().into_iter().enumerate() {
            let drives = Vec::from_iter(earlier.last().iter().filter(|it| it.slot == key));
            if !keys.contains(&key) {
                changes.upheavals.push(format!(
                    "slot {number}, on socket {}, is dropped; its storage node may have volumes on {}",
                    key.socket,
                    Vec::from_iter(drives.iter().map(|it| label(it))).join(", ")
                ));
            }
            for was in drives {
                let id = self.find(was).map(|drive| drive.entry.id());
                let now =
                    config.slots.iter().position(|slot| slot.drives().any(|it| Some(it) == id));
                let drive = format!("drive {} of slot {number}", label(was));
                match id.zip(now) {
                    Some((_, now)) if keys[now] != key => {
                        changes.upheavals.push(format!("{drive} goes to another slot, {now}"));
                    }
                    Some((id, _)) if !id.eq_ignore_ascii_case(&was.id) => {
                        changes.others.push(format!("{drive} is now {id}, and stays in its slot"));
                    }
                    None if keys.contains(&key) => {
                        changes.others.push(format!("{drive} is no longer in the config"));
                    }
                    _ => {}
                }
            }
        }
        changes
    }

    fn find(&self, placement: &SlotPlacement) -> Option<&Chosen> {
        let drives = self.chosen.iter().filter(|drive| drive.had(placement));
        drives.min_by_key(|drive| drive.entry.id() != placement.id)
    }
}

fn label(placement: &SlotPlacement) -> String {
    KnownDrive::new(&placement.id, placement.serial.clone()).to_string()
}
