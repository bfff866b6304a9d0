//! Memory and hugepages.

use std::io::ErrorKind;
use std::path::PathBuf;

use serde::Serialize;

use crate::sysfs::field;
use crate::{Host, Unreadable, cpu};

const MEMINFO: &str = "/proc/meminfo";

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
        let bytes = |key| number(key)?.checked_mul(1024);
        let pages = |key| number(key)?.checked_mul(bytes("Hugepagesize")?);
        let total =
            bytes("MemTotal").ok_or_else(|| Unreadable::malformed(MEMINFO, "no MemTotal"))?;
        Ok(Self {
            total,
            available: bytes("MemAvailable").or(bytes("MemFree")).unwrap_or(total),
            huge_total: bytes("Hugetlb").or(pages("HugePages_Total")).unwrap_or(0),
            huge_free: pages("HugePages_Free").unwrap_or(0),
        })
    }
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
            format!("/sys/devices/system/node/node{node}")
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
