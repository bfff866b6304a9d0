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
use super::owners::KnownDrive;
use super::remedy::Remedy;
use super::store::{ReadError, Stored};
use super::validate::{MIN_BLOCK_DEVICES, check_applicable};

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
    #[serde(skip)]
    remedy: Remedy,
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
    #[serde(skip)]
    pub remedy: Remedy,
}

impl From<&ReadError> for Problem {
    fn from(error: &ReadError) -> Self {
        let (reason, remedy) = match error {
            ReadError::Absent(_) => ("ConfigAbsent", Remedy::MendFiles),
            ReadError::Corrupt { .. } => ("ConfigCorrupt", Remedy::MendFiles),
            ReadError::Edited { .. } => ("ConfigEdited", Remedy::AdoptEdit),
            ReadError::Unreadable { .. } => ("ConfigUnreadable", Remedy::GainAccess),
        };
        Self { reason, message: error.to_string(), remedy }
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

    /// Where the drive is that `stored` has at `address`, if the kernel shows it elsewhere.
    pub fn moved(&self, stored: &Stored, address: &str) -> Option<&Controller> {
        let serial = stored.identity(address)?.serial.as_ref()?;
        let is_it = |controller: &&Controller| controller.serial.as_ref() == Some(serial);
        // What shows a drive that SPDK has may be its second port.
        if self.controller(address).is_some_and(|it| is_it(&it) || it.is_bound_to_spdk()) {
            return None;
        }
        self.controllers.iter().find(is_it)
    }

    /// Says so if `config` lists a drive twice, by two of its ports.
    pub fn ports_of_one_drive(&self, config: &Config) -> Option<String> {
        let ports = Vec::from_iter(config.drives().filter_map(|it| self.controller(it)));
        ports.iter().find_map(|port| {
            let other = ports.iter().find(|it| it.pci != port.pci && it.is_same_drive(port))?;
            Some(format!("{} and {} are two ports of one drive", port.pci, other.pci))
        })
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
        (names.len() > 1).then(|| {
            format!("{} have the same serial, {}", names.join(" and "), entry.serial.escape_debug())
        })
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
        let drives = self.drives(stored);
        let of_drive = |drive: &DriveReport| {
            let reason = match drive.state {
                DriveState::Present => "DriveInUse",
                DriveState::Missing => "DriveMissing",
                DriveState::Replaced => "DriveReplaced",
            };
            let slot = &stored.config.slots[drive.slot];
            let remaining = drives.iter().filter(|it| {
                it.slot == drive.slot && !matches!(it.remedy, Remedy::GoWithoutDrive(_))
            });
            let least = if slot.ssd_pcis.is_empty() { MIN_BLOCK_DEVICES } else { 1 };
            let remedy = match drive.remedy.clone() {
                // The commands that change one drive need the record.
                Remedy::GoWithoutDrive(_) if stored.record.is_none() => Remedy::Replan,
                Remedy::GoWithoutDrive(id) if remaining.count() < least => {
                    Remedy::AddDrive(id, slot.socket)
                }
                remedy => remedy,
            };
            Some(Problem { reason, message: drive.problem.clone()?, remedy })
        };
        let config = &stored.config;
        let of_cpus = check_applicable(config, &self.allowed_cpus).err().map(|error| {
            let is_cpuset = check_applicable(config, &self.cpus.online).is_ok();
            (format!("{error:#}"), if is_cpuset { Remedy::WidenCpuset } else { Remedy::Replan })
        });
        let of_ports = self.ports_of_one_drive(config).map(|message| (message, Remedy::Replan));
        let of_layout = (of_cpus.into_iter().chain(of_ports)).map(|(message, remedy)| Problem {
            reason: "LayoutInvalid",
            message,
            remedy,
        });
        drives.iter().filter_map(of_drive).chain(of_layout).collect()
    }

    fn nvme_report(&self, stored: &Stored, slot: usize, address: &str) -> DriveReport {
        let recorded = stored.identity(address).cloned().unwrap_or_default();
        let found = self.controller(address);
        let found_serial = found.and_then(|controller| controller.serial.clone());
        let serial = recorded.serial.or(found_serial.clone());
        let (state, what) = match (found, found_serial) {
            (None, _) => (DriveState::Missing, Some("is missing".to_owned())),
            (_, Some(other)) if Some(&other) != serial.as_ref() => {
                (DriveState::Replaced, Some(format!("was replaced by {}", other.escape_debug())))
            }
            (Some(controller), _) if is_dead(controller) => {
                (DriveState::Missing, Some("is dead".to_owned()))
            }
            (Some(controller), _) => {
                let mut namespaces = controller.namespaces.iter();
                (DriveState::Present, namespaces.find_map(|it| self.taken_by_host(&it.name)))
            }
        };
        let moved = self.moved(stored, address);
        let is_newcomer =
            |it: &Controller| it.serial.as_ref().is_some_and(|it| !stored.has_serial(it));
        let remedy = match state {
            DriveState::Present => Remedy::EndHostsUse,
            _ if moved.is_some() => Remedy::FollowDrive,
            DriveState::Replaced if found.is_some_and(is_newcomer) => {
                Remedy::AcceptReplacement(address.to_owned())
            }
            _ => Remedy::GoWithoutDrive(address.to_owned()),
        };
        let problem = what.map(|what| {
            let drive = KnownDrive::new(address, serial.clone());
            let hint = moved.map(|it| format!(", and is now at {}", it.pci)).unwrap_or_default();
            format!("drive {drive} of slot {slot} {what}{hint}")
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
            remedy,
        }
    }

    fn block_report(&self, slot: usize, entry: &BlockEntry) -> DriveReport {
        let found = self.block_device(entry);
        let (what, remedy) = match (found, self.ambiguity(entry)) {
            (Some(device), _) => (self.taken_by_host(&device.name), Remedy::EndHostsUse),
            (None, Some(ambiguity)) => {
                (Some(format!("cannot be identified: {ambiguity}")), Remedy::DetachNamesake)
            }
            (None, None) => {
                (Some("is missing".into()), Remedy::GoWithoutDrive(entry.serial.clone()))
            }
        };
        let (serial, name) = (entry.serial.escape_debug(), entry.name.escape_debug());
        DriveReport {
            slot,
            id: entry.serial.clone(),
            serial: Some(entry.serial.clone()),
            size: Some(entry.size),
            name: found.map(|device| device.name.clone()),
            driver: None,
            state: if found.is_some() { DriveState::Present } else { DriveState::Missing },
            problem: what.map(|what| format!("drive {serial} (once {name}) of slot {slot} {what}")),
            remedy,
        }
    }

    fn taken_by_host(&self, name: &str) -> Option<String> {
        Some(format!("is in use by the host: {}", self.kernel_usage.of(name)?))
    }
}

/// Whether the kernel has given up on it.
pub fn is_dead(controller: &Controller) -> bool {
    controller
        .state
        .as_deref()
        .is_some_and(|state| state == "dead" || state.starts_with("deleting"))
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
