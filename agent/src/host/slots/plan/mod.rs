//! Deals CPUs, drives and interfaces out to slots. It neither reads nor changes the host.

mod deal;
mod past;
#[cfg(test)]
pub mod tests;

use anyhow::ensure;
pub use past::Past;

use super::config::{BlockEntry, Config, Slot, Socket};
use super::layout::Topology;
use super::placements::SlotKey;
use super::stamp::Inputs;
use super::validate::check_applicable;

const MIN_HOST_CPUS: usize = 6;

/// A drive as a slot lists it.
#[derive(Debug, Clone, PartialEq)]
pub enum DriveEntry {
    Pci(String),
    Block(Box<BlockEntry>),
}

impl DriveEntry {
    /// Its PCI address, or its serial.
    pub fn id(&self) -> &str {
        match self {
            Self::Pci(address) => address,
            Self::Block(entry) => &entry.serial,
        }
    }

    pub fn block(&self) -> Option<&BlockEntry> {
        match self {
            Self::Pci(_) => None,
            Self::Block(entry) => Some(entry),
        }
    }
}

/// Something with an affinity for a socket, if that is known.
pub type Near<T> = (T, Option<Socket>);

/// The config for `drives`, which are dealt out in the order given.
pub fn plan(
    inputs: &Inputs,
    topology: &Topology,
    interfaces: &[Near<String>],
    drives: &[Near<DriveEntry>],
    past: &Past,
) -> anyhow::Result<Config> {
    let keys = SlotKey::all(inputs.slot_sockets());
    let shares = share_cpus(inputs, topology)?.into_iter().zip(deal::deal(&keys, drives, past));
    let mut slots = Vec::new();
    for (number, ((socket, cpus), drives)) in shares.enumerate() {
        ensure!(!drives.is_empty(), "no drive is left for slot {number}, on socket {socket}");
        let local = interfaces.iter().filter(|(_, near)| *near == Some(socket));
        let nic_ports = local.map(|(name, _)| name.clone()).collect();
        let (max_lvol, max_size) = (inputs.max_lvol, inputs.max_size);
        let mut slot = Slot { socket, nic_ports, max_lvol, max_size, ..Slot::default() };
        for (entry, _) in drives {
            match entry {
                DriveEntry::Pci(address) => slot.ssd_pcis.push(address.clone()),
                DriveEntry::Block(it) => {
                    slot.lblk_devices.get_or_insert_default().push(*it.clone())
                }
            }
        }
        if let Some(earlier) = past.slots_on(socket, inputs, topology) {
            slot = earlier[keys[number].position].carry_over(slot, topology);
        } else {
            slot.lay_out(topology, cpus);
            slot.size_memory();
        }
        slots.push(Slot { tenant: inputs.tenant_of(number).cloned(), ..slot });
    }
    let config = Config::new(slots);
    check_applicable(&config, &topology.cpus())?;
    Ok(config)
}

/// The socket and the CPUs of each slot.
pub fn share_cpus(inputs: &Inputs, topology: &Topology) -> anyhow::Result<Vec<(Socket, Vec<u32>)>> {
    let count = topology.cpus().len();
    ensure!(
        count >= MIN_HOST_CPUS,
        "a worker needs {MIN_HOST_CPUS} CPUs, and this has {count} online"
    );
    let mut shares = Vec::new();
    for &socket in &inputs.sockets_to_use {
        let cpus = topology.share(socket, inputs.nodes_per_socket, inputs.cores_percentage)?;
        shares.extend(cpus.into_iter().map(|cpus| (socket, cpus)));
    }
    Ok(shares)
}
