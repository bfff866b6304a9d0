//! A folder of plain files that stands in for a host, laid out as Linux does it.

mod drives;
mod vdo;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub use drives::{FakeDisk, FakeNvme};
pub use vdo::FakeStack;

/// A host for `--host-root`. Paths are as the host knows them, such as `/proc/swaps`.
#[derive(Debug, Clone)]
pub struct FakeHost {
    root: PathBuf,
}

impl FakeHost {
    /// A host at `root` with 64 GiB, a name, nothing mounted but `/`, and no CPUs or drives yet.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let host = Self { root: root.into() };
        host.write("/proc/1/mountinfo", "1 0 0:1 / / rw - rootfs rootfs rw")
            .write("/proc/swaps", "Filename\tType\tSize\tUsed\tPriority")
            .write("/proc/sys/kernel/hostname", "worker-1")
            .memory(64 << 30);
        for driver in ["nvme", "vfio-pci"] {
            host.pci_driver(driver);
        }
        host
    }

    /// The value for `--host-root`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where the host's `path` is.
    pub fn path(&self, path: impl AsRef<str>) -> PathBuf {
        self.root.join(path.as_ref().trim_start_matches('/'))
    }

    /// Writes a file of one line or more.
    pub fn write(&self, path: impl AsRef<str>, text: impl Display) -> &Self {
        fs::write(self.with_parent(path), format!("{text}\n")).expect("write a host's file");
        self
    }

    /// Adds a line to a file.
    pub fn append(&self, path: &str, line: impl Display) -> &Self {
        self.write(path, format!("{}\n{line}", self.read(path)))
    }

    /// A file's text, without the whitespace around it.
    pub fn read(&self, path: impl AsRef<str>) -> String {
        fs::read_to_string(self.path(path)).expect("read a host's file").trim().to_owned()
    }

    /// Makes a folder.
    pub fn folder(&self, path: impl AsRef<str>) -> &Self {
        fs::create_dir_all(self.path(path)).expect("make a host's folder");
        self
    }

    /// Makes or replaces a link.
    pub fn link(&self, path: impl AsRef<str>, target: impl AsRef<str>) -> &Self {
        let link = self.remove(&path).with_parent(&path);
        symlink(self.path(target), link).expect("make a host's link");
        self
    }

    /// Removes a file, link or folder, if it is there.
    pub fn remove(&self, path: impl AsRef<str>) -> &Self {
        let path = self.path(path);
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).expect("remove a path");
        }
        self
    }

    /// Every file's time of change and every link's target, to show that nothing was written.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, String> {
        let (mut seen, mut folders) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).expect("list a host's folder").flatten() {
                let (path, kind) = (entry.path(), entry.metadata().expect("look at a file"));
                let state = format!("{:?} {} {:?}", kind.modified(), kind.len(), path.read_link());
                folders.extend(kind.is_dir().then(|| path.clone()));
                seen.insert(path, state);
            }
        }
        seen
    }

    /// Sets the memory, in bytes.
    pub fn memory(&self, bytes: u64) -> &Self {
        let kib = bytes >> 10;
        let pages = "HugePages_Total: 0\nHugePages_Free: 0\nHugepagesize: 2048 kB\nHugetlb: 0 kB";
        self.write("/proc/meminfo", format!("MemTotal: {kib} kB\nMemAvailable: {kib} kB\n{pages}"))
    }

    /// Sets a NUMA node's own memory, in bytes.
    pub fn node_memory(&self, node: u32, total: u64, free: u64) -> &Self {
        let line = |key, bytes: u64| format!("Node {node} {key}: {:>12} kB", bytes >> 10);
        let text = [line("MemTotal", total), line("MemFree", free)].join("\n");
        self.write(format!("/sys/devices/system/node/node{node}/meminfo"), text)
    }

    /// Mounts a hugetlbfs whose pages have a size such as `2M`.
    pub fn hugetlbfs(&self, point: &str, size: &str) -> &Self {
        let line =
            format!("40 1 0:40 / {point} rw shared:9 - hugetlbfs hugetlbfs rw,pagesize={size}");
        self.append("/proc/1/mountinfo", line)
    }

    /// Takes some of its `count` CPUs offline.
    pub fn offline(&self, count: u32, offline: &[u32]) -> &Self {
        let online = (0..count).filter(|cpu| !offline.contains(cpu)).map(|cpu| cpu.to_string());
        self.write("/sys/devices/system/cpu/online", Vec::from_iter(online).join(","))
    }

    /// Adds NUMA nodes with `cores` each and empty hugepage pools. As on Intel
    /// machines, every core's first thread is numbered before any second one.
    pub fn cpus(&self, nodes: u32, cores: u32, threads: u32) -> &Self {
        let system = "/sys/devices/system";
        let threads_of = |core| (0..threads).map(move |thread| core + thread * nodes * cores);
        let list = |cpus: Vec<u32>| cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        for node in 0..nodes {
            let own_cores = node * cores..(node + 1) * cores;
            let cpus = own_cores.clone().flat_map(threads_of).collect();
            self.write(format!("{system}/node/node{node}/cpulist"), list(cpus));
            self.hugepages(node, 0, 0);
            for core in own_cores {
                for cpu in threads_of(core) {
                    let path = format!("{system}/cpu/cpu{cpu}/topology/thread_siblings_list");
                    self.write(path, list(threads_of(core).collect()));
                }
            }
        }
        self.write(format!("{system}/cpu/online"), format!("0-{}", nodes * cores * threads - 1))
    }

    /// Sets a NUMA node's pool of 2 MiB pages.
    pub fn hugepages(&self, node: u32, total: u64, free: u64) -> &Self {
        self.write(Self::hugepage_knob(node), total)
            .write(Self::hugepage_knob(node).replace("nr_", "free_"), free)
    }

    /// The file that sets the size of a NUMA node's pool.
    pub fn hugepage_knob(node: u32) -> String {
        format!("/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages")
    }

    /// Adds an Ethernet interface that is up.
    pub fn interface(&self, name: &str, numa_node: i32) -> &Self {
        self.write(format!("/sys/class/net/{name}/type"), 1)
            .write(format!("/sys/class/net/{name}/operstate"), "up")
            .write(format!("/sys/class/net/{name}/carrier"), 1)
            .write(format!("/sys/class/net/{name}/device/numa_node"), numa_node)
    }

    /// Adds a process that has `node` open.
    pub fn process(&self, pid: u32, command: &str, node: &str) -> &Self {
        self.write(format!("/proc/{pid}/comm"), command).link(format!("/proc/{pid}/fd/9"), node)
    }

    fn with_parent(&self, path: impl AsRef<str>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().expect("a path has a parent")).expect("make a folder");
        path
    }
}
