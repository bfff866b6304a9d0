//! Whether each NUMA node has the memory, and the size of pages, that its slots need.

use indicatif::HumanBytes;
use probes::Unreadable;
use probes::memory::{Hugepages, Memory, NodeMemory, PageSizes};

use super::finding::{Check, Finding, Level, SEE_THE_HOST};
use crate::base::folders::{HostSettings, shell_word};
use crate::host::prepare::hugepages::{Hindrance, HugepagePools, page_size_mismatch};
use crate::host::slots::{Config, hugepage_need};

pub(super) const HUGEPAGES: Check = Check("hugepages");
const MEMORY: Check = Check("memory");

const BOOT_WITH_2M: &str = "boot with default_hugepagesz=2M hugepagesz=2M";
const SHRINK: &str = "free some memory, or configure a smaller --max-lvol or --max-size";

/// What a reservation would refuse, and what SPDK would then lack.
pub(super) fn foresee(settings: &HostSettings, config: &Config) -> Vec<Finding> {
    let mut findings = Vec::from_iter(page_size(settings, Level::Failure));
    let (pools, mut promised) = (HugepagePools::new(settings), 0);
    for (node, need) in hugepage_need(config) {
        match pools.plan_reservation(node, need, promised) {
            Ok(reservation) => {
                promised += reservation.growth();
                let beside = beside_the_pool(settings, config, node, reservation.growth());
                findings.extend(beside.unwrap_or_else(unknown));
            }
            Err(hindrance) => findings.push(hindered(node, hindrance)),
        }
    }
    findings.extend(in_all(settings, config).unwrap_or_else(unknown));
    findings
}

pub(super) fn page_size(settings: &HostSettings, level: Level) -> Option<Finding> {
    let sizes = match PageSizes::read(&settings.host) {
        Ok(sizes) => sizes,
        Err(error) => return Some(HUGEPAGES.unknown(error, SEE_THE_HOST)),
    };
    // An SPDK that runs on the host can use any mount.
    let is_mounted = sizes.mounts.values().any(|size| *size == Hugepages::PAGE_SIZE);
    let level = if is_mounted { Level::Warning } else { level };
    let fix = format!(
        "{BOOT_WITH_2M}, or run `mkdir -p /dev/hugepages-2M && mount -t hugetlbfs -o pagesize=2M \
         none /dev/hugepages-2M` on the host at each boot"
    );
    Some(HUGEPAGES.at(level, page_size_mismatch(&sizes)?, fix))
}

fn hindered(node: u32, hindrance: Hindrance) -> Finding {
    let fix = match &hindrance {
        Hindrance::Unknown(_) => return HUGEPAGES.unknown(hindrance, SEE_THE_HOST),
        Hindrance::Shortfall(_) => {
            let summary = format!("the available memory cannot hold the pages: {hindrance}");
            return HUGEPAGES.failure(summary, SHRINK);
        }
        Hindrance::NoMemory(_) => format!(
            "give that node memory, with DIMMs or the firmware's NUMA setting, or leave {node} out of --sockets-to-use"
        ),
        Hindrance::NoPool(_) => {
            format!("{BOOT_WITH_2M}; if the node is gone, change --sockets-to-use")
        }
        Hindrance::CorruptNote(path) => format!("`rm {}`", shell_word(path.display())),
    };
    HUGEPAGES.failure(hindrance, fix)
}

/// Says so if the slots' ordinary memory does not fit on `node` once its pool has grown.
fn beside_the_pool(
    settings: &HostSettings,
    config: &Config,
    node: u32,
    growth: u64,
) -> Result<Option<Finding>, Unreadable> {
    let Some(memory) = NodeMemory::read(&settings.host, node)? else { return Ok(None) };
    let slots = config.slots.iter().filter(|slot| slot.socket == node);
    let needed = slots.map(|slot| slot.sys_memory).fold(0, u64::saturating_add);
    let left = memory.available.saturating_sub(growth.saturating_mul(Hugepages::PAGE_SIZE));
    let summary = format!(
        "the slots of NUMA node {node} need {} beside their hugepages, and it has {} left",
        HumanBytes(needed),
        HumanBytes(left)
    );
    Ok((left < needed).then(|| MEMORY.warning(summary, SHRINK)))
}

/// Pages of another size than 2 MiB are of no use to the slots, so they do not count.
fn in_all(settings: &HostSettings, config: &Config) -> Result<Option<Finding>, Unreadable> {
    let sizes = config.slots.iter().flat_map(|slot| [slot.hugepage_bytes(), slot.sys_memory]);
    let needed = sizes.fold(0, u64::saturating_add);
    let pools = Hugepages::all(&settings.host)?.into_iter();
    let pools = pools.map(|pool| pool.total.saturating_mul(Hugepages::PAGE_SIZE));
    let available = pools.fold(Memory::read(&settings.host)?.available, u64::saturating_add);
    let summary = format!(
        "the slots need {} of memory, and only {} is available",
        HumanBytes(needed),
        HumanBytes(available)
    );
    Ok((available < needed).then(|| MEMORY.warning(summary, SHRINK)))
}

fn unknown(error: Unreadable) -> Option<Finding> {
    Some(MEMORY.unknown(format!("cannot check the memory: {error}"), SEE_THE_HOST))
}
