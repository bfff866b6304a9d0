//! Plays OpenShift's machine config operator, one step at a time.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{AGENT_ACCOUNT, Cluster, poll};

use crate::layouts::RIGHT;
use crate::machine::CONFIG;
use crate::rig::Rig;

const GROUP: &str = "machineconfiguration.openshift.io";
pub const POOLS: &str = "/apis/machineconfiguration.openshift.io/v1/machineconfigpools";
pub const MACHINE_CONFIGS: &str = "/apis/machineconfiguration.openshift.io/v1/machineconfigs";
pub const KUBELET_CONFIGS: &str = "/apis/machineconfiguration.openshift.io/v1/kubeletconfigs";
/// The end of the rendered config of a pool that adds nothing.
pub const PLAIN: &str = "0";

pub fn install_kinds(cluster: &Cluster) {
    cluster.apply(include_str!("../../fixtures/openshift/kinds.yaml"));
    let agent = cluster.admin.with_token(&cluster.token(AGENT_ACCOUNT, None));
    for kind in [POOLS, MACHINE_CONFIGS, KUBELET_CONFIGS] {
        poll("the kind is served", || {
            (agent.send("GET", kind, &Value::Null).status == 200).then_some(())
        });
    }
    create_pool(cluster, "worker", json!({"matchLabels": {"node-role.kubernetes.io/worker": ""}}));
}

pub fn create_pool(cluster: &Cluster, name: &str, selector: Value) {
    let pool = json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": "MachineConfigPool",
        "metadata": {"name": name}, "spec": {"nodeSelector": selector, "maxUnavailable": 1},
    });
    cluster.admin.create(POOLS, pool);
}

pub fn listing(hosts: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]})
}

#[track_caller]
pub fn await_object(cluster: &Cluster, kind: &str, name: &str) -> Value {
    poll(&format!("{name} exists"), || cluster.admin.get(&format!("{kind}/{name}")))
}

/// The host names in a pool's list, sorted.
pub fn members(cluster: &Cluster, pool: &str) -> Vec<String> {
    let mut pool = await_object(cluster, POOLS, pool);
    let values = pool["spec"]["nodeSelector"]["matchExpressions"][0]["values"].take();
    let mut hosts: Vec<String> = serde_json::from_value(values).unwrap();
    hosts.sort();
    hosts
}

/// Renders the machine configs and kubelet configs that `pool` selects. Returns the name's end.
pub fn render(cluster: &Cluster, pool: &str) -> String {
    let object = await_object(cluster, POOLS, pool);
    let roles = &object["spec"]["machineConfigSelector"]["matchExpressions"][0]["values"];
    let (mut sources, mut content) = (vec!["00-worker".to_owned()], DefaultHasher::new());
    for config in cluster.admin.list(MACHINE_CONFIGS) {
        let role = &config["metadata"]["labels"][format!("{GROUP}/role")];
        if roles.as_array().unwrap().contains(role) {
            sources.push(config["metadata"]["name"].as_str().unwrap().to_owned());
            config["spec"].to_string().hash(&mut content);
        }
    }
    for config in cluster.admin.list(KUBELET_CONFIGS) {
        if config["spec"]["machineConfigPoolSelector"]["matchLabels"]
            == object["metadata"]["labels"]
        {
            sources.push(format!("99-{pool}-generated-kubelet"));
            config["spec"]["kubeletConfig"].to_string().hash(&mut content);
        }
    }
    let hash = format!("{:x}", content.finish());
    publish(cluster, pool, &hash, &sources);
    hash
}

pub fn publish(cluster: &Cluster, pool: &str, hash: &str, sources: &[String]) {
    let sources = Vec::from_iter(sources.iter().map(|name| json!({"name": name})));
    let rendered =
        json!({"configuration": {"name": format!("rendered-{pool}-{hash}"), "source": sources}});
    cluster.admin.patch(&format!("{POOLS}/{pool}"), json!({"spec": rendered}));
}

/// All nodes of `pool` have its latest config. Only now does its status follow.
pub fn finish_rollout(cluster: &Cluster, pool: &str) {
    let rendered = await_object(cluster, POOLS, pool)["spec"]["configuration"].take();
    let status = json!({"status": {"configuration": rendered}});
    cluster.admin.patch(&format!("{POOLS}/{pool}/status"), status);
}

/// Gives the host a kubelet with the pool's settings.
pub fn reboot(rig: &Rig) {
    rig.host.write(CONFIG, RIGHT);
    rig.machine().reboot();
}

/// Reports the Node as its daemon would, with the config of `pool` that ends in `hash`.
pub fn report(rig: &Rig, state: &str, (pool, hash): (&str, &str), is_cordoned: bool) {
    let annotations = json!({
        format!("{GROUP}/state"): state,
        format!("{GROUP}/currentConfig"): format!("rendered-{pool}-{hash}"),
        format!("{GROUP}/reason"): if state == "Degraded" { "failed to drain" } else { "" },
    });
    let patch =
        json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": is_cordoned}});
    rig.cluster.admin.patch(&rig.worker.path(), patch);
}
