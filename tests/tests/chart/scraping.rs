//! The PodMonitors' relabelling, as a real Prometheus applies it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use spdk_agent_tests::{Sandbox, run, tool, wait_for};

/// A pod's name, its telling label's value, a container, its Node and its address.
type Discovered<'a> = [&'a str; 5];

/// Pods that declare no port are found at their ops port, and a surge adds no target.
pub fn assert_one_target_per_node(sandbox: &Sandbox, monitor: &Value) {
    let pods = [
        ["old", "agent", "agent", "a", "198.51.100.1"],
        ["new", "agent", "agent", "a", "198.51.100.1"],
        ["six", "agent", "agent", "b", "2001:db8::2"],
        ["probe", "probe", "agent", "c", "198.51.100.3"],
        ["init", "agent", "configure", "d", "198.51.100.4"],
    ];
    let expected = [
        r#""a" "198.51.100.1:9422" null"#,
        r#""b" "[2001:db8::2]:9422" null"#,
        r#""c" "198.51.100.3:9423" null"#,
    ];
    assert_eq!(targets(sandbox, monitor, "app_kubernetes_io_component", &pods), expected);
}

/// In simplyblock's pods, the agent is found at its ops port and a sidecar at its RPC port.
pub fn assert_hosted_targets(sandbox: &Sandbox, of_agents: &Value, of_sidecars: &Value) {
    let pods = [
        ["agent", "storage-node", "s-node-api-container", "a", "198.51.100.1"],
        ["agent", "storage-node", "node-env-writer", "a", "198.51.100.1"],
        ["first", "spdk-app-4420", "spdk-container", "a", "198.51.100.1"],
        ["first", "spdk-app-4420", "spdk-proxy-container", "a", "198.51.100.1"],
        ["second", "spdk-app-4422", "spdk-proxy-container", "b", "2001:db8::2"],
    ];
    assert_eq!(targets(sandbox, of_agents, "app", &pods), [r#""a" "198.51.100.1:9422" null"#]);
    let sidecars = [r#""a" "198.51.100.1:4420" "first""#, r#""b" "[2001:db8::2]:4422" "second""#];
    assert_eq!(targets(sandbox, of_sidecars, "app", &pods), sidecars);
}

/// The instance, address and pod of each target that `monitor` keeps.
fn targets(sandbox: &Sandbox, monitor: &Value, label: &str, pods: &[Discovered]) -> Vec<String> {
    // Debian's Prometheus cannot discover pods, so these are the labels that it would give them.
    let discovered = Vec::from_iter(pods.iter().map(|[pod, value, container, node, address]| {
        json!({"targets": [address], "labels": {
            "pod": pod,
            format!("__meta_kubernetes_pod_label_{label}"): value,
            "__meta_kubernetes_pod_container_name": container,
            "__meta_kubernetes_pod_node_name": node,
            "__meta_kubernetes_pod_ip": address,
        }})
    }));
    let rules = monitor["spec"]["podMetricsEndpoints"][0]["relabelings"].to_string();
    let rules =
        rules.replace("sourceLabels", "source_labels").replace("targetLabel", "target_label");
    let rules: Value = serde_json::from_str(&rules).unwrap();
    let job = json!({"job_name": "it", "static_configs": discovered, "relabel_configs": rules});
    let config = sandbox.write("prometheus.yaml", json!({"scrape_configs": [job]}).to_string());

    let found = wait_for("promtool has seen every pod", || {
        let mut promtool = sandbox.command(tool("prometheus/promtool"));
        promtool.args(["check", "service-discovery", "--timeout=1s"]).arg(&config).arg("it");
        run(&mut promtool).json().as_array().filter(|it| it.len() == discovered.len()).cloned()
    });
    let kept = found.iter().map(|it| &it["labels"]).filter(|it| it["__address__"].is_string());
    let target = |it: &Value| format!("{} {} {}", it["instance"], it["__address__"], it["pod"]);
    Vec::from_iter(BTreeSet::from_iter(kept.map(target)))
}
