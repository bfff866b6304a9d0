//! simplyblock's custom resources, whichever version their CRDs store.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE, NODE_API_SERVICE, PROXY_SERVICE, paths};
use spdk_agent_tests::eventually;

use crate::fixtures::*;

const GROUP: &str = "storage.simplyblock.io";
const WORKER: &str = "storage.example.com";

fn collection(kind: &str, version: &str) -> String {
    format!("/apis/{GROUP}/{version}/namespaces/{NAMESPACE}/{}s", kind.to_lowercase())
}

fn crd_name(kind: &str) -> String {
    format!("{}s.{GROUP}", kind.to_lowercase())
}

/// Serves both versions, and leaves conversion to a webhook whose Service does not exist.
fn install_crd(cluster: &Cluster, kind: &str, stored: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = ["v1alpha1", "v1alpha2"].map(
        |name| json!({"name": name, "served": true, "storage": name == stored, "schema": schema}),
    );
    let service = json!({"namespace": NAMESPACE, "name": "no-such-webhook"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    let spec = json!({
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": format!("{}s", kind.to_lowercase())},
        "versions": versions,
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    });
    cluster.admin.create(paths::CRDS, json!({"metadata": {"name": crd_name(kind)}, "spec": spec}));
    eventually("the CRD is served", || {
        cluster.admin.send("GET", &collection(kind, stored), &Value::Null).status == 200
    });
}

fn remove_crd(cluster: &Cluster, kind: &str) {
    let path = format!("{}/{}", paths::CRDS, crd_name(kind));
    cluster.admin.delete(&path);
    eventually("the CRD is gone", || cluster.admin.get(&path).is_none());
}

fn create(cluster: &Cluster, kind: &str, version: &str, name: &str, spec: Value, status: Value) {
    let (api_version, metadata) = (format!("{GROUP}/{version}"), json!({"name": name}));
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
    cluster.admin.create(&collection(kind, version), object);
}

#[track_caller]
fn await_ports(cluster: &Cluster, service: &str, host: &str, expected: &[u16]) -> Value {
    await_object(cluster, &slice_path(service, host), |slice| {
        slice["ports"].as_array().into_iter().flatten().map(|port| &port["port"]).eq(expected)
    })
}

/// Replaces one of the shipped roles' rules, and returns those that it had.
fn set_rules(cluster: &Cluster, role: &str, change: impl FnOnce(&mut Vec<Value>)) -> Vec<Value> {
    let path = format!("/apis/rbac.authorization.k8s.io/v1/{role}/spdk-agent");
    let before = cluster.admin.get(&path).unwrap()["rules"].as_array().unwrap().clone();
    let mut rules = before.clone();
    change(&mut rules);
    cluster.admin.patch(&path, json!({"rules": rules}));
    before
}

pub fn ports_and_names_follow_whichever_version_is_stored(cluster: &Cluster) {
    let worker = cluster.worker(WORKER);
    let ports = |expected: &[u16]| await_ports(cluster, PROXY_SERVICE, "storage", expected);
    let storage_node = |version, name, spec, port: Value| {
        let status = json!({"hostname": "storage", "ports": {"rpc": port}});
        create(cluster, "StorageNode", version, name, spec, status);
    };

    // With no CRDs, our own instance is all there is.
    let agent = worker.launch().instance(spdk_of(cluster, &worker).socket()).spawn();
    ports(&[4422]);

    // A fresh install arrives while the agent runs.
    install_crd(cluster, "StorageNode", "v1alpha2");
    storage_node("v1alpha2", "namesake", json!({"workerNode": "storage"}), json!(4500));
    storage_node("v1alpha2", "malformed", json!({"workerNode": 7}), json!("soon"));
    storage_node("v1alpha2", "first", json!({"workerNode": WORKER}), json!(4420));
    let slice = ports(&[4420, 4422]);
    let unconverted =
        cluster.admin.send("GET", &collection("StorageNode", "v1alpha1"), &Value::Null);
    assert!(unconverted.message().contains("conversion webhook"), "{unconverted:?}");

    // Neither a failed read nor the loss of the instance removes a port.
    drop(agent);
    let role = "namespaces/simplyblock/roles";
    let rules =
        set_rules(cluster, role, |rules| rules.retain(|rule| rule["apiGroups"][0] != GROUP));
    cluster.admin.delete(&slice_path(NODE_API_SERVICE, "storage"));
    worker.patch_status(json!({"conditions": [{"type": DNS_UNPUBLISHED, "status": "True"}]}));
    let agent = worker.launch().spawn();
    eventually("the read fails", || agent.process.log().contains("cannot watch storagenodes"));
    // A missing sibling comes back, but only the resources can tell that nothing else is missing.
    await_ports(cluster, NODE_API_SERVICE, "storage", &[5000]);
    assert_eq!(worker.condition(DNS_UNPUBLISHED)["status"], "True");
    assert_eq!(ports(&[4420, 4422]), slice);
    set_rules(cluster, role, |now| *now = rules);
    worker.await_condition(DNS_UNPUBLISHED, "False");

    let migrated = json!({"spec": {"workerNode": "elsewhere"}});
    cluster.admin.patch(&format!("{}/first", collection("StorageNode", "v1alpha2")), migrated);
    ports(&[4422]);

    // A further cluster has Services of its own.
    install_crd(cluster, "StorageCluster", "v1alpha2");
    let names = json!({"spdkProxyService": "sb-two-spdk-proxy", "nodeAPIService": "sb-two-node-api", "nodeLabelSuffix": "-c2"});
    create(cluster, "StorageCluster", "v1alpha2", "one", json!({}), json!({}));
    create(
        cluster,
        "StorageCluster",
        "v1alpha2",
        "two",
        json!({}),
        json!({"workloadNames": names}),
    );
    let service = json!({"metadata": {"name": "sb-two-spdk-proxy"}, "spec": {"clusterIP": "None"}});
    cluster.admin.create(paths::SERVICES, service);
    storage_node(
        "v1alpha2",
        "second",
        json!({"workerNode": WORKER, "clusterRef": "two"}),
        json!(4430),
    );
    await_ports(cluster, "sb-two-spdk-proxy", "storage-c2", &[4430]);
    await_ports(cluster, "sb-two-node-api", "storage-c2", &[5000]);
    cluster.await_addresses("storage-c2", "sb-two-spdk-proxy", &[&worker.address]);
    assert_eq!(cluster.resolve("storage", PROXY_SERVICE), [worker.address.as_str()]);

    // An older install stores v1alpha1, and names the cluster through a set.
    remove_crd(cluster, "StorageNode");
    install_crd(cluster, "StorageNode", "v1alpha1");
    install_crd(cluster, "StorageNodeSet", "v1alpha1");
    create(cluster, "StorageNodeSet", "v1alpha1", "set", json!({"clusterName": "two"}), json!({}));
    let spec = json!({"workerNode": WORKER, "storageNodeSetRef": "set"});
    storage_node("v1alpha1", "old", spec.clone(), json!(4440));
    await_ports(cluster, "sb-two-spdk-proxy", "storage-c2", &[4440]);

    // An agent that may not read the CRDs finds the version by trying.
    drop(agent);
    set_rules(cluster, "clusterroles", |rules| {
        rules.retain(|rule| rule["resourceNames"].is_null())
    });
    storage_node("v1alpha1", "older", spec, json!(4442));
    let agent = worker.launch().spawn();
    await_ports(cluster, "sb-two-spdk-proxy", "storage-c2", &[4440, 4442]);
    assert!(agent.process.log().contains("cannot watch the CRD"));
    for kind in ["StorageNode", "StorageNodeSet", "StorageCluster"] {
        remove_crd(cluster, kind);
    }
}
