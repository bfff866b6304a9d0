//! The content of `sn_config_file`. Every level keeps the fields that we do not know.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::cpus::{self, Cpu};

/// A NUMA node's id, which simplyblock calls a socket.
pub type Socket = u32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// The control plane knows a slot by its place, socket, mask and drives.
    #[serde(rename = "nodes")]
    pub slots: Vec<Slot>,
    #[serde(default)]
    pub isolated_cores: Vec<Cpu>,
    #[serde(default)]
    pub host_cpu_mask: String,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub socket: Socket,
    pub cpu_mask: String,
    pub isolated: Vec<Cpu>,
    #[serde(rename = "l-cores")]
    pub l_cores: String,
    pub distribution: Roles,
    pub ssd_pcis: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lblk_devices: Option<Vec<BlockEntry>>,
    pub nic_ports: Vec<String>,
    pub number_of_alcemls: u64,
    pub number_of_distribs: u64,
    pub small_pool_count: u64,
    pub large_pool_count: u64,
    pub max_lvol: u64,
    pub max_size: u64,
    pub huge_page_memory: u64,
    pub sys_memory: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core_to_index: Option<Map<String, Value>>,
    /// Whose port of the node API shows it. The field is ours, and the control plane ignores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// Which of a slot's CPUs do what, as indexes into `l-cores`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Roles {
    pub app_thread_core: Vec<usize>,
    pub jm_cpu_core: Vec<usize>,
    pub jc_singleton_core: Vec<usize>,
    pub alceml_cpu_cores: Vec<usize>,
    pub distrib_cpu_cores: Vec<usize>,
    pub poller_cpu_cores: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lvol_poller_core: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alceml_worker_cpu_cores: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression_core: Option<Vec<usize>>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// A disk or partition of a slot in lblk mode. The serial identifies it; the name is a hint.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockEntry {
    pub name: String,
    pub serial: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_id: Option<String>,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa: Option<i64>,
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partuuid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_serial: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journal: Option<bool>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

impl Config {
    pub fn new(slots: Vec<Slot>) -> Self {
        let mut config = Self { slots, ..Self::default() };
        config.sum_up_cpus();
        config
    }

    /// Brings the two host-wide fields in line with the slots.
    pub fn sum_up_cpus(&mut self) {
        let all: BTreeSet<_> = self.slots.iter().flat_map(|slot| &slot.isolated).copied().collect();
        self.isolated_cores = all.into_iter().collect();
        self.host_cpu_mask = format!("0x{}", cpus::mask(&self.isolated_cores)[2..].to_uppercase());
    }

    pub fn drives(&self) -> impl Iterator<Item = &str> {
        self.slots.iter().flat_map(Slot::drives)
    }

    pub fn drives_by_slot(&self) -> Vec<Vec<String>> {
        self.slots.iter().map(|slot| slot.drives().map(str::to_owned).collect()).collect()
    }

    pub fn block_entries(&self) -> impl Iterator<Item = &BlockEntry> {
        self.slots.iter().flat_map(Slot::block_entries)
    }
}

impl Slot {
    pub fn block_entries(&self) -> &[BlockEntry] {
        self.lblk_devices.as_deref().unwrap_or_default()
    }

    /// Its PCI addresses, or in lblk mode its serials.
    pub fn drives(&self) -> impl Iterator<Item = &str> {
        let serials = self.block_entries().iter().map(|entry| &entry.serial);
        self.ssd_pcis.iter().chain(serials).map(String::as_str)
    }
}

impl Roles {
    /// Every index that any role uses, with that role's name.
    pub fn indexes(&self) -> impl Iterator<Item = (&'static str, usize)> {
        [
            ("app_thread_core", Some(&self.app_thread_core)),
            ("jm_cpu_core", Some(&self.jm_cpu_core)),
            ("jc_singleton_core", Some(&self.jc_singleton_core)),
            ("alceml_cpu_cores", Some(&self.alceml_cpu_cores)),
            ("distrib_cpu_cores", Some(&self.distrib_cpu_cores)),
            ("poller_cpu_cores", Some(&self.poller_cpu_cores)),
            ("lvol_poller_core", self.lvol_poller_core.as_ref()),
            ("alceml_worker_cpu_cores", self.alceml_worker_cpu_cores.as_ref()),
            ("compression_core", self.compression_core.as_ref()),
        ]
        .into_iter()
        .flat_map(|(role, indexes)| indexes.into_iter().flatten().map(move |index| (role, *index)))
    }
}
