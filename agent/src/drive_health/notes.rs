//! The latest word of each drive, as the run folder keeps it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use probes::PciAddress;
use serde::{Deserialize, Serialize};

use super::{Answer, Drive, Miss, Reading};
use crate::base::files;

const FILE: &str = "drive-health.json";
const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    version: u32,
    /// One for each serial and for each address, at most.
    readings: Vec<Note>,
    /// Why the latest attempt gave no reading.
    pub misses: BTreeMap<PciAddress, String>,
}

/// Times are in seconds since 1970.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pci: PciAddress,
    pub read_at: u64,
    current_until: u64,
    pub reading: Reading,
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

impl Note {
    /// One from the future is not: the clock was set back, so its age is unknown.
    pub fn is_current(&self, now: SystemTime) -> bool {
        (self.read_at..=self.current_until).contains(&seconds(now))
    }

    pub fn is_younger_than(&self, age: Duration, now: SystemTime) -> bool {
        (self.read_at..self.read_at.saturating_add(age.as_secs())).contains(&seconds(now))
    }
}

impl Default for Notes {
    fn default() -> Self {
        Self { version: VERSION, readings: Vec::new(), misses: BTreeMap::new() }
    }
}

impl Notes {
    /// A file that cannot be read has no readings, and no reading is not good health.
    pub fn load(run_dir: &Path) -> Self {
        let text = std::fs::read(run_dir.join(FILE)).unwrap_or_default();
        let notes = serde_json::from_slice::<Self>(&text).ok();
        notes.filter(|notes| notes.version == VERSION).unwrap_or_default()
    }

    pub fn save(&self, run_dir: &Path) -> anyhow::Result<()> {
        files::replace(&run_dir.join(FILE), &serde_json::to_vec(self)?, 0o644)
    }

    /// A reading counts as current for `lifetime`, or until its drive fails to give the next.
    pub(super) fn record(&mut self, pci: PciAddress, answer: Answer, lifetime: Duration) {
        match answer {
            Ok(reading) => {
                let now = SystemTime::now();
                let (read_at, current_until) = (seconds(now), seconds(now + lifetime));
                self.readings.retain(|old| old.pci != pci && old.reading.serial != reading.serial);
                self.readings.push(Note { pci, read_at, current_until, reading });
                self.misses.remove(&pci);
            }
            Err(Miss::Skipped(cause)) => drop(self.misses.insert(pci, cause)),
            Err(Miss::Failed(cause)) => {
                let own = self.readings.iter_mut().filter(|note| note.pci == pci);
                own.for_each(|note| note.current_until = 0);
                self.misses.insert(pci, cause);
            }
        }
    }

    /// Where a drive's serial is hidden, what was read at its address beats the config's record.
    pub fn of(&self, drive: &Drive) -> Option<&Note> {
        let mut notes = self.readings.iter();
        let in_place = notes.clone().find(|note| Some(note.pci) == drive.holder.address());
        (in_place.filter(|_| drive.is_serial_unconfirmed))
            .or_else(|| notes.find(|note| Some(&note.reading.serial) == drive.serial.as_ref()))
    }

    pub fn keep_only(&mut self, roster: &[Drive]) {
        self.readings = roster.iter().filter_map(|drive| self.of(drive)).cloned().collect();
        self.misses.retain(|pci, _| roster.iter().any(|it| it.holder.address() == Some(*pci)));
    }
}
