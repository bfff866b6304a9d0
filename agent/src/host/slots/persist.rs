//! The control plane's edits of one slot.

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::{Config, Roles, Slot, Socket};
use super::cpus::Cpu;
use super::store::Store;
use super::validate::check_shape;

/// The most subsystems that a slot can serve.
pub const MAX_LVOL: u64 = 75;

/// The body of `persist_node_config`. The first three fields select the slot.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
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
pub fn persist_node_config(store: &Store, edit: SlotEdit) -> anyhow::Result<()> {
    store.update(|config| edit.apply(config))
}

impl SlotEdit {
    fn apply(self, config: &mut Config) -> anyhow::Result<()> {
        fn set<T>(field: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *field = value;
            }
        }

        ensure!(self.max_lvol <= Some(MAX_LVOL), "max_lvol must be from 0 to {MAX_LVOL}");
        let slot = config.slots.iter_mut().find(|slot| self.selects(slot)).with_context(|| {
            let socket = self.numa_node.map_or("any socket".into(), |id| format!("socket {id}"));
            format!("no slot matches {socket} and the drives {:?}", Vec::from_iter(self.drives()))
        })?;
        set(&mut slot.max_lvol, self.max_lvol);
        set(&mut slot.huge_page_memory, self.huge_page_memory);
        set(&mut slot.small_pool_count, self.small_pool_count);
        set(&mut slot.large_pool_count, self.large_pool_count);
        set(&mut slot.number_of_distribs, self.number_of_distribs);
        set(&mut slot.cpu_mask, self.cpu_mask);
        set(&mut slot.isolated, self.isolated);
        set(&mut slot.l_cores, self.l_cores);
        set(&mut slot.distribution, self.distribution);
        set(&mut slot.core_to_index, self.core_to_index.map(Some));
        check_shape(config).context("the edit would make the config invalid")?;
        config.sum_up_cpus();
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
