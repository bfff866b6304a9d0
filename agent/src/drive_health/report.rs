//! The verdict on each drive, which all that shows drive health goes by.

use std::time::SystemTime;

use probes::PciAddress;
use serde::Serialize;

use super::notes::Notes;
use super::roster::Holder;
use super::{Drive, Reading};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// Its latest reading has a fault, however old that is.
    Failing,
    /// Its latest reading had none, but is too old to vouch for it, or it has failed to give one since.
    Stale,
    /// It has no reading.
    Unknown,
    /// It is no NVMe drive.
    Unsupported,
}

impl State {
    pub const ALL: [Self; 5] =
        [Self::Ok, Self::Failing, Self::Stale, Self::Unknown, Self::Unsupported];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failing => "failing",
            Self::Stale => "stale",
            Self::Unknown => "unknown",
            Self::Unsupported => "unsupported",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct DriveHealth {
    /// `unknown@` and its address, while nothing tells it.
    pub serial: String,
    pub slot: Option<usize>,
    pub physical_slot: Option<String>,
    pub pci: Option<PciAddress>,
    pub state: State,
    pub faults: Vec<String>,
    /// Why it has no current reading.
    pub unread: Option<String>,
    /// In seconds since 1970.
    pub read_at: Option<u64>,
    pub reading: Option<Reading>,
}

impl DriveHealth {
    /// One for each serial.
    pub(super) fn of_all(roster: &[Drive], notes: &Notes, now: SystemTime) -> Vec<Self> {
        let mut all = Vec::<Self>::new();
        for drive in roster.iter().map(|drive| Self::of(drive, notes, now)) {
            let is_ours = drive.slot.is_some() || drive.reading.is_some();
            if is_ours && all.iter().all(|known| known.serial != drive.serial) {
                all.push(drive);
            }
        }
        all
    }

    fn of(drive: &Drive, notes: &Notes, now: SystemTime) -> Self {
        let note = notes.of(drive);
        let unread = match drive.holder {
            Holder::NotNvme => Some("it is no NVMe drive: use smartctl"),
            Holder::Nobody(reason) => Some(reason),
            _ if note.is_some_and(|note| note.is_current(now)) => None,
            Holder::Kernel(address) | Holder::Spdk(address) => {
                Some(notes.misses.get(&address).map_or("no agent has asked it lately", |it| it))
            }
        };
        let reading = note.map(|note| note.reading.clone());
        let faults = reading.as_ref().map(Reading::faults).unwrap_or_default();
        let state = match (note, unread) {
            _ if drive.holder == Holder::NotNvme => State::Unsupported,
            _ if !faults.is_empty() => State::Failing,
            (Some(_), None) => State::Ok,
            (Some(_), Some(_)) => State::Stale,
            (None, _) => State::Unknown,
        };
        let serial = reading.as_ref().map(|it| it.serial.clone()).or(drive.serial.clone());
        let stand_in = || drive.pci.map_or("unknown".into(), |pci| format!("unknown@{pci}"));
        Self {
            serial: serial.unwrap_or_else(stand_in),
            slot: drive.slot,
            physical_slot: drive.physical_slot.clone(),
            pci: drive.pci,
            state,
            faults,
            unread: unread.map(Into::into),
            read_at: note.map(|note| note.read_at),
            reading,
        }
    }

    /// Such as `drive S1 (slot 0, physical slot 7)`.
    pub fn name(&self) -> String {
        let slot = self.slot.map_or("in no slot".into(), |slot| format!("slot {slot}"));
        let bay = self.physical_slot.as_deref().unwrap_or("unknown");
        format!("drive {} ({slot}, physical slot {bay})", self.serial.escape_debug())
    }

    /// What is wrong with it, or with our knowledge of it.
    pub fn problem(&self) -> Option<String> {
        let unread = self.unread.iter().map(|cause| format!("no current reading, since {cause}"));
        let problems = Vec::from_iter(self.faults.iter().cloned().chain(unread));
        (!problems.is_empty()).then(|| format!("{}: {}", self.name(), problems.join("; ")))
    }
}
