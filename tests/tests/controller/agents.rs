//! Silent agents, and shared host NQNs.

use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, PROXY_SERVICE, Worker, paths};
use spdk_agent_tests::{Launch, OPS_PORT, run};

use crate::rig::*;

pub const ATTEMPTS: &str = "storage.simplyblock.io/health-attempts";
pub const CONDITIONS: [&str; 3] =
    ["StorageAgentSpdkUnreachable", "StorageAgentConfigInvalid", "StorageAgentDnsUnpublished"];
const STORAGE_LABEL: &str = "io.simplyblock.storagenodeset";

/// A storage worker whose InternalIP is on the sandbox's `lo`, and how to start its agent there.
pub fn storage_worker<'a>(cluster: &'a Cluster, name: &str) -> (Worker<'a>, Launch) {
    let worker = cluster.worker(name);
    set_label(cluster, &worker, json!("set-1"));
    run(cluster.sandbox.command("ip").args(["address", "add", &worker.address, "dev", "lo"]))
        .success();
    let address: IpAddr = worker.address.parse().unwrap();
    let launch = worker.launch().listen(address).switch("--no-node-api");
    (worker, launch)
}

pub fn set_label(cluster: &Cluster, worker: &Worker, value: Value) {
    cluster.admin.patch(&worker.path(), json!({"metadata": {"labels": {STORAGE_LABEL: value}}}));
}

/// Runs an agent until it has published, and kills it.
pub fn publish(cluster: &Cluster, worker: &Worker, launch: &Launch) {
    let _agent = launch.clone().spawn();
    await_object(cluster, &worker.lease_path(), |_| true);
    await_object(cluster, &slice_path(worker), |_| true);
    await_object(cluster, &worker.storage_agent_path(), |it| it["status"]["agent"].is_object());
}

/// Spares the test the Lease's 40 s.
pub fn expire(cluster: &Cluster, worker: &Worker) {
    let spec = json!({"renewTime": "2020-01-01T00:00:00.000000Z"});
    cluster.admin.patch(&worker.lease_path(), json!({"spec": spec}));
}

pub fn slice_path(worker: &Worker) -> String {
    format!("{}/{PROXY_SERVICE}.{}", paths::SLICES, worker.name)
}

fn await_node_event(cluster: &Cluster, worker: &Worker, reason: &str) -> String {
    await_event(cluster, "default", &worker.name, reason)
}

pub fn an_unreachable_worker_keeps_its_record_while_it_is_meant_for_storage(cluster: &Cluster) {
    let (worker, launch) = storage_worker(cluster, "silent");
    publish(cluster, &worker, &launch);
    let slice = cluster.admin.get(&slice_path(&worker));
    expire(cluster, &worker);
    assert!(await_node_event(cluster, &worker, "AgentRecordsKept").contains("--storage-selector"));
    for name in CONDITIONS {
        let condition = worker.condition(name);
        assert!(condition["status"] == "Unknown" && condition["reason"] == "AgentUnreachable");
    }
    assert_eq!(worker.condition("Ready")["status"], "True");

    let storage_node = json!({
        "apiVersion": "storage.simplyblock.io/v1alpha2",
        "kind": "StorageNode",
        "metadata": {"name": "slot-0"},
        "spec": {"workerNode": "silent"},
    });
    cluster.admin.create(STORAGE_NODES, storage_node);
    set_label(cluster, &worker, Value::Null);
    until("the StorageNode keeps the record", || {
        let kept = events(cluster, "default", "silent", "AgentRecordsKept");
        kept.iter().any(|it| it["message"].as_str().unwrap().contains("a StorageNode names it"))
    });
    assert_eq!(cluster.admin.get(&slice_path(&worker)), slice);
    cluster.await_addresses("silent", PROXY_SERVICE, &[&worker.address]);
    assert_eq!(events(cluster, "default", "silent", "AgentUnreachable").len(), 1);

    // A returning agent undoes it all.
    let agent = launch.clone().spawn();
    worker.await_condition(CONDITIONS[2], "False");
    await_object(cluster, &worker.lease_path(), |it| {
        it["metadata"]["annotations"][ATTEMPTS].is_null()
    });
    drop(agent);

    cluster.admin.delete(&format!("{STORAGE_NODES}/slot-0"));
    expire(cluster, &worker);
    until("the Lease is deleted", || cluster.admin.get(&worker.lease_path()).is_none());
    assert_eq!(cluster.admin.get(&slice_path(&worker)), None);
    assert_eq!(cluster.admin.get(&worker.storage_agent_path()), None);
    await_node_event(cluster, &worker, "AgentRecordDeleted");
    publish(cluster, &worker, &launch);
}

