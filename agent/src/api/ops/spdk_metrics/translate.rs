//! Turns SPDK's results into series, in seconds and bytes.

use spdk_client::api::{IoStats, IobufUse, Lvstore, NvmfStats, Reactors, Subsystem, Threads};

use super::catalog::*;
use super::figures::Object;
use super::names::Names;

fn real(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

fn length<T>(list: Option<&Vec<T>>) -> Option<f64> {
    list.map(|list| list.len() as f64)
}

pub fn bdevs(
    IoStats { tick_rate, bdevs, .. }: IoStats,
    names: Names,
) -> impl Iterator<Item = Object> {
    bdevs.into_iter().map(move |bdev| {
        let operations = bdev.operations();
        let known_as = names.of(&bdev.name);
        let mut object = Object::new([("bdev", bdev.name)]);
        if let Some(labels) = known_as {
            object.add(VOLUME_INFO, &labels, Some(1.0));
        }
        for operations in operations {
            let labels = [("op", operations.kind)];
            object
                .add(BDEV_OPERATIONS, &labels, real(operations.count))
                .add(BDEV_BYTES, &labels, real(operations.bytes))
                .add(BDEV_LATENCY, &labels, tick_rate.seconds(operations.ticks));
        }
        // One sum, since `increase` would miss the first error of a status that had no series.
        let errors = bdev.io_error.map(|errors| errors.into_values().fold(0, u64::saturating_add));
        object.add(BDEV_ERRORS, &[], real(errors));
        object
    })
}

pub fn reactors(Reactors { tick_rate, reactors, .. }: Reactors) -> impl Iterator<Item = Object> {
    reactors.into_iter().map(move |reactor| {
        let mut object = Object::new([("core", reactor.lcore.to_string())]);
        object.add(REACTOR_BUSY, &[], tick_rate.seconds(reactor.busy));
        object.add(REACTOR_IDLE, &[], tick_rate.seconds(reactor.idle));
        object
    })
}

pub fn threads(Threads { tick_rate, threads, .. }: Threads) -> impl Iterator<Item = Object> {
    threads.into_iter().map(move |thread| {
        let mut object = Object::new([("thread", thread.name), ("id", thread.id.to_string())]);
        object.add(THREAD_BUSY, &[], tick_rate.seconds(thread.busy));
        object.add(THREAD_IDLE, &[], tick_rate.seconds(thread.idle));
        object
    })
}

pub fn iobuf(modules: Vec<IobufUse>) -> impl Iterator<Item = Object> {
    modules.into_iter().map(|module| {
        let mut object = Object::new([("module", module.module)]);
        for (pool, it) in [("small", module.small_pool), ("large", module.large_pool)] {
            for (outcome, count) in [("cache", it.cache), ("main", it.main), ("retry", it.retry)] {
                object.add(IOBUF_REQUESTS, &[("pool", pool), ("outcome", outcome)], real(count));
            }
        }
        object
    })
}

pub fn lvstores(stores: Vec<Lvstore>) -> impl Iterator<Item = Object> {
    stores.into_iter().map(|store| {
        let bytes = |clusters| Some(real(clusters)? * real(store.cluster_size)?);
        let mut object = Object::new([("lvstore", store.name)]);
        object.add(LVSTORE_SIZE, &[], bytes(store.total_data_clusters));
        object.add(LVSTORE_FREE, &[], bytes(store.free_clusters));
        object
    })
}

pub fn subsystems(subsystems: Vec<Subsystem>) -> impl Iterator<Item = Object> {
    subsystems.into_iter().map(|subsystem| {
        let mut object = Object::new([("nqn", subsystem.nqn)]);
        object.add(SUBSYSTEM_LISTENERS, &[], length(subsystem.listen_addresses.as_ref()));
        object.add(SUBSYSTEM_NAMESPACES, &[], length(subsystem.namespaces.as_ref()));
        for namespace in subsystem.namespaces.into_iter().flatten() {
            let (nsid, bdev) = (namespace.nsid.to_string(), namespace.bdev_name);
            let labels = [("nsid", nsid.as_str()), ("bdev", bdev.as_deref().unwrap_or_default())];
            object.add(NAMESPACE_INFO, &labels, Some(1.0));
        }
        object
    })
}

pub fn poll_groups(stats: NvmfStats) -> impl Iterator<Item = Object> {
    stats.poll_groups.into_iter().map(|group| {
        let (admin, io) = ([("queue", "admin")], [("queue", "io")]);
        let mut object = Object::new([("poll_group", group.name)]);
        object
            .add(QPAIRS, &admin, real(group.current_admin_qpairs))
            .add(QPAIRS, &io, real(group.current_io_qpairs))
            .add(QPAIRS_CONNECTED, &admin, real(group.admin_qpairs))
            .add(QPAIRS_CONNECTED, &io, real(group.io_qpairs))
            .add(NVMF_COMMANDS, &[], real(group.completed_nvme_io))
            .add(NVMF_WAITS, &[], real(group.pending_bdev_io));
        object
    })
}
