//! Deals CPUs, drives and interfaces out to slots. It neither reads nor changes the host.

#[cfg(test)]
pub mod tests;

use anyhow::ensure;

use super::config::{BlockEntry, Config, Slot, Socket};
use super::layout::Topology;
use super::record::Inputs;
use super::validate::check_applicable;

const MIN_HOST_CPUS: usize = 6;

/// A drive as a slot lists it.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Pci(String),
    Block(Box<BlockEntry>),
}

impl Entry {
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
    drives: &[Near<Entry>],
) -> anyhow::Result<Config> {
    let mut slots = Vec::new();
    for (socket, isolated) in share_cpus(inputs, topology)? {
        let local = interfaces.iter().filter(|(_, near)| *near == Some(socket));
        let nic_ports = local.map(|(name, _)| name.clone()).collect();
        let (max_lvol, max_size) = (inputs.max_lvol, inputs.max_size);
        slots.push(Slot { socket, isolated, nic_ports, max_lvol, max_size, ..Slot::default() });
    }

    deal(&mut slots, drives, None);
    for (socket, slots) in
        inputs.sockets_to_use.iter().zip(slots.chunks_mut(inputs.nodes_per_socket))
    {
        deal(slots, drives, Some(*socket));
    }

    for (number, slot) in slots.iter_mut().enumerate() {
        ensure!(
            slot.drives().next().is_some(),
            "no drive is left for slot {number}, on socket {}",
            slot.socket
        );
        slot.lay_out(topology, slot.isolated.clone());
        slot.size_memory();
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
        let cpus = topology.share(socket, inputs.nodes_per_socket)?;
        shares.extend(cpus.into_iter().map(|cpus| (socket, cpus)));
    }
    Ok(shares)
}

/// Hands the drives that are near `socket` to `slots` in turn.
fn deal(slots: &mut [Slot], drives: &[Near<Entry>], socket: Option<Socket>) {
    let drives = drives.iter().filter(|(_, near)| *near == socket);
    for (number, (entry, _)) in (0..slots.len()).cycle().zip(drives) {
        let slot = &mut slots[number];
        match entry {
            Entry::Pci(address) => slot.ssd_pcis.push(address.clone()),
            Entry::Block(entry) => slot.lblk_devices.get_or_insert_default().push(*entry.clone()),
        }
    }
}
