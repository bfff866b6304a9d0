//! Deleting a worker's records: never in doubt, and to the end in spite of a kill.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, Worker, paths};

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

/// Whether it has its slice, its StorageAgent and its Lease.
fn records(cluster: &Cluster, worker: &Worker) -> [bool; 3] {
    [slice_path(worker), worker.storage_agent_path(), worker.lease_path()]
        .map(|path| cluster.admin.get(&path).is_some())
}

/// Waits until the controller has `explained` why it keeps the records, and checks that it does.
#[track_caller]
fn await_kept(cluster: &Cluster, worker: &Worker, explained: impl Fn() -> bool) {
    until("the controller decides", || explained() || records(cluster, worker) != [true; 3]);
    assert_eq!(records(cluster, worker), [true; 3]);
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
    assert_eq!(records(cluster, &worker), [false, false, true]);

    let _controller = Controller::spawn(cluster, &[]);
    until("the Lease is deleted", || records(cluster, &worker) == [false; 3]);
}

pub fn a_storage_agent_that_changes_before_its_delete_is_judged_again(cluster: &Cluster) {
    let (worker, relay) = (departed_worker(cluster, "returning"), Relay::start(cluster));
    let path = worker.storage_agent_path();
    let trap = relay.trap(&format!("DELETE {path}?"));
    let _controller = Controller::spawn(cluster, &[&relay.flag, LONG_LEASE]);
    let delete = trap.caught();
    set_label(cluster, &worker, json!("set-1"));
    cluster.admin.patch(&format!("{path}/status"), json!({"status": {"agent": {"slots": 2}}}));
    delete.release();
    until("the controller decides", || {
        !events(cluster, "default", &worker.name, "AgentRecordsKept").is_empty()
            || !records(cluster, &worker)[2]
    });
    assert_eq!(records(cluster, &worker), [false, true, true]);
}

/// As after an upgrade of the image alone.
pub fn records_go_without_the_crd_and_its_rights(cluster: &Cluster) {
    // The CRDs are in the kustomization, and the controller's rights are not.
    let first = departed_worker(cluster, "half-upgraded");
    cluster.withhold_storage_agents("spdk-agent-controller");
    let role =
        "/apis/rbac.authorization.k8s.io/v1/namespaces/simplyblock/roles/spdk-agent-controller";
    let mut rules = cluster.admin.get(role).unwrap()["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| !rule.to_string().contains("podremediators"));
    cluster.admin.patch(role, serde_json::json!({"rules": rules}));
    let controller = Controller::spawn(cluster, &["--remediate-namespaces="]);
    until("the Lease is deleted", || cluster.admin.get(&first.lease_path()).is_none());
    assert!(controller.process.log().contains("working without PodRemediators"));
    assert_eq!(controller.ops().get("/readyz").status, 200);
    drop(controller);

    let worker = departed_worker(cluster, "older");
    cluster.remove_storage_agent_crd();
    let controller = Controller::spawn(cluster, &[]);
    until("the Lease is deleted", || records(cluster, &worker) == [false; 3]);
    // A resource that it cannot see may have disabled the flags.
    controller.await_unready("the PodRemediators");
    cluster
        .admin
        .delete(&format!("{}/podremediators.node-agent.storage.simplyblock.io", paths::CRDS));
    controller.await_ready();
    let log = controller.process.log();
    assert!(log.contains("working without storageagents") && !log.contains("cannot watch stor"));
    assert_eq!(cluster.admin.get(paths::STORAGE_AGENTS), None);
}
