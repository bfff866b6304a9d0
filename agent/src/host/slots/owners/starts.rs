//! A start names its cluster, so it is by starts that slots get their owners.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};

use super::{Holding, Kills, KnownDrive, Owners};
use crate::host::drives::{Caller, Change, Reach, permit};
use crate::host::slots::config::{Config, Slot};
use crate::host::slots::cpus::{Cpu, parse_l_cores};
use crate::host::slots::persist::SlotEdit;
use crate::host::slots::store::Stored;

/// What a start takes of this worker.
#[derive(Debug, Clone, Default)]
pub struct Taking {
    pub start_id: String,
    pub cluster: String,
    pub tenant: Option<String>,
    pub rpc_port: u16,
    /// Those that it names, which in lblk mode are none.
    pub drives: Vec<KnownDrive>,
    pub cores: Vec<(usize, Cpu)>,
    pub spdk_bytes: u64,
}

impl Taking {
    fn is_by(&self, holding: &Holding) -> bool {
        (&holding.cluster, holding.rpc_port) == (&self.cluster, self.rpc_port)
    }

    fn has_cores(&self, l_cores: &str) -> bool {
        parse_l_cores(l_cores).is_ok_and(|cores| cores == self.cores)
    }

    fn overlaps(&self, slot: &Slot) -> bool {
        self.cores.iter().any(|(_, cpu)| slot.isolated.contains(cpu))
    }

    /// Whether `edit` has this start's CPUs and memory, and so comes from the same control plane.
    fn bears_out(&self, edit: &SlotEdit) -> bool {
        edit.l_cores.as_ref().is_none_or(|l_cores| self.has_cores(l_cores))
            && edit.huge_page_memory.is_none_or(|bytes| bytes == self.spdk_bytes)
    }
}

impl Owners {
    /// Refuses a start that would take another's slot, drive, CPU or port.
    pub fn admit(&self, taking: &Taking, reach: &Reach) -> anyhow::Result<()> {
        let caller = Caller { reach, cluster: Some(&taking.cluster) };
        for drive in &taking.drives {
            let permitted = self.permit(drive, caller, Change::Start);
            permitted.with_context(|| format!("cannot take drive {}", drive.id))?;
        }
        for slot in self.unnamed_slots_at_risk(taking, reach) {
            let permitted =
                self.titles_of_slot(slot).try_for_each(|it| permit(it, caller, Change::Start));
            permitted.with_context(|| format!("cannot take slot {slot}"))?;
        }
        for holding in self.holdings.iter().filter(|it| it.rpc_port == taking.rpc_port) {
            permit(holding.title(), caller, Change::Start).with_context(|| {
                format!(
                    "port {} is another storage node's, so choose another base port",
                    taking.rpc_port
                )
            })?;
        }
        let theirs = self.cpus_beyond(reach);
        match taking.cores.iter().find(|(_, cpu)| theirs.contains(cpu)) {
            Some((_, cpu)) => bail!("l_cores: CPU {cpu} is another tenant's"),
            None => self.require_one_slot(taking),
        }
    }

    /// A node restarts with the addresses that it has ever had, where another slot's drive may be
    /// by now. The control plane would offer to erase that one.
    fn require_one_slot(&self, taking: &Taking) -> anyhow::Result<()> {
        let listed = Vec::from_iter(self.stored.iter().flat_map(Stored::listed_drives));
        // Not one that only sits where a slot's drive was: that is an added drive.
        let named = Vec::from_iter(taking.drives.iter().filter_map(|drive| {
            let is_listed = listed.iter().any(|(_, it)| it.may_be(drive));
            is_listed.then(|| (drive, self.slots_of(drive)))
        }));
        // A node that we meet for the first time may be older than the config's way of dealing drives.
        let Some(own) = self.holdings.iter().find(|it| taking.is_by(it)) else { return Ok(()) };
        let is_own = |slot: &usize| self.is_of_slot(own, *slot);
        let Some((drive, slots)) = named.iter().find(|(_, slots)| !slots.iter().any(is_own)) else {
            return Ok(());
        };
        let is_one_slot = slots.iter().any(|it| named.iter().all(|(_, slots)| slots.contains(it)));
        // If all its drives have changed places, only its CPUs tell a restart from a new add.
        let cpus = || taking.cores.iter().map(|(_, cpu)| cpu);
        let ousts_neighbour = own.cpus.iter().eq(cpus())
            && listed.iter().any(|(slot, _)| is_own(slot))
            && slots.iter().all(|slot| self.of_slot(*slot).is_some());
        ensure!(
            is_one_slot && !ousts_neighbour,
            "the storage node would have drives of two slots, since {drive} is slot {}'s: if \
             drives have changed places, put them back, and see `spdk-agent slots`",
            slots[0]
        );
        Ok(())
    }

