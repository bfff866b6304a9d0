//! CPUs and NUMA nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use crate::sysfs::field;
use crate::{Host, Unreadable};

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";
const CGROUPS: &str = "/sys/fs/cgroup";
/// Far above what Linux supports, so that a damaged list cannot exhaust memory.
const HIGHEST_ID: u32 = 65_535;

/// The CPUs that are online. No list names one that is not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cpus {
    /// Their ids, in order.
    pub online: Vec<u32>,
    /// Each NUMA node's CPUs, in order. Without NUMA data, all are on node 0.
    pub nodes: BTreeMap<u32, Vec<u32>>,
    /// For each CPU, the threads of its core, itself included.
    pub siblings: BTreeMap<u32, Vec<u32>>,
}

impl Cpus {
    /// Reads the topology.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        let mut nodes = BTreeMap::new();
        for node in numa_nodes(host)? {
            let folder = format!("{NODES}/node{node}");
            let listed = list_at(host, &format!("{folder}/cpulist"))?;
            nodes.insert(node, listed.map_or_else(|| numbered(host, &folder, "cpu"), Ok)?);
        }
        let online = online(host, &nodes)?;
        let keep_online = |cpus: &mut Vec<u32>| cpus.retain(|it| online.binary_search(it).is_ok());
        nodes.values_mut().for_each(keep_online);
        if nodes.values().all(Vec::is_empty) {
            nodes.insert(0, online.clone());
        }
        let mut siblings = BTreeMap::new();
        for &cpu in &online {
            let path = format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list");
            siblings.insert(cpu, list_at(host, &path)?.unwrap_or_else(|| vec![cpu]));
        }
        siblings.values_mut().for_each(keep_online);
        Ok(Self { online, nodes, siblings })
    }

    /// Whether any core runs several threads.
    pub fn has_smt(&self) -> bool {
        self.siblings.values().any(|threads| threads.len() > 1)
    }
}

/// The CPUs that the kubelet's pods may run on, where the host shows them.
pub fn pod_cpuset(host: &Host) -> Result<Option<Vec<u32>>, Unreadable> {
    // The kubelet's two cgroup drivers, under cgroup v2 and then v1.
    for group in ["kubepods.slice", "kubepods"] {
        let v2 = format!("{CGROUPS}/{group}/cpuset.cpus.effective");
        let v1 = format!("{CGROUPS}/cpuset/{group}/cpuset.effective_cpus");
        for path in [v2, v1] {
            if let Some(cpus) = list_at(host, &path)?.filter(|cpus| !cpus.is_empty()) {
                return Ok(Some(cpus));
            }
        }
    }
    Ok(None)
}

/// The ids of the NUMA nodes, which are none on a kernel without NUMA.
pub fn numa_nodes(host: &Host) -> Result<Vec<u32>, Unreadable> {
    numbered(host, NODES, "node")
}

/// The advertised frequency in Hz, or else the nearest thing to it.
pub fn frequency(host: &Host) -> Result<Option<u64>, Unreadable> {
    let cpuinfo = host.read("/proc/cpuinfo")?.unwrap_or_default();
    let scaled =
        |text: &str, unit: f64| Some((text.trim().parse::<f64>().ok()? * unit).round() as u64);
    let in_name = field(&cpuinfo, "model name", ':')
        .and_then(|name| scaled(name.rsplit_once('@')?.1.strip_suffix("GHz")?, 1e9));
    let governed = ["base_frequency", "cpuinfo_max_freq"]
        .iter()
        .find_map(|name| scaled(&host.read(format!("{CPUS}/cpu0/cpufreq/{name}")).ok()??, 1e3));
    Ok(in_name.or(governed).or_else(|| scaled(field(&cpuinfo, "cpu MHz", ':')?, 1e6)))
}

/// The ids in a kernel list such as `0-3,8`, in order.
pub fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut ids = BTreeSet::new();
    for range in text.split(',').map(str::trim).filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        ids.extend((first <= last && last <= HIGHEST_ID).then_some(first..=last)?);
    }
    Some(ids.into_iter().collect())
}

/// A copy of sysfs may lack the list, and still show the CPUs elsewhere.
fn online(host: &Host, nodes: &BTreeMap<u32, Vec<u32>>) -> Result<Vec<u32>, Unreadable> {
    let path = format!("{CPUS}/online");
    if let Some(online) = list_at(host, &path)? {
        return Ok(online);
    }
    let mut known: BTreeSet<_> = nodes.values().flatten().copied().collect();
    known.extend(numbered(host, CPUS, "cpu")?);
    let cpuinfo = host.read("/proc/cpuinfo")?.unwrap_or_default();
    known.extend(cpuinfo.lines().filter_map(|it| field(it, "processor", ':')?.parse::<u32>().ok()));
    let mut online = Vec::new();
    for cpu in known {
        if host.value::<u32>(format!("{CPUS}/cpu{cpu}/online"))? != Some(0) {
            online.push(cpu);
        }
    }
    if online.is_empty() {
        return Err(Unreadable { path: path.into(), source: ErrorKind::NotFound.into() });
    }
    Ok(online)
}

pub(crate) fn list_at(host: &Host, path: &str) -> Result<Option<Vec<u32>>, Unreadable> {
    let malformed =
        |text| Unreadable::malformed(path, format!("{text:?} is no list of CPUs or nodes"));
    host.read(path)?.map(|text| parse_list(&text).ok_or_else(|| malformed(text))).transpose()
}

fn numbered(host: &Host, folder: &str, prefix: &str) -> Result<Vec<u32>, Unreadable> {
    let names = host.names(folder)?;
    let ids = names.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok());
    Ok(ids.collect::<BTreeSet<_>>().into_iter().collect())
}
