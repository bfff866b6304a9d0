//! What we note beside the config file: who wrote it, from which inputs, and for which drives.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::amendments::Amendments;
use super::config::{Config, Socket};
use crate::base::formats;

pub const VERSION: u64 = formats::CONFIG_RECORD.version as u64;
/// The owner of a config for which none was named.
pub const DEFAULT_OWNER: &str = "default";
const DEFAULT_JM_PERCENT: u64 = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigStamp {
    pub version: u64,
    pub owner: String,
    pub inputs: Inputs,
    /// By PCI address, or in lblk mode by serial.
    pub drives: BTreeMap<String, RecordedDrive>,
    /// The drives of each slot, if there are several, for the day that the config is lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Vec<String>>,
    #[serde(default, skip_serializing_if = "Amendments::is_empty")]
    pub amendments: Amendments,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// What the kernel told of a drive. It tells none of this once SPDK's driver has the drive.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedDrive {
    pub serial: Option<String>,
    pub model: Option<String>,
    pub size: Option<u64>,
    /// The names by which the settings chose it. A kernel name may be another drive's by now.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub chosen_as: BTreeSet<String>,
}

/// The settings that shape a plan, in a form in which spelling makes no difference.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub max_lvol: u64,
    pub max_size: u64,
    pub sockets_to_use: Vec<Socket>,
    pub nodes_per_socket: usize,
    /// The share of each socket's CPUs that its slots get, instead of all but the usual few.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cores_percentage: Option<u64>,
    /// The slots go round these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<String>,
    #[serde(flatten)]
    pub filters: Filters,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filters {
    pub pci_allowed: BTreeSet<String>,
    pub pci_blocked: BTreeSet<String>,
    pub device_model: Option<String>,
    pub size_range: Option<SizeRange>,
    pub nvme_devices: BTreeSet<String>,
    pub lblk: bool,
    pub blk_names: BTreeSet<String>,
    pub blk_names_exclude: BTreeSet<String>,
    pub blk_serials: BTreeSet<String>,
    /// In lblk mode only.
    pub jm_percent: Option<u64>,
}

/// Both bounds are exclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeRange {
    pub above: u64,
    pub below: Option<u64>,
}

impl ConfigStamp {
    pub fn new(owner: &str, inputs: &Inputs, drives: BTreeMap<String, RecordedDrive>) -> Self {
        let (owner, inputs) = (owner.to_owned(), inputs.clone());
        let (slots, amendments, unknown) = Default::default();
        Self { version: VERSION, owner, inputs, drives, slots, amendments, unknown }
    }

    /// Notes which slot of `config` has which drive.
    pub fn placed_as(self, config: &Config) -> Self {
        let slots = if config.slots.len() > 1 { config.drives_by_slot() } else { Vec::new() };
        Self { slots, ..self }
    }

    /// False once another tool has planned the file anew, and left the record behind.
    pub fn describes(&self, config: &Config) -> bool {
        let sockets = config.slots.iter().map(|slot| slot.socket);
        self.drives.keys().eq(BTreeSet::from_iter(config.drives()))
            && self.inputs.slot_sockets().eq(sockets)
    }
}

impl Inputs {
    /// Those that name the slots and drives of a config that has no record.
    pub fn of(config: &Config) -> Option<Self> {
        let first = config.slots.first()?;
        let keys = config.slot_keys();
        let sockets = keys.iter().filter(|key| key.position == 0).map(|key| key.socket);
        let drives = config.drives().map(str::to_owned);
        let filters = match first.ssd_pcis.is_empty() {
            true => Filters {
                lblk: true,
                blk_serials: drives.collect(),
                jm_percent: Some(DEFAULT_JM_PERCENT),
                ..Filters::default()
            },
            false => Filters {
                pci_allowed: drives.map(|it| it.to_lowercase()).collect(),
                ..Filters::default()
            },
        };
        Some(Self {
            max_lvol: first.max_lvol.max(1),
            max_size: first.max_size,
            sockets_to_use: sockets.collect(),
            nodes_per_socket: if keys.iter().any(|key| key.position > 0) { 2 } else { 1 },
            cores_percentage: None,
            tenants: config.tenants(),
            filters,
        })
    }

    pub fn tenant_of(&self, slot: usize) -> Option<&String> {
        self.tenants.iter().cycle().nth(slot)
    }

    /// The socket of each slot, in the slots' order.
    pub fn slot_sockets(&self) -> impl Iterator<Item = Socket> {
        let sockets = self.sockets_to_use.iter();
        sockets.flat_map(|socket| std::iter::repeat_n(*socket, self.nodes_per_socket))
    }
}

impl SizeRange {
    pub fn contains(self, size: u64) -> bool {
        size > self.above && self.below.is_none_or(|below| size < below)
    }
}
