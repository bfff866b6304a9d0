//! The results of the statistics calls.
//!
//! Releases and forks differ in what they count, so only the member that names an
//! entry is required. A figure that SPDK leaves out is `None`, never 0.

use std::collections::BTreeMap;

use serde::Deserialize;

/// Ticks per second: the unit of the times in a result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct TickRate(u64);

impl TickRate {
    /// Converts `ticks`, if both they and the rate are known.
    pub fn seconds(self, ticks: Option<u64>) -> Option<f64> {
        ticks.filter(|_| self.0 > 0).map(|ticks| ticks as f64 / self.0 as f64)
    }
}

/// The result of `bdev_get_iostat`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct IoStats {
    /// The unit of the latencies.
    #[serde(default)]
    pub tick_rate: TickRate,
    /// In the order of their creation.
    pub bdevs: Vec<BdevIo>,
}

/// What a bdev has done since its creation, or since `bdev_reset_iostat`.
#[derive(Debug, Clone, Deserialize)]
pub struct BdevIo {
    /// Its name; for a volume, its UUID.
    pub name: String,
    /// Failed operations by status. A status that never occurred is left out.
    pub io_error: Option<BTreeMap<String, u64>>,
    num_read_ops: Option<u64>,
    num_write_ops: Option<u64>,
    num_unmap_ops: Option<u64>,
    num_copy_ops: Option<u64>,
    bytes_read: Option<u64>,
    bytes_written: Option<u64>,
    bytes_unmapped: Option<u64>,
    bytes_copied: Option<u64>,
    read_latency_ticks: Option<u64>,
    write_latency_ticks: Option<u64>,
    unmap_latency_ticks: Option<u64>,
    copy_latency_ticks: Option<u64>,
}

/// A bdev's successful operations of one kind.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Operations {
    /// `read`, `write`, `unmap` or `copy`.
    pub kind: &'static str,
    /// How many there were.
    pub count: Option<u64>,
    /// The bytes that they covered.
    pub bytes: Option<u64>,
    /// The sum of their latencies.
    pub ticks: Option<u64>,
}

impl BdevIo {
    /// Its figures, by the kind of operation.
    pub fn operations(&self) -> [Operations; 4] {
        [
            ("read", self.num_read_ops, self.bytes_read, self.read_latency_ticks),
            ("write", self.num_write_ops, self.bytes_written, self.write_latency_ticks),
            ("unmap", self.num_unmap_ops, self.bytes_unmapped, self.unmap_latency_ticks),
            ("copy", self.num_copy_ops, self.bytes_copied, self.copy_latency_ticks),
        ]
        .map(|(kind, count, bytes, ticks)| Operations { kind, count, bytes, ticks })
    }
}

/// The result of `framework_get_reactors`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Reactors {
    /// The unit of `busy` and `idle`.
    #[serde(default)]
    pub tick_rate: TickRate,
    /// One for each core.
    pub reactors: Vec<Reactor>,
}

/// The loop that polls on one core.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Reactor {
    /// The core, as DPDK numbers them.
    pub lcore: u32,
    /// Ticks in which it found work.
    pub busy: Option<u64>,
    /// Ticks in which it found none.
    pub idle: Option<u64>,
}

/// The result of `thread_get_stats`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Threads {
    /// The unit of `busy` and `idle`.
    #[serde(default)]
    pub tick_rate: TickRate,
    /// SPDK's lightweight threads, which the reactors run.
    pub threads: Vec<Thread>,
}

/// A lightweight thread.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Thread {
    /// Its name, which need not be unique.
    pub name: String,
    /// Its number, which is.
    pub id: u64,
    /// Ticks in which it found work.
    pub busy: Option<u64>,
    /// Ticks in which it found none.
    pub idle: Option<u64>,
}

/// An entry of `iobuf_get_stats`: one module's use of the two buffer pools.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct IobufUse {
    /// Such as `bdev`.
    pub module: String,
    /// Its requests for small buffers.
    #[serde(default)]
    pub small_pool: IobufRequests,
    /// Its requests for large ones.
    #[serde(default)]
    pub large_pool: IobufRequests,
}

/// Requests for a buffer, by how they ended.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[non_exhaustive]
pub struct IobufRequests {
    /// Served from the thread's own cache.
    pub cache: Option<u64>,
    /// Served from the shared pool.
    pub main: Option<u64>,
    /// Had to wait, since the pool was empty.
    pub retry: Option<u64>,
}

/// An entry of `bdev_lvol_get_lvstores`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Lvstore {
    /// Its name.
    pub name: String,
    /// Bytes per cluster.
    pub cluster_size: Option<u64>,
    /// The clusters that volumes can have.
    pub total_data_clusters: Option<u64>,
    /// Those that none has yet.
    pub free_clusters: Option<u64>,
}

/// An entry of `nvmf_get_subsystems`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Subsystem {
    /// Its NVMe qualified name.
    pub nqn: String,
    /// Where hosts can connect to it.
    pub listen_addresses: Option<Vec<ListenAddress>>,
    /// `None` for the discovery subsystem.
    pub namespaces: Option<Vec<Namespace>>,
}

/// An address that a subsystem listens on.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct ListenAddress {
    /// Such as an IP address.
    pub traddr: Option<String>,
    /// Such as a TCP port.
    pub trsvcid: Option<String>,
}

/// A bdev that a subsystem exports.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Namespace {
    /// Its number in the subsystem.
    pub nsid: u32,
    /// The bdev's name.
    pub bdev_name: Option<String>,
}

/// The result of `nvmf_get_stats`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct NvmfStats {
    /// One for each thread that serves queue pairs.
    pub poll_groups: Vec<PollGroup>,
}

/// The queue pairs that one thread serves.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct PollGroup {
    /// The thread's name.
    pub name: String,
    /// Admin queue pairs that have ever connected.
    pub admin_qpairs: Option<u64>,
    /// I/O queue pairs that have ever connected.
    pub io_qpairs: Option<u64>,
    /// Admin queue pairs now: one for each controller.
    pub current_admin_qpairs: Option<u64>,
    /// I/O queue pairs now.
    pub current_io_qpairs: Option<u64>,
    /// How often a command had to wait for a `bdev_io`.
    pub pending_bdev_io: Option<u64>,
    /// I/O commands that were completed.
    pub completed_nvme_io: Option<u64>,
}
