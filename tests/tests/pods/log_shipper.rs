//! `cluster_mode: docker`, which says only where the control plane runs.

use serde_json::json;
use spdk_agent_tests::checks::find;
use spdk_agent_tests::cluster::{Cluster, poll};

use crate::rig::{PORT, Rig};

pub fn a_docker_control_plane_gets_spdks_log(cluster: &Cluster) {
    let (rig, _kubelet, agent) = Rig::running(cluster, "docker-plane");
    let path = rig.pod_path(PORT).replace("snode-spdk-pod", "simplyblock-fluentd");
    let start = |address| {
        rig.start_with(PORT, json!({"cluster_mode": "docker", "cluster_ip": address})).results();
        agent.await_state("up");
        let shipper = cluster.admin.get(&path).expect("a log shipper");
        assert_eq!(shipper["metadata"]["ownerReferences"][0]["uid"], rig.uid(PORT));
        let env = &shipper["spec"]["containers"][0]["env"];
        assert_eq!(find(env, "name", "FLUENT_GRAYLOG_HOST")["value"], address);
        let logs = format!("/var/log/pods/simplyblock_{}_*/*/*.log", rig.pod_name(PORT));
        assert_eq!(find(env, "name", "FLUENT_CONTAINER_TAIL_PATH")["value"], logs);
    };
    start("192.0.2.1");
    rig.assert_answers(PORT);
    let annotations = rig.pod(PORT).unwrap()["metadata"]["annotations"].take();
    assert_eq!(annotations.get("log-collector/enabled"), None);
    // No kubelet ends the first shipper here.
    start("192.0.2.2");

    rig.kill(PORT);
    poll("the shipper is told to go", || {
        let shipper = cluster.admin.get(&path);
        shipper.is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string()).then_some(())
    });
}
