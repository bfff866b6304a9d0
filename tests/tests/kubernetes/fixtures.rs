//! What the scenarios share.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::Spdk;
use spdk_agent_tests::cluster::{Cluster, PROXY_SERVICE, Worker, paths, poll};

pub const SPDK_UNREACHABLE: &str = "StorageAgentSpdkUnreachable";
pub const CONFIG_INVALID: &str = "StorageAgentConfigInvalid";
pub const DNS_UNPUBLISHED: &str = "StorageAgentDnsUnpublished";
pub const VDO: &str = "storage.simplyblock.io/vdo-capable";
pub const VDO_MANAGED_BY: &str = "storage.simplyblock.io/vdo-capable-managed-by";

/// Writes a file of the worker's host in one step.
pub fn write_host_file(worker: &Worker, path: &str, text: &str) {
    let (path, draft) = (worker.folder.join("host").join(path), worker.folder.join("draft"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&draft, text).unwrap();
    fs::rename(draft, path).unwrap();
}

/// Gives the worker a kernel that has `modules` loaded, and no others.
pub fn set_kernel(worker: &Worker, modules: &[&str]) {
    write_host_file(worker, "proc/sys/kernel/osrelease", "6.12.0-test\n");
    write_host_file(worker, "lib/modules/6.12.0-test/modules.dep", "");
    write_host_file(worker, "lib/modules/6.12.0-test/modules.builtin", "");
    let lines: Vec<_> = modules.iter().map(|name| format!("{name} 4096 0 - Live 0x0\n")).collect();
    write_host_file(worker, "proc/modules", &lines.concat());
}

/// An SPDK for the worker, not yet started.
pub fn spdk_of(cluster: &Cluster, worker: &Worker) -> Spdk {
    Spdk::new(&cluster.sandbox, worker.folder.join("spdk.sock")).simulated()
}

pub fn slice_path(service: &str, host: &str) -> String {
    format!("{}/{service}.{host}", paths::SLICES)
}

/// Waits until the proxy's name for the worker resolves, and returns its slice.
#[track_caller]
pub fn await_record(cluster: &Cluster, worker: &Worker) -> Value {
    cluster.await_addresses(&worker.name, PROXY_SERVICE, &[&worker.address]);
    cluster.admin.get(&slice_path(PROXY_SERVICE, &worker.name)).unwrap()
}

/// Waits until the agent has published all that it has to.
#[track_caller]
pub fn await_settled(cluster: &Cluster, worker: &Worker) {
    await_record(cluster, worker);
    await_label(worker, VDO, "true");
    for condition in [SPDK_UNREACHABLE, CONFIG_INVALID, DNS_UNPUBLISHED] {
        worker.await_condition(condition, "False");
    }
    await_object(cluster, &worker.lease_path(), |_| true);
    await_report(cluster, worker, |it| it["capableOf"] == "vdo" && it["slots"].is_u64());
}

/// Waits until `status.agent` of the worker's StorageAgent is right, and returns the whole object.
#[track_caller]
pub fn await_report(
    cluster: &Cluster,
    worker: &Worker,
    is_right: impl Fn(&Value) -> bool,
) -> Value {
    await_object(cluster, &worker.storage_agent_path(), |it| is_right(&it["status"]["agent"]))
}

#[track_caller]
pub fn await_label(worker: &Worker, label: &str, value: &str) {
    poll(&format!("{label} is {value} on {}", worker.name), || {
        (worker.node()["metadata"]["labels"][label] == value).then_some(())
    });
}

/// Waits for the Lease's next renewal: proof that the agent is at work, and has had time to do wrong.
#[track_caller]
pub fn await_renewal(cluster: &Cluster, worker: &Worker) {
    let renewed = || cluster.admin.get(&worker.lease_path()).map(|lease| lease["spec"].clone());
    let before = renewed();
    poll("the Lease is renewed", || (renewed() != before).then_some(()));
}

pub fn set_addresses(worker: &Worker, addresses: &[&str]) {
    let entries = addresses.iter().map(|it| json!({"type": "InternalIP", "address": it}));
    let entries = Vec::from_iter(entries.chain([json!({"$patch": "replace"})]));
    worker.patch_status(json!({"addresses": entries}));
}

/// How often the worker's agent has tried to change `resource`.
pub fn writes(worker: &Worker, resource: &str) -> usize {
    worker.requests().iter().filter(|it| it.is_write() && it.resource == resource).count()
}

pub fn count_events(cluster: &Cluster, worker: &Worker, reason: &str) -> usize {
    cluster.node_events(&worker.name).iter().filter(|event| event["reason"] == reason).count()
}

/// Waits until the object at `path` exists and is right.
#[track_caller]
pub fn await_object(cluster: &Cluster, path: &str, is_right: impl Fn(&Value) -> bool) -> Value {
    poll(&format!("{path} is as expected"), || cluster.admin.get(path).filter(&is_right))
}
