//! What the shipped role and admission policy let an agent do with pods.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{AGENT_ACCOUNT, Cluster, Reply, paths};
use spdk_agent_tests::kubelet::allow_spdk_pods;

fn spdk_pod(name: &str, node: &str) -> Value {
    let labels = json!({"app": "spdk-app-4420", "role": "simplyblock-storage-node"});
    let spec = json!({
        "nodeName": node, "containers": [{"name": "spdk-container", "image": "ultra"}],
        "serviceAccountName": "simplyblock-storage-node-sa", "automountServiceAccountToken": false,
    });
    json!({"metadata": {"name": name, "labels": labels}, "spec": spec})
}

#[track_caller]
fn assert_denied(reply: Reply, cause: &str) {
    assert!(reply.status == 403 && reply.message().contains(cause), "{reply:?}");
}

pub fn an_agent_has_only_the_spdk_pods_of_its_node(cluster: &Cluster) {
    allow_spdk_pods(cluster);
    let (own, other) = (cluster.worker("policy-own"), cluster.worker("policy-other"));
    let agent = cluster.admin.with_token(&own.token);
    let good = spdk_pod("snode-spdk-pod-4420-own", &own.name);
    let secret = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "tls", "key": "a"}}}]);
    for (part, field, value, cause) in [
        ("spec", "nodeName", json!(other.name), "only on the Node"),
        ("spec", "nodeName", Value::Null, "only on the Node"),
        ("metadata", "name", json!("web-4420-a-4420"), "only pods named"),
        ("metadata", "labels", json!({"app": "web"}), "has the labels"),
        ("metadata", "name", json!("simplyblock-fluentd-4420-own"), "has only the label"),
        ("spec", "automountServiceAccountToken", json!(true), "no token"),
        ("spec", "volumes", json!([{"name": "a", "secret": {"secretName": "tls"}}]), "no token"),
        ("spec", "initContainers", json!([{"name": "a", "image": "a", "env": secret}]), "no token"),
    ] {
        let mut pod = good.clone();
        pod[part][field] = value;
        assert_denied(agent.send("POST", paths::PODS, &pod), cause);
    }
    let unbound = cluster.admin.with_token(&cluster.token(AGENT_ACCOUNT, None));
    assert_denied(unbound.send("POST", paths::PODS, &good), "only on the Node");

    let path = |name: &str| format!("{}/{name}", paths::PODS);
    for (name, node, cause) in [
        ("snode-spdk-pod-4420-other", &other.name, "only on the Node"),
        ("database", &own.name, "only pods named"),
    ] {
        cluster.admin.create(paths::PODS, spdk_pod(name, node));
        assert_denied(agent.send("DELETE", &path(name), &Value::Null), cause);
    }
    agent.create(paths::PODS, good);
    assert_denied(
        agent.send("PATCH", &path("snode-spdk-pod-4420-own"), &json!({})),
        "cannot patch",
    );
    agent.delete(&path("snode-spdk-pod-4420-own"));
}
