//! The metrics that are made of SPDK's statistics.

#[derive(Debug, PartialEq, Eq)]
pub struct Metric {
    /// A counter's name gets `_total` added.
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
}

macro_rules! catalog {
    ($($constant:ident: $kind:ident $name:literal $help:literal,)+) => {
        $(pub const $constant: &Metric = &Metric { name: $name, kind: Kind::$kind, help: $help };)+
        pub const ALL: &[&Metric] = &[$($constant),+];
    };
}

catalog! {
    BDEV_OPERATIONS: Counter "spdk_bdev_operations" "A bdev's successful operations.",
    BDEV_BYTES: Counter "spdk_bdev_bytes" "The bytes that a bdev's operations covered.",
    BDEV_LATENCY: Counter "spdk_bdev_latency_seconds" "The sum of a bdev's operations' latencies.",
    BDEV_ERRORS: Counter "spdk_bdev_errors" "A bdev's failed operations.",
    VOLUME_INFO: Gauge "spdk_volume_info" "The volume that a bdev is, and the NQN that exports it.",

    REACTOR_BUSY: Counter "spdk_reactor_busy_seconds" "Time in which a reactor found work.",
    REACTOR_IDLE: Counter "spdk_reactor_idle_seconds" "Time in which a reactor polled in vain.",
    THREAD_BUSY: Counter "spdk_thread_busy_seconds" "Time in which a thread found work.",
    THREAD_IDLE: Counter "spdk_thread_idle_seconds" "Time in which a thread polled in vain.",

    IOBUF_REQUESTS: Counter "spdk_iobuf_requests" "Requests for a buffer, by how they ended.",

    LVSTORE_SIZE: Gauge "spdk_lvstore_size_bytes" "The space that an lvol store has for volumes.",
    LVSTORE_FREE: Gauge "spdk_lvstore_free_bytes" "The space in an lvol store that no volume has.",

    SUBSYSTEM_LISTENERS: Gauge "spdk_nvmf_subsystem_listeners" "A subsystem's addresses.",
    SUBSYSTEM_NAMESPACES: Gauge "spdk_nvmf_subsystem_namespaces" "A subsystem's namespaces.",
    NAMESPACE_INFO: Gauge "spdk_nvmf_namespace_info" "The bdev behind a namespace.",
    QPAIRS: Gauge "spdk_nvmf_qpairs" "A poll group's queue pairs.",
    QPAIRS_CONNECTED: Counter "spdk_nvmf_qpairs_connected" "Queue pairs that have connected.",
    NVMF_COMMANDS: Counter "spdk_nvmf_io_commands" "I/O commands that a poll group completed.",
    NVMF_WAITS: Counter "spdk_nvmf_bdev_io_waits" "Commands that had to wait for a bdev_io.",
}
