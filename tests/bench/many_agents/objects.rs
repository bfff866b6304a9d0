//! One worker's objects, of the size that they have in a real cluster.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

/// Every Node's address is on the sandbox's loopback, where this port never answers.
pub const HEALTH_PORT: u16 = 9500;
/// As many as a kubelet reports.
const IMAGES: usize = 50;
const CAPABILITIES: &str =
    "hugepages,iommu,nbd,nvme-auth,nvme-multipath,nvme-rdma,nvme-tcp,uio-pci-generic,vdo,vfio-pci";

pub fn name(number: usize) -> String {
    format!("worker-{number}.storage.example.com")
}

fn address(number: usize) -> String {
    format!("127.1.{}.{}", number / 250, 1 + number % 250)
}

fn nqn(number: usize) -> String {
    format!("nqn.2014-08.org.nvmexpress:uuid:2c1f0d0e-7b0a-4c57-9d57-{number:012}")
}

fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

pub fn node(number: usize) -> Value {
    let mut labels = json!({
        "kubernetes.io/hostname": name(number), "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64", "topology.kubernetes.io/zone": "zone-a",
        "node.kubernetes.io/instance-type": "storage", "io.simplyblock.storagenodeset": "set-1",
    });
    let mut annotations = json!({"storage.simplyblock.io/nvme-host-nqn": nqn(number)});
    for capability in CAPABILITIES.split(',') {
        let label = format!("storage.simplyblock.io/{capability}-capable");
        annotations[format!("{label}-managed-by")] = "auto-detect".into();
        labels[label] = "true".into();
    }
    let image = |image| {
        let name = format!("registry.example.com/team/image-{image}");
        json!({"names": [format!("{name}@sha256:{image:064}"), format!("{name}:v1.2.3")], "sizeBytes": 1 << 28})
    };
    let kinds = "Ready MemoryPressure DiskPressure PIDPressure StorageAgentSpdkUnreachable \
        StorageAgentConfigInvalid StorageAgentDnsUnpublished";
    let condition = |kind| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" },
            "reason": "AllIsWell", "message": "nothing is wrong with this part of the worker",
            "lastHeartbeatTime": now(), "lastTransitionTime": now(),
        })
    };
    let resources = json!({"cpu": "64", "memory": "512Gi", "hugepages-2Mi": "64Gi", "pods": "110"});
    json!({
        "metadata": {"name": name(number), "labels": labels, "annotations": annotations},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address(number)}],
            "capacity": resources,
            "allocatable": resources,
            "conditions": Vec::from_iter(kinds.split_whitespace().map(condition)),
            "images": Vec::from_iter((0..IMAGES).map(image)),
        },
    })
}

/// A kubelet's report that nothing has changed.
pub fn node_heartbeat() -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": now()}]}})
}

fn metadata(number: usize, node_uid: &Value) -> Value {
    json!({
        "name": name(number),
        "labels": {
            "app.kubernetes.io/managed-by": "node-agent.storage.simplyblock.io",
            "storage.simplyblock.io/agent-node": name(number),
        },
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name(number), "uid": node_uid}],
    })
}

fn ops_address(number: usize) -> String {
    format!("{}:{HEALTH_PORT}", address(number))
}

pub fn lease(number: usize, node_uid: &Value) -> Value {
    let mut metadata = metadata(number, node_uid);
    metadata["annotations"] = json!({
        "storage.simplyblock.io/host-nqn": nqn(number),
        "storage.simplyblock.io/ops-address": ops_address(number),
    });
    json!({"metadata": metadata, "spec": {"holderIdentity": name(number), "leaseDurationSeconds": 40}})
}

pub fn renewal() -> Value {
    json!({"spec": {"renewTime": now()}})
}

pub fn storage_agent(number: usize, node_uid: &Value) -> Value {
    json!({
        "apiVersion": "node-agent.storage.simplyblock.io/v1alpha1",
        "kind": "StorageAgent",
        "metadata": metadata(number, node_uid),
        "spec": {"nodeName": name(number), "opsAddress": ops_address(number)},
    })
}

pub fn report(number: usize) -> Value {
    let capability = |name| {
        let evidence = format!("the module behind {name} is loaded, as /proc/modules shows");
        json!({"name": name, "capable": true, "evidence": evidence})
    };
    let instance = |port| json!({"port": port, "cluster": "5f2c9a", "state": "up", "link": "connected", "attempts": 0});
    json!({"status": {"agent": {
        "version": env!("CARGO_PKG_VERSION"), "hostNqn": nqn(number), "configOwner": "set-1",
        "slots": 2, "drivesPresent": "8/8", "instancesUp": "2/2", "instances": ([4420, 4422].map(instance)),
        "capableOf": CAPABILITIES, "capabilities": Vec::from_iter(CAPABILITIES.split(',').map(capability)),
    }}})
}
