//! Deleting a worker's records: never in doubt, and to the end in spite of a kill.

use serde_json::Value;
use spdk_agent_tests::cluster::{Cluster, Worker};

use crate::agents::*;
use crate::relay::Relay;
use crate::rig::*;

/// A silent worker without the storage label, which no StorageNode names.
fn departed_worker<'a>(cluster: &'a Cluster, name: &str) -> Worker<'a> {
    let (worker, launch) = storage_worker(cluster, name);
    publish(cluster, &worker, &launch);
    set_label(cluster, &worker, Value::Null);
    expire(cluster, &worker);
    worker
}

/// Whether it has its slice, and whether it has its Lease.
fn records(cluster: &Cluster, worker: &Worker) -> [bool; 2] {
    [slice_path(worker), worker.lease_path()].map(|path| cluster.admin.get(&path).is_some())
}

/// Waits until the controller has `explained` why it keeps the records, and checks that it does.
#[track_caller]
fn await_kept(cluster: &Cluster, worker: &Worker, explained: impl Fn() -> bool) {
    until("the controller decides", || explained() || records(cluster, worker) != [true; 2]);
    assert_eq!(records(cluster, worker), [true; 2]);
}

pub fn an_empty_selector_keeps_every_record(cluster: &Cluster) {
    let worker = departed_worker(cluster, "unselected");
    let _controller = Controller::spawn(cluster, &["--storage-selector="]);
    await_kept(cluster, &worker, || {
        !events(cluster, "default", &worker.name, "AgentRecordsKept").is_empty()
    });
}

pub fn records_outlast_a_failed_read_and_go_in_spite_of_a_kill(cluster: &Cluster) {
    let (worker, relay) = (departed_worker(cluster, "departed"), Relay::start(cluster));
    relay.refuse(STORAGE_NODES);
    let controller = Controller::spawn(cluster, &[&relay.flag]);
    await_kept(cluster, &worker, || {
        relay.count(STORAGE_NODES) > 0
            && controller.process.log().contains("cannot follow up the agent on departed")
    });
    worker.await_condition(CONDITIONS[0], "Unknown");

    let trap = relay.trap(&format!("DELETE {}?", worker.lease_path()));
    relay.stop_refusing();
    let lost = trap.caught();
    drop((controller, lost));
    assert_eq!(records(cluster, &worker), [false, true]);

    let _controller = Controller::spawn(cluster, &[]);
    until("the Lease is deleted", || records(cluster, &worker) == [false; 2]);
}
