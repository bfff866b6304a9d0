//! What a new plan keeps of earlier ones.
//!
//! The control plane knows a slot by its socket, mask and drives, and sets its sizes.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::slots::config::{Slot, Socket};
use crate::host::slots::cpus::Cpu;
use crate::host::slots::layout::Topology;
use crate::host::slots::placements::{SlotKey, SlotPlacement};
use crate::host::slots::stamp::Inputs;
use crate::host::slots::store::Stored;
use crate::host::slots::validate::check_slot_cpus;

#[derive(Debug, Clone, Default)]
pub struct Past {
    /// Where drives belong, by the ids that they have today.
    pub places: BTreeMap<String, SlotPlacement>,
    /// The slots of the last config.
    pub slots: Vec<SlotKey>,
    /// The configs whose CPUs and sizes may be kept, newest first.
    pub configs: Vec<Stored>,
}

impl Past {
    /// The slots of `socket` as they last were, if they can stay on their CPUs.
    pub(super) fn slots_on(
        &self,
        socket: Socket,
        inputs: &Inputs,
        topology: &Topology,
    ) -> Option<Vec<Earlier<'_>>> {
        let (stored, slots) = self.configs.iter().find_map(|stored| {
            let slots = Vec::from_iter(stored.config.slots.iter().filter(|it| it.socket == socket));
            (slots.len() == inputs.nodes_per_socket).then_some((stored, slots))
        })?;
        let planned_with = stored.record.as_ref().map(|record| &record.inputs);
        if planned_with.is_some_and(|earlier| earlier.cores_percentage != inputs.cores_percentage) {
            return None;
        }
        let mut taken = BTreeSet::new();
        let earlier = slots.into_iter().map(|slot| {
            let cpus = surviving_cpus(slot, topology)?;
            cpus.iter().all(|cpu| taken.insert(*cpu)).then_some(Earlier {
                slot,
                cpus,
                planned_with,
            })
        });
        earlier.collect()
    }
}

pub(super) struct Earlier<'a> {
    slot: &'a Slot,
    cpus: Vec<Cpu>,
    planned_with: Option<&'a Inputs>,
}

impl Earlier<'_> {
    /// The earlier slot, with the drives and interfaces of `planned` and the limits that changed.
    pub fn carry_over(&self, planned: Slot, topology: &Topology) -> Slot {
        let Slot { ssd_pcis, lblk_devices, nic_ports, max_lvol, max_size, .. } = planned;
        let mut slot = Slot { ssd_pcis, lblk_devices, nic_ports, ..self.slot.clone() };
        // The file's own max_lvol may be the control plane's.
        let has_new_limit = max_lvol != self.planned_with.map_or(slot.max_lvol, |it| it.max_lvol);
        if has_new_limit {
            slot.max_lvol = max_lvol;
        }
        slot.max_size = max_size;
        let needs_roles = slot.drives().count() != self.slot.drives().count()
            || slot.distribution.lvol_poller_core.is_none()
            || check_slot_cpus(&slot, &self.cpus).is_err();
        if needs_roles {
            slot.lay_out(topology, self.cpus.clone());
        }
        if needs_roles || has_new_limit || slot.storage_bytes() != self.slot.storage_bytes() {
            slot.size_memory();
        }
        slot
    }
}

/// Its CPUs, less the cores that have gone offline, as long as most remain.
fn surviving_cpus(slot: &Slot, topology: &Topology) -> Option<Vec<Cpu>> {
    let (online, left_out) = (topology.cpus(), topology.left_out());
    let mut cpus = slot.isolated.clone();
    if !cpus.iter().all(|cpu| online.contains(cpu)) {
        cpus.retain(|cpu| online.contains(cpu) && !left_out.contains(cpu));
    }
    (cpus.len() * 2 > slot.isolated.len()).then_some(cpus)
}
