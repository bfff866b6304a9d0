//! Memory and hugepages.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use procfs::process::MountInfo;
use procfs::{FromRead, MountEntry};
use serde::Serialize;

use crate::sysfs::field;
use crate::{Host, Unreadable, cpu, processes};

const MEMINFO: &str = "/proc/meminfo";
const NODES: &str = "/sys/devices/system/node";

/// The host's memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Memory {
    /// All that the kernel manages.
    pub total: u64,
    /// What programs could get without swapping.
    pub available: u64,
    /// What is set aside as hugepages of any size.
    pub huge_total: u64,
    /// What is free in hugepages of the default size.
    pub huge_free: u64,
}

impl Memory {
    /// Reads `/proc/meminfo`.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        let absent = || Unreadable { path: MEMINFO.into(), source: ErrorKind::NotFound.into() };
        let text = host.read(MEMINFO)?.ok_or_else(absent)?;
        let number = |key| field(&text, key, ':')?.split(' ').next()?.parse::<u64>().ok();
        let bytes = |key| kibibytes(&text, key);
        let pages = |key| number(key)?.checked_mul(bytes("Hugepagesize")?);
        let total =
            bytes("MemTotal").ok_or_else(|| Unreadable::malformed(MEMINFO, "no MemTotal"))?;
        let available = bytes("MemAvailable").or(bytes("MemFree"));
        Ok(Self {
            total,
            available: available.ok_or_else(|| Unreadable::malformed(MEMINFO, "no MemFree"))?,
            huge_total: bytes("Hugetlb").or(pages("HugePages_Total")).unwrap_or(0),
            huge_free: pages("HugePages_Free").unwrap_or(0),
        })
    }
}

/// One NUMA node's memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeMemory {
    /// All that the node has. One with only CPUs or devices has none.
    pub total: u64,
    /// What is free, or is a cache that the kernel can drop. Hugepages of any size are not.
    pub available: u64,
}

impl NodeMemory {
    /// The memory of `node`. A kernel without NUMA does not tell, and a copy of sysfs may not.
    pub fn read(host: &Host, node: u32) -> Result<Option<Self>, Unreadable> {
        let path = format!("{NODES}/node{node}/meminfo");
        let Some(text) = host.read(&path)? else {
            let with_memory = cpu::list_at(host, &format!("{NODES}/has_memory"))?;
            let has_none = with_memory.is_some_and(|nodes| !nodes.contains(&node))
                && cpu::numa_nodes(host)?.contains(&node);
            return Ok(has_none.then_some(Self { total: 0, available: 0 }));
        };
        let bytes = |key: &str| kibibytes(&text, &format!("Node {node} {key}"));
        let needed =
            |key| bytes(key).ok_or_else(|| Unreadable::malformed(&path, format!("no {key}")));
        let total = needed("MemTotal")?;
        let free = if total == 0 { 0 } else { needed("MemFree")? };
        let caches =
            ["Active(file)", "Inactive(file)", "SReclaimable"].into_iter().filter_map(bytes);
        Ok(Some(Self { total, available: caches.fold(free, u64::saturating_add) }))
    }
}

/// The sizes of hugepages that programs get, in bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageSizes {
    /// The kernel's default, unless it has no hugepages.
    pub default: Option<u64>,
    /// That of each hugetlbfs, by its mount point.
    pub mounts: BTreeMap<String, u64>,
}

impl PageSizes {
    /// Reads `/proc/meminfo` and the host's mount table.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        let default = host.read(MEMINFO)?.and_then(|text| kibibytes(&text, "Hugepagesize"));
        let mut mounts = BTreeMap::new();
        let table = mount_table(host)?;
        for (point, stated) in table.lines().filter_map(hugetlbfs) {
            let size = stated.as_deref().map_or(default, page_size).ok_or_else(|| {
                Unreadable::malformed(
                    &point,
                    format!("no page size in {:?}", stated.unwrap_or_default()),
                )
            })?;
            mounts.insert(point, size);
        }
        Ok(Self { default, mounts })
    }
}

/// A support bundle may have only the reader's own table.
fn mount_table(host: &Host) -> Result<String, Unreadable> {
    processes::require_hosts_namespace(host)?;
    let tables = ["/proc/1/mountinfo", "/proc/self/mountinfo", "/proc/mounts"];
    let usable = &tables[..if host.is_live() { 1 } else { tables.len() }];
    let table = usable.iter().find_map(|path| host.read(path).transpose());
    table.unwrap_or(Err(Unreadable { path: tables[0].into(), source: ErrorKind::NotFound.into() }))
}

/// The mount point and its `pagesize`, if a line of either kind of table is of a hugetlbfs.
fn hugetlbfs(line: &str) -> Option<(String, Option<String>)> {
    let (kind, point, mut options) = match MountInfo::from_line(line) {
        Ok(it) => (it.fs_type, it.mount_point.display().to_string(), it.super_options),
        Err(_) => {
            let it = Vec::<MountEntry>::from_read(line.as_bytes()).ok()?.pop()?;
            (it.fs_vfstype, it.fs_file, it.fs_mntops)
        }
    };
    (kind == "hugetlbfs").then(|| (point, options.remove("pagesize").flatten()))
}

/// Such as `2M` or `1024M`.
fn page_size(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(text).ok()
}

/// The bytes in a line such as `MemFree: 1024 kB`.
///
/// procfs's `Meminfo` fails without any of some twenty fields, which a folder host may lack.
fn kibibytes(text: &str, key: &str) -> Option<u64> {
    field(text, key, ':')?.split(' ').next()?.parse::<u64>().ok()?.checked_mul(1024)
}

/// One NUMA node's pool of 2 MiB pages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Hugepages {
    /// The NUMA node.
    pub node: u32,
    /// The pages in the pool.
    pub total: u64,
    /// Those that no program has.
    pub free: u64,
    /// The file that sets `total`.
    #[serde(skip)]
    pub knob: PathBuf,
}

impl Hugepages {
    /// The size of a page, in bytes.
    pub const PAGE_SIZE: u64 = 2 << 20;

    /// The pool of `node`, if there is one. Without NUMA, the host's pool is node 0's.
    pub fn of_node(host: &Host, node: u32) -> Result<Option<Self>, Unreadable> {
        let parent = if node == 0 && cpu::numa_nodes(host)?.is_empty() {
            "/sys/kernel/mm".into()
        } else {
            format!("{NODES}/node{node}")
        };
        let folder = PathBuf::from(parent).join("hugepages/hugepages-2048kB");
        let knob = folder.join("nr_hugepages");
        let Some(total) = host.value(&knob)? else { return Ok(None) };
        let free = host.value(folder.join("free_hugepages"))?.unwrap_or(total);
        Ok(Some(Self { node, total, free, knob }))
    }

    /// Every node's pool.
    pub fn all(host: &Host) -> Result<Vec<Self>, Unreadable> {
        let nodes = Some(cpu::numa_nodes(host)?).filter(|nodes| !nodes.is_empty());
        let nodes = nodes.unwrap_or_else(|| vec![0]);
        nodes.into_iter().filter_map(|node| Self::of_node(host, node).transpose()).collect()
    }
}
