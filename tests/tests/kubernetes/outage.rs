//! The API server is down.

use serde_json::Value;
use spdk_agent_tests::cluster::{Cluster, PROXY_SERVICE};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{agent_binary, eventually, run};

use crate::fixtures::*;

pub fn the_agent_serves_without_the_api_server_and_catches_up(cluster: &Cluster) {
    let [early, late] = ["early", "late"].map(|name| cluster.worker(name));
    set_kernel(&early, &["dm_vdo"]);
    let _early_agent = early.launch().flag("--probe-interval", "100ms").spawn();
    await_settled(cluster, &early);
    let path = slice_path(PROXY_SERVICE, "early");
    let slice = cluster.admin.get(&path);

    cluster.stop_api_server();
    set_kernel(&early, &[]);
    let spdk = spdk_of(cluster, &late).started();
    let agent = late.launch().instance(spdk.socket()).start();
    agent.send(&Request::call("spdk_get_version", Value::Null)).result();
    eventually("the outage is logged", || agent.process.log().contains("cannot watch nodes"));
    assert_eq!(agent.metrics().sum("spdk_agent_kubernetes_watch_up", &[]), 0.0);
    let mut cleanup = cluster.sandbox.command(agent_binary());
    let cleanup =
        run(cleanup.args(["cleanup", "--node-name=late", "--kubeconfig"]).arg(&late.kubeconfig));
    assert!(cleanup.code == Some(1) && cleanup.stderr.contains("refused"), "{cleanup:?}");

    cluster.start_api_server();
    await_label(&early, VDO, "false");
    await_object(cluster, &slice_path(PROXY_SERVICE, "late"), |it| it["ports"][0]["port"] == 4422);
    late.await_condition(DNS_UNPUBLISHED, "False");
    assert_eq!(cluster.admin.get(&path), slice);
}