pub fn an_agent_that_answers_is_left_alone(cluster: &Cluster) {
    let (worker, launch) = storage_worker(cluster, "cut-off");
    publish(cluster, &worker, &launch);
    // Like one that cannot reach the API server.
    let _agent = launch.without("NODE_NAME").spawn();
    expire(cluster, &worker);
    await_node_event(cluster, &worker, "AgentLeaseStale");
    let lease = cluster.admin.get(&worker.lease_path()).unwrap();
    assert!(lease["metadata"]["annotations"][ATTEMPTS].is_null());
    assert_ne!(worker.condition(CONDITIONS[0])["status"], "Unknown");
}

pub fn only_the_nodes_own_address_is_tried(cluster: &Cluster) {
    let (worker, launch) = storage_worker(cluster, "misdirected");
    // This agent's Lease names a loopback address, which is not the Node's.
    publish(cluster, &worker, &launch.listen(worker.listen));
    let bystander = TcpListener::bind((worker.listen, OPS_PORT)).unwrap();
    bystander.set_nonblocking(true).unwrap();
    expire(cluster, &worker);
    await_node_event(cluster, &worker, "AgentUnreachable");
    assert_eq!(bystander.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

pub fn a_probe_only_agent_is_no_storage_worker(cluster: &Cluster) {
    let (worker, launch) = storage_worker(cluster, "consumer");
    publish(cluster, &worker, &launch);
    set_label(cluster, &worker, Value::Null);
    let _agent = launch.switch("--probe-only").spawn();
    expire(cluster, &worker);
    until("the Lease is deleted", || cluster.admin.get(&worker.lease_path()).is_none());
    assert_eq!(cluster.admin.get(&slice_path(&worker)), None);
}

pub fn a_shared_host_nqn_is_named(cluster: &Cluster) {
    const METRIC: &str = "spdk_agent_controller_duplicate_host_nqn";
    const NQN: &str = "nqn.2014-08.org.nvmexpress:uuid:2c1f0d0e-7b0a-4c57-9d57-0a4f3f6f1b11";
    let (original, clone) = (cluster.worker("original"), cluster.worker("clone"));
    std::fs::create_dir_all(original.folder.join("host/etc/nvme")).unwrap();
    std::fs::write(original.folder.join("host/etc/nvme/hostnqn"), NQN).unwrap();
    let _agent = original.launch().spawn();
    let set_nqn = |nqn: &str| {
        let annotations = json!({"storage.simplyblock.io/nvme-host-nqn": nqn});
        cluster.admin.patch(&clone.path(), json!({"metadata": {"annotations": annotations}}));
    };
    set_nqn(NQN);
    for worker in [&original, &clone] {
        let message = await_node_event(cluster, worker, "DuplicateHostNqn");
        assert!(message.contains(NQN) && message.ends_with("clone, original"), "{message}");
        let labels = [("nqn", NQN), ("node", &worker.name)];
        until("a metric tells", || scrape(FIRST_ADDRESS).values(METRIC, &labels) == [1.0]);
    }
    set_nqn("nqn.2014-08.org.nvmexpress:uuid:another");
    until("the metric is gone", || scrape(FIRST_ADDRESS).values(METRIC, &[]).is_empty());
}
