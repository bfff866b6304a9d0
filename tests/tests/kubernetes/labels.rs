//! The capability labels.

use std::fs;
use std::path::Path;

use serde_json::json;
use spdk_agent_tests::cluster::{API_PORT, Cluster, NAMESPACE};
use spdk_agent_tests::eventually;

use crate::fixtures::*;
use crate::relay::Relay;

const NBD: &str = "storage.simplyblock.io/nbd-capable";

pub fn labels_follow_the_kernel_unless_an_admin_takes_over(cluster: &Cluster) {
    let worker = cluster.worker("labels");
    set_kernel(&worker, &["dm_vdo"]);
    let launch = worker.launch().flag("--probe-interval", "100ms");
    let agent = launch.clone().spawn();
    await_label(&worker, VDO, "true");
    assert_eq!(worker.node()["metadata"]["annotations"][VDO_MANAGED_BY], "auto-detect");

    set_kernel(&worker, &[]);
    await_label(&worker, VDO, "false");
    eventually("an Event gives the evidence", || {
        cluster.node_events("labels").iter().any(|event| {
            let message = event["message"].as_str().unwrap();
            event["type"] == "Warning" && message.contains(VDO) && message.contains("6.12.0-test")
        })
    });

    let edit = |metadata| cluster.admin.patch(&worker.path(), json!({"metadata": metadata}));
    edit(json!({"labels": {VDO: "true"}}));
    await_label(&worker, VDO, "false");

    edit(json!({"labels": {VDO: "true"}, "annotations": {VDO_MANAGED_BY: null}}));
    eventually("the disagreement is logged", || agent.process.log().contains("an admin's"));
    set_kernel(&worker, &["nbd"]);
    await_label(&worker, NBD, "true");
    assert_eq!(worker.node()["metadata"]["labels"][VDO], "true");

    edit(json!({"labels": {VDO: null}}));
    await_label(&worker, VDO, "false");

    drop(agent);
    let modules = worker.folder.join("host/proc/modules");
    fs::remove_file(&modules).unwrap();
    fs::create_dir(&modules).unwrap();
    let labels = worker.node()["metadata"]["labels"].take();
    let agent = launch.spawn();
    eventually("the probe has failed", || agent.process.log().contains("nbd is unknown"));
    await_renewal(cluster, &worker);
    await_renewal(cluster, &worker);
    assert_eq!(worker.node()["metadata"]["labels"], labels);
}

pub fn an_override_made_during_a_write_wins(cluster: &Cluster) {
    let (worker, relay) = (cluster.worker("conflict"), Relay::start());
    set_kernel(&worker, &["dm_vdo"]);
    let launch = worker.launch().switch("--probe-only").flag("--probe-interval", "100ms");
    let kubeconfig = cluster.kubeconfig("relayed", &worker.token, relay.port);
    let agent = launch.flag("--kubeconfig", kubeconfig).spawn();
    await_label(&worker, VDO, "true");
    // The agent sees this, so its watch is open, and it has nothing else left to do.
    cluster.admin.patch(&worker.path(), json!({"metadata": {"labels": {VDO: "false"}}}));
    await_label(&worker, VDO, "true");
    let takeover =
        json!({"labels": {NBD: "maybe"}, "annotations": {format!("{NBD}-managed-by"): null}});
    cluster.admin.patch(&worker.path(), json!({"metadata": takeover}));
    eventually("the agent is idle", || agent.process.log().contains("an admin's"));

    let conflicts = || {
        let metrics = agent.metrics();
        metrics.values("spdk_agent_kubernetes_writes_total", &[("outcome", "conflict")]).pop()
    };
    let (hold, conflicts_before) = (relay.hold(), conflicts());
    let unseen = json!({"labels": {"team": "a"}, "annotations": {VDO_MANAGED_BY: null}});
    cluster.admin.patch(&worker.path(), json!({"metadata": unseen}));
    let before = writes(&worker, "nodes");
    set_kernel(&worker, &["vfio_pci"]);
    eventually("the agent writes from its stale view", || writes(&worker, "nodes") > before);
    drop(hold);

    await_label(&worker, "storage.simplyblock.io/vfio-pci-capable", "true");
    let labels = worker.node()["metadata"]["labels"].take();
    assert_eq!((&labels[VDO], &labels["team"]), (&json!("true"), &json!("a")));
    assert!(conflicts() > conflicts_before);
}

pub fn probe_only_just_labels_as_its_pods_account(cluster: &Cluster) {
    let worker = cluster.worker_as("consumer", "spdk-agent-probe");
    set_kernel(&worker, &["kvdo"]);
    cluster.sandbox.cover("/var/run");
    let account = Path::new("/var/run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(account).unwrap();
    fs::write(account.join("token"), &worker.token).unwrap();
    fs::write(account.join("namespace"), NAMESPACE).unwrap();
    fs::copy(cluster.authority(), account.join("ca.crt")).unwrap();
    let _agent = (worker.launch().switch("--probe-only").without("KUBECONFIG"))
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", API_PORT.to_string())
        .spawn();
    await_label(&worker, VDO, "true");
    eventually("an Event tells", || count_events(cluster, &worker, "CapabilityChanged") > 0);
    for request in worker.requests() {
        assert!(["nodes", "events"].contains(&request.resource.as_str()), "{request:?}");
        assert!(!request.uri.contains("/status"), "{request:?}");
    }
}
