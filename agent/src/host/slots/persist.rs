//! The control plane's edits of one slot.

use anyhow::{Context, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::config::{Config, Roles, Slot, Socket};
use super::cpus::Cpu;
use super::owners::{Holding, OwnerFile, Owners};
use super::store::Store;
use super::validate::check_shape;
use crate::host::drives::Reach;

/// The most subsystems that a slot can serve.
pub const MAX_LVOL: u64 = 75;
/// An add sends two edits of a slot, and a restart one.
const MAX_PENDING: usize = 6;

/// The body of `persist_node_config`. The first three fields select the slot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlotEdit {
    pub numa_node: Option<Socket>,
    pub ssd_list: Option<Vec<String>>,
    pub lblk_serials: Option<Vec<String>>,
    #[schemars(range(max = MAX_LVOL))]
    pub max_lvol: Option<u64>,
    pub huge_page_memory: Option<u64>,
    pub small_pool_count: Option<u64>,
    pub large_pool_count: Option<u64>,
    pub number_of_distribs: Option<u64>,
    pub cpu_mask: Option<String>,
    pub isolated: Option<Vec<Cpu>>,
    pub l_cores: Option<String>,
    pub distribution: Option<Roles>,
    #[schemars(with = "Option<std::collections::BTreeMap<String, usize>>")]
    pub core_to_index: Option<Map<String, Value>>,
}

/// Stores `edit`. It refuses if the files were edited by hand, since that would bless the edit.
///
/// The call names no cluster. So a control plane's edit of an owned slot waits for a start of the
/// owner that fits it.
pub fn persist_node_config(
    store: &Store,
    owners: &OwnerFile,
    reach: &Reach,
    edit: SlotEdit,
) -> anyhow::Result<()> {
    ensure!(edit.max_lvol <= Some(MAX_LVOL), "max_lvol must be from 0 to {MAX_LVOL}");
    owners.update(|owners| {
        let locked = store.lock()?;
        let mut stored = locked.snapshot.stored()?;
        owners.stored = Some(stored.clone());
        let (number, before) = (edit.select(&stored.config, reach)?, stored.config.clone());
        edit.apply_to(number, &mut stored.config)?;
        let owner = owners.holdings.iter().position(|it| owners.is_of_slot(it, number));
        check_gained_cpus(&before, &stored.config.slots[number], number, reach, owners)?;
        match owner {
            Some(_) if stored.config == before => Ok(()),
            Some(owner) if edit.may_be_of_a_control_plane() => {
                edit.defer(number, &mut owners.holdings[owner]);
                Ok(())
            }
            _ => locked.write(&stored),
        }
    })
}

/// Slots are resized one call at a time, and so may overlap, but never across tenants or owners.
fn check_gained_cpus(
    before: &Config,
    edited: &Slot,
    number: usize,
    reach: &Reach,
    owners: &Owners,
) -> anyhow::Result<()> {
    let gained = || edited.isolated.iter().filter(|it| !before.slots[number].isolated.contains(it));
    let theirs = owners.cpus_beyond(reach);
    if let Some(cpu) = gained().find(|cpu| theirs.contains(cpu)) {
        bail!("CPU {cpu} is another tenant's");
    }
    let Some(owner) = owners.of_slot(number) else { return Ok(()) };
    for (other, slot) in before.slots.iter().enumerate() {
        if let Some(cpu) = gained().find(|cpu| slot.isolated.contains(cpu))
            && let Some(Holding { cluster, .. }) = owners.of_slot(other)
            && *cluster != owner.cluster
        {
            bail!("CPU {cpu} is in slot {other}, which belongs to cluster {cluster}");
        }
    }
    Ok(())
}

impl SlotEdit {
    fn select(&self, config: &Config, reach: &Reach) -> anyhow::Result<usize> {
        let is_it = |slot: &Slot| reach.includes(slot.tenant.as_deref()) && self.selects(slot);
        config.slots.iter().position(is_it).with_context(|| {
            let socket = self.numa_node.map_or("any socket".into(), |id| format!("socket {id}"));
            format!("no slot matches {socket} and the drives {:?}", Vec::from_iter(self.drives()))
        })
    }

    /// Each of theirs has the CPUs or the memory of the start that follows it.
    fn may_be_of_a_control_plane(&self) -> bool {
        self.l_cores.is_some() || self.huge_page_memory.is_some()
    }

    fn defer(self, number: usize, owner: &mut Holding) {
        let Holding { cluster, pending_edits: edits, .. } = owner;
        tracing::info!(slot = number, cluster, "the edit waits for a start of the slot's owner");
        edits.retain(|earlier| *earlier != self);
        edits.push(self);
        edits.drain(..edits.len().saturating_sub(MAX_PENDING));
    }

    /// Edits the slot `number`. After a failure `config` is as it was.
    pub(super) fn apply_to(&self, number: usize, config: &mut Config) -> anyhow::Result<()> {
        fn set<T>(field: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *field = value;
            }
        }

        let (edit, mut edited) = (self.clone(), config.clone());
        let slot = edited.slots.get_mut(number).context("the slot is gone")?;
        set(&mut slot.max_lvol, edit.max_lvol);
        set(&mut slot.huge_page_memory, edit.huge_page_memory);
        set(&mut slot.small_pool_count, edit.small_pool_count);
        set(&mut slot.large_pool_count, edit.large_pool_count);
        set(&mut slot.number_of_distribs, edit.number_of_distribs);
        set(&mut slot.cpu_mask, edit.cpu_mask);
        set(&mut slot.isolated, edit.isolated);
        set(&mut slot.l_cores, edit.l_cores);
        set(&mut slot.distribution, edit.distribution);
        set(&mut slot.core_to_index, edit.core_to_index.map(Some));
        check_shape(&edited).context("the edit would make the config invalid")?;
        edited.sum_up_cpus();
        *config = edited;
        Ok(())
    }

    fn drives(&self) -> impl Iterator<Item = &String> {
        self.ssd_list.iter().chain(&self.lblk_serials).flatten()
    }

    fn selects(&self, slot: &Slot) -> bool {
        let shares_a_drive = self.drives().any(|drive| slot.drives().any(|own| own == drive));
        self.numa_node.is_none_or(|socket| socket == slot.socket)
            && (shares_a_drive || self.drives().next().is_none())
    }
}