    /// Applies to `config` the pending edits that `taking` bears out. Returns whether there were any.
    pub fn apply_pending(&self, taking: &Taking, config: &mut Config) -> bool {
        let mut is_edited = false;
        for slot in self.slots_taken(taking) {
            let edits = self.of_slot(slot).into_iter().flat_map(|it| &it.pending_edits);
            for edit in edits.filter(|edit| taking.bears_out(edit)) {
                is_edited |= edit.apply_to(slot, config).is_ok();
            }
        }
        is_edited
    }

    /// Makes its cluster the owner of what `taking` takes. Without a slot there is nothing to own.
    pub fn take(&mut self, taking: &Taking) {
        let Some(stored) = &self.stored else { return };
        self.known_starts.insert(taking.start_id.clone());
        let slots = self.slots_taken(taking);
        if slots.is_empty() {
            return;
        }
        let mut drives = Vec::from_iter(slots.iter().flat_map(|slot| stored.drives_of(*slot)));
        let added = taking.drives.iter().filter(|drive| self.slots_of(drive).is_empty());
        drives.extend(added.cloned());

        let is_taken = |drive: &KnownDrive| match &self.slots_of(drive)[..] {
            [] => drives.iter().any(|it| it.may_be(drive)),
            own => own.iter().any(|slot| slots.contains(slot)),
        };
        let earlier = self.holdings.iter().filter(|it| it.drives.iter().any(is_taken));
        let by_stranger = earlier.filter_map(|it| it.kills.by_stranger).max();
        let (mut holdings, mut kept) = (Vec::new(), Vec::new());
        for holding in &self.holdings {
            let rest = Vec::from_iter(holding.drives.iter().filter(|it| !is_taken(it)).cloned());
            let is_earlier_self = rest.len() < holding.drives.len() && taking.is_by(holding);
            if is_earlier_self {
                kept.extend(rest);
            } else if !rest.is_empty() {
                holdings.push(Holding { drives: rest, ..holding.clone() });
            }
        }
        drives.extend(kept);
        holdings.push(Holding {
            cluster: taking.cluster.clone(),
            tenant: taking.tenant.clone(),
            rpc_port: taking.rpc_port,
            drives,
            cpus: taking.cores.iter().map(|(_, cpu)| *cpu).collect(),
            first_start: None,
            kills: Kills { by_owner: None, by_stranger },
            pending_edits: Vec::new(),
        });
        holdings.sort_by_key(|holding| holding.rpc_port);
        self.holdings = holdings;
    }

    /// Those of its drives. In lblk mode, the one with its very CPUs, or else all that share one.
    fn slots_taken(&self, taking: &Taking) -> BTreeSet<usize> {
        if !taking.drives.is_empty() {
            return taking.drives.iter().flat_map(|drive| self.slots_of(drive)).collect();
        }
        let exact = self.lblk_slots(|number, slot| {
            taking.has_cores(&slot.l_cores) || self.awaits_cores_of(number, taking)
        });
        if exact.is_empty() { self.lblk_slots(|_, slot| taking.overlaps(slot)) } else { exact }
    }

    /// The lblk slots that a start may be for. If its CPUs point to none, that is any in reach.
    fn unnamed_slots_at_risk(&self, taking: &Taking, reach: &Reach) -> BTreeSet<usize> {
        if !taking.drives.is_empty() {
            return BTreeSet::new();
        }
        let likely = self.lblk_slots(|number, slot| {
            taking.overlaps(slot) || self.awaits_cores_of(number, taking)
        });
        match likely.is_empty() {
            true => self.lblk_slots(|_, slot| reach.includes(slot.tenant.as_deref())),
            false => likely,
        }
    }

    fn awaits_cores_of(&self, slot: usize, taking: &Taking) -> bool {
        let edits = self.of_slot(slot).into_iter().flat_map(|it| &it.pending_edits);
        edits.flat_map(|edit| &edit.l_cores).any(|l_cores| taking.has_cores(l_cores))
    }

    fn lblk_slots(&self, is_wanted: impl Fn(usize, &Slot) -> bool) -> BTreeSet<usize> {
        let slots = self.stored.iter().flat_map(|it| it.config.slots.iter().enumerate());
        let wanted = slots.filter(|(at, slot)| slot.ssd_pcis.is_empty() && is_wanted(*at, slot));
        wanted.map(|(number, _)| number).collect()
    }
}
