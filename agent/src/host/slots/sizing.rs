//! The fields of a slot that follow from its CPUs, its drives and `max_lvol`.

use std::collections::BTreeMap;

use probes::memory::Hugepages;

use super::config::{Config, Slot, Socket};
use super::cpus::{self, Cpu};
use super::layout::Topology;
use super::roles;

const MIB: f64 = 1_048_576.0;
const FIXED_HUGEPAGE_MEMORY: f64 = 3072.0 * MIB;
const FIXED_SYSTEM_MEMORY: u64 = 2 << 30;
/// In lblk mode, system memory per byte of storage.
const SYSTEM_MEMORY_PER_BYTE: f64 = 0.002;
const HEADROOM_PER_SLOT: u64 = 1_000_000_000;
/// simplyblock counts a 2 MiB page as this many bytes, which leaves a margin.
const BYTES_PER_PAGE: u64 = 2_000_000;

impl Slot {
    /// Gives the slot `cpus`, and roles for them. Its drives must be set.
    pub fn lay_out(&mut self, topology: &Topology, cpus: Vec<Cpu>) {
        let drives = self.drives().count();
        let unknown = std::mem::take(&mut self.distribution.unknown);
        self.distribution = roles::assign(topology, &cpus, drives + 1);
        self.distribution.unknown = unknown;
        self.number_of_alcemls = drives as u64;
        self.cpu_mask = cpus::mask(&cpus);
        self.l_cores = cpus::l_cores(&cpus);
        if let Some(indexes) = &mut self.core_to_index {
            let entry = |(index, cpu): (usize, &Cpu)| (cpu.to_string(), index.into());
            *indexes = cpus.iter().enumerate().map(entry).collect();
        }
        self.isolated = cpus;
    }

    /// Sizes its pools and memory for its roles and `max_lvol`.
    pub fn size_memory(&mut self) {
        let cpus = self.isolated.len() as u64;
        let distribs = (self.distribution.distrib_cpu_cores.len() as u64).clamp(2, 12);
        let pollers = match self.distribution.poller_cpu_cores.len() {
            0 => cpus,
            count => count as u64,
        };
        let alcemls = self.drives().count() as u64 + 1;
        self.number_of_distribs = distribs;
        self.small_pool_count = self.max_lvol.saturating_mul(2048).saturating_add(100_000);
        self.large_pool_count = (10_960 + 80 * alcemls + 160 * distribs + 79 * pollers) / 3;

        // The order of these operations decides the last byte.
        let pools =
            (8.0 * self.small_pool_count as f64 + 128.0 * self.large_pool_count as f64) / 1024.0;
        let mebibytes = 4.0 * cpus as f64 + 1.1 * pools + 22.0 * self.max_lvol as f64;
        self.huge_page_memory = (mebibytes * MIB + FIXED_HUGEPAGE_MEMORY) as u64;

        let storage = self.storage_bytes() as f64;
        self.sys_memory = FIXED_SYSTEM_MEMORY + (SYSTEM_MEMORY_PER_BYTE * storage) as u64;
    }

    /// The size of its block devices. NVMe drives do not count: their size shapes no plan.
    pub fn storage_bytes(&self) -> u128 {
        self.block_entries().iter().map(|entry| u128::from(entry.size)).sum()
    }

    /// The bytes of hugepages that its SPDK gets.
    pub fn hugepage_bytes(&self) -> u64 {
        self.huge_page_memory.max(self.max_size)
    }
}

/// The 2 MiB pages that the slots of each socket need together.
pub fn hugepage_need(config: &Config) -> BTreeMap<Socket, u64> {
    let bytes =
        sum_by_socket(config, |slot| slot.hugepage_bytes().saturating_add(HEADROOM_PER_SLOT));
    bytes.map(|(socket, bytes)| (socket, bytes / BYTES_PER_PAGE)).collect()
}

/// The same as simplyblock counts it under Docker: `huge_page_memory` alone, in whole pages.
pub fn docker_hugepage_need(config: &Config) -> BTreeMap<Socket, u64> {
    let bytes = sum_by_socket(config, |slot| slot.huge_page_memory);
    bytes.map(|(socket, bytes)| (socket, bytes.div_ceil(Hugepages::PAGE_SIZE))).collect()
}

fn sum_by_socket(
    config: &Config,
    bytes_of: fn(&Slot) -> u64,
) -> impl Iterator<Item = (Socket, u64)> {
    let mut bytes = BTreeMap::<_, u64>::new();
    for slot in &config.slots {
        let sum = bytes.entry(slot.socket).or_default();
        *sum = sum.saturating_add(bytes_of(slot));
    }
    bytes.into_iter()
}
