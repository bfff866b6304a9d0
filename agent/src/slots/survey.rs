//! Looks at the host, and tells whether it still fits a config.

use probes::block::{self, BlockDevice};
use probes::cpu::Cpus;
use probes::nvme::{self, Controller};
use probes::{Host, Unreadable};
use serde::Serialize;

use super::config::{BlockEntry, Config};
use super::layout::Topology;
use super::store::{ReadError, Stored};
use super::validate::check_applicable;

/// The host's CPUs, and its drives of one kind or both.
pub struct Survey {
    pub cpus: Cpus,
    pub controllers: Vec<Controller>,
    pub block_devices: Vec<BlockDevice>,
}

/// How a configured drive is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct DriveReport {
    pub slot: usize,
    /// Its PCI address, or in lblk mode its serial.
    pub id: String,
    pub serial: Option<String>,
    pub size: Option<u64>,
    /// What the kernel calls it today.
    pub name: Option<String>,
    pub driver: Option<String>,
    pub state: DriveState,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DriveState {
    Present,
    Missing,
    /// Another drive is at its address.
    Replaced,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// One word in CamelCase.
    pub reason: &'static str,
    pub message: String,
}

impl From<&Cpus> for Topology {
    fn from(cpus: &Cpus) -> Self {
        Self { sockets: cpus.nodes.clone(), smt: cpus.has_smt() }
    }
}

impl From<&ReadError> for Problem {
    fn from(error: &ReadError) -> Self {
        let reason = match error {
            ReadError::Absent(_) => "ConfigAbsent",
            ReadError::Corrupt { .. } => "ConfigCorrupt",
            ReadError::Edited { .. } => "ConfigEdited",
            ReadError::Unreadable { .. } => "ConfigUnreadable",
        };
        Self { reason, message: error.to_string() }
    }
}

impl Survey {
    pub fn read(host: &Host, lblk: bool) -> Result<Self, Unreadable> {
        Ok(Self {
            cpus: Cpus::read(host)?,
            controllers: nvme::controllers(host)?,
            block_devices: if lblk { block::devices(host)? } else { Vec::new() },
        })
    }

    /// Reads what it takes to check `config`.
    pub fn for_config(host: &Host, config: &Config) -> Result<Self, Unreadable> {
        Self::read(host, config.block_entries().next().is_some())
    }

    pub fn topology(&self) -> Topology {
        Topology::from(&self.cpus)
    }

    pub fn controller(&self, address: &str) -> Option<&Controller> {
        self.controllers.iter().find(|controller| address.parse() == Ok(controller.pci))
    }

    /// Never by name, which may be another device's after a reboot.
    pub fn block_device(&self, entry: &BlockEntry) -> Option<&BlockDevice> {
        let partuuid = entry.partuuid.as_deref().filter(|id| !id.is_empty()).map(str::to_lowercase);
        let devices = || self.block_devices.iter();
        (devices().find(|device| device.serial == entry.serial))
            .or_else(|| devices().find(|device| partuuid.is_some() && device.partuuid == partuuid))
    }

    pub fn drives(&self, stored: &Stored) -> Vec<DriveReport> {
        let mut reports = Vec::new();
        for (number, slot) in stored.config.slots.iter().enumerate() {
            reports.extend(slot.ssd_pcis.iter().map(|it| self.nvme_report(stored, number, it)));
            reports.extend(slot.block_entries().iter().map(|it| self.block_report(number, it)));
        }
        reports
    }

    /// Everything that keeps the host from running `stored` as it is.
    pub fn problems(&self, stored: &Stored) -> Vec<Problem> {
        let of_drive = |drive: DriveReport| {
            let is_replaced = drive.state == DriveState::Replaced;
            let reason = if is_replaced { "DriveReplaced" } else { "DriveMissing" };
            Some(Problem { reason, message: drive.problem? })
        };
        let of_layout = check_applicable(&stored.config, &self.cpus.online)
            .map_err(|error| Problem { reason: "LayoutInvalid", message: format!("{error:#}") });
        self.drives(stored).into_iter().filter_map(of_drive).chain(of_layout.err()).collect()
    }

    fn nvme_report(&self, stored: &Stored, slot: usize, address: &str) -> DriveReport {
        let recorded = stored.identity(address).cloned().unwrap_or_default();
        let found = self.controller(address);
        let found_serial = found.and_then(|controller| controller.serial.clone());
        let serial = recorded.serial.or(found_serial.clone());
        let (state, what) = match (found, found_serial) {
            (None, _) => (DriveState::Missing, Some("is missing".to_owned())),
            (_, Some(other)) if Some(&other) != serial.as_ref() => {
                (DriveState::Replaced, Some(format!("was replaced by {other}")))
            }
            _ => (DriveState::Present, None),
        };
        let problem = what.map(|what| {
            let known_as = serial.as_ref().map(|serial| format!(" ({serial})")).unwrap_or_default();
            let moved = self.controllers.iter().find(|it| serial.is_some() && it.serial == serial);
            let hint = moved.map(|it| format!(", and is now at {}", it.pci)).unwrap_or_default();
            format!("drive {address}{known_as} of slot {slot} {what}{hint}")
        });
        DriveReport {
            slot,
            id: address.to_owned(),
            serial,
            size: recorded.size.or(found.and_then(Controller::size)),
            name: found.and_then(|it| Some(it.namespaces.first()?.name.clone())),
            driver: found.and_then(|it| it.driver.clone()),
            state,
            problem,
        }
    }

    fn block_report(&self, slot: usize, entry: &BlockEntry) -> DriveReport {
        let found = self.block_device(entry);
        let missing =
            format!("drive {} (once {}) of slot {slot} is missing", entry.serial, entry.name);
        DriveReport {
            slot,
            id: entry.serial.clone(),
            serial: Some(entry.serial.clone()),
            size: Some(entry.size),
            name: found.map(|device| device.name.clone()),
            driver: None,
            state: if found.is_some() { DriveState::Present } else { DriveState::Missing },
            problem: found.is_none().then_some(missing),
        }
    }
}

impl DriveState {
    pub const ALL: [Self; 3] = [Self::Present, Self::Missing, Self::Replaced];

    pub fn name(self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Missing => "missing",
            Self::Replaced => "replaced",
        }
    }
}
