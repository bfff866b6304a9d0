//! Looks at the host, and tells whether it still fits a config.

use probes::block::{self, BlockDevice};
use probes::cpu::Cpus;
use probes::nvme::{self, Controller};
use probes::usage::KernelUsage;
use probes::{Host, Unreadable};
use serde::Serialize;

use super::config::{BlockEntry, Config};
use super::cpus::{Cpu, allowed_cpus};
use super::layout::Topology;
use super::store::{ReadError, Stored};
use super::validate::check_applicable;

/// The host's CPUs, and its drives of one kind or both.
pub struct Survey {
    pub cpus: Cpus,
    /// Those that SPDK can run on.
    pub allowed_cpus: Vec<Cpu>,
    pub controllers: Vec<Controller>,
    pub block_devices: Vec<BlockDevice>,
    kernel_usage: KernelUsage,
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
        let cpus = Cpus::read(host)?;
        Ok(Self {
            allowed_cpus: allowed_cpus(host, &cpus)?,
            cpus,
            kernel_usage: KernelUsage::read(host)?,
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

    /// The one device that `entry` stands for. Of several, it is none.
    pub fn block_device(&self, entry: &BlockEntry) -> Option<&BlockDevice> {
        match self.candidates(entry)[..] {
            [device] => Some(device),
            _ => None,
        }
    }

    /// The devices that answer to `entry`. Never by name, which may be another's after a reboot.
    pub fn candidates(&self, entry: &BlockEntry) -> Vec<&BlockDevice> {
        let partuuid = entry.partuuid.as_deref().filter(|id| !id.is_empty()).map(str::to_lowercase);
        let devices = || self.block_devices.iter();
        let by_serial = Vec::from_iter(devices().filter(|device| device.serial == entry.serial));
        if by_serial.is_empty() && partuuid.is_some() {
            return devices().filter(|device| device.partuuid == partuuid).collect();
        }
        by_serial
    }

    /// Says so if several devices answer to `entry`, as the namespaces of one controller do.
    pub fn ambiguity(&self, entry: &BlockEntry) -> Option<String> {
        let names = Vec::from_iter(self.candidates(entry).iter().map(|it| it.name.as_str()));
        (names.len() > 1)
            .then(|| format!("{} have the same serial, {}", names.join(" and "), entry.serial))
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
            let reason = match drive.state {
                DriveState::Present => "DriveInUse",
                DriveState::Missing => "DriveMissing",
                DriveState::Replaced => "DriveReplaced",
            };
            Some(Problem { reason, message: drive.problem? })
        };
        let of_layout = check_applicable(&stored.config, &self.allowed_cpus)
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
            (Some(controller), _) => {
                let mut namespaces = controller.namespaces.iter();
                (DriveState::Present, namespaces.find_map(|it| self.taken_by_host(&it.name)))
            }
        };
        let problem = what.map(|what| {
            let known_as = serial.as_ref().map(|serial| format!(" ({serial})")).unwrap_or_default();
            let mut others = self.controllers.iter().filter(|it| address.parse() != Ok(it.pci));
            let moved = others.find(|it| serial.is_some() && it.serial == serial);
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
        let what = match (found, self.ambiguity(entry)) {
            (Some(device), _) => self.taken_by_host(&device.name),
            (None, Some(ambiguity)) => Some(format!("cannot be identified: {ambiguity}")),
            (None, None) => Some("is missing".into()),
        };
        let BlockEntry { serial, name, .. } = entry;
        DriveReport {
            slot,
            id: entry.serial.clone(),
            serial: Some(entry.serial.clone()),
            size: Some(entry.size),
            name: found.map(|device| device.name.clone()),
            driver: None,
            state: if found.is_some() { DriveState::Present } else { DriveState::Missing },
            problem: what.map(|what| format!("drive {serial} (once {name}) of slot {slot} {what}")),
        }
    }

    fn taken_by_host(&self, name: &str) -> Option<String> {
        Some(format!("is in use by the host: {}", self.kernel_usage.of(name)?))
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
