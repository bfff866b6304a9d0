//! `spdk-agent cleanup`

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NODE_API_SERVICE, PROXY_SERVICE};
use spdk_agent_tests::{agent_binary, eventually, run};

use crate::fixtures::*;

pub fn cleanup_removes_only_what_is_ours(cluster: &Cluster) {
    let [worker, neighbour] = ["leaves", "stays"].map(|name| {
        let worker = cluster.worker(name);
        set_kernel(&worker, &["dm_vdo"]);
        let _agent = worker.launch().spawn();
        await_settled(cluster, &worker);
        worker
    });
    let takeover = json!({"metadata": {"annotations": {VDO_MANAGED_BY: null}}});
    let labels = cluster.admin.patch(&worker.path(), takeover)["metadata"]["labels"].take();
    let cleanup = |name: &str, flags: &[&str]| {
        let mut command = cluster.sandbox.command(agent_binary());
        command.args(["cleanup", "--node-name", name, "--kubeconfig"]).arg(&worker.kubeconfig);
        run(command.args(flags))
    };

    let refused = cleanup("stays", &[]);
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("only its own Node's EndpointSlices"), "{refused:?}");
    let as_admin = |flags: &[&str]| {
        let mut command = cluster.sandbox.command(agent_binary());
        command.args(["cleanup", "--node-name", "leaves", "--namespace", "default"]).args(flags);
        run(command.arg("--kubeconfig").arg(cluster.admin_kubeconfig()))
    };
    let astray = as_admin(&["--labels"]);
    assert!(astray.code == Some(1) && astray.stderr.contains("namespace default"), "{astray:?}");
    assert_eq!(as_admin(&["--force", "--dry-run"]).success().lines().count(), 3);
    let plan = cleanup("leaves", &["--dry-run"]).success();
    assert_eq!(plan.lines().count(), 7, "{plan}");

    assert_eq!(cleanup("leaves", &[]).success(), plan.replace("would remove", "removed"));
    cluster.await_addresses("leaves", PROXY_SERVICE, &[]);
    cluster.await_addresses("leaves", NODE_API_SERVICE, &[]);
    assert_eq!(cluster.admin.get(&worker.lease_path()), None);
    assert_eq!(cluster.admin.get(&worker.storage_agent_path()), None);
    assert_eq!(worker.condition(DNS_UNPUBLISHED), Value::Null);
    assert_eq!(worker.condition("Ready")["status"], "True");
    assert_eq!(worker.node()["metadata"]["labels"], labels);
    assert!(cleanup("leaves", &[]).success().starts_with("nothing is published"));

    cleanup("leaves", &["--labels"]).success();
    assert_eq!(worker.node()["metadata"]["labels"], json!({VDO: "true"}));
    await_settled(cluster, &neighbour);

    let _agent = worker.launch().spawn();
    eventually("cleanup notices that the agent still runs", || {
        await_record(cluster, &worker);
        let finished = cleanup("leaves", &[]);
        finished.code == Some(1) && finished.stderr.contains("Stop the agent on leaves first")
    });
}
