//! The PodMonitor's relabelling, as a real Prometheus applies it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use spdk_agent_tests::{Sandbox, run, tool, wait_for};

/// Pods that declare no port are found at their ops port, and a surge adds no target.
pub fn assert_one_target_per_node(sandbox: &Sandbox, monitor: &Value) {
    // Debian's Prometheus cannot discover pods, so these are the labels that it would give them.
    let discovered = [
        ("old", "agent", "agent", "a", "198.51.100.1"),
        ("new", "agent", "agent", "a", "198.51.100.1"),
        ("six", "agent", "agent", "b", "2001:db8::2"),
        ("probe", "probe", "agent", "c", "198.51.100.3"),
        ("init", "agent", "configure", "d", "198.51.100.4"),
    ]
    .map(|(pod, component, container, node, address)| {
        json!({"targets": [address], "labels": {
            "pod": pod,
            "__meta_kubernetes_pod_label_app_kubernetes_io_component": component,
            "__meta_kubernetes_pod_container_name": container,
            "__meta_kubernetes_pod_node_name": node,
            "__meta_kubernetes_pod_ip": address,
        }})
    });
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
    let targets: BTreeSet<_> =
        kept.map(|it| format!("{} {} {}", it["instance"], it["__address__"], it["pod"])).collect();
    let expected = [
        r#""a" "198.51.100.1:9422" null"#,
        r#""b" "[2001:db8::2]:9422" null"#,
        r#""c" "198.51.100.3:9423" null"#,
    ];
    assert_eq!(Vec::from_iter(targets), expected);
}
