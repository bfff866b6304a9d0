//! Metrics, under the names that simplyblock's dashboards use.

use std::collections::BTreeSet;

use spdk_agent_tests::Metrics;

use crate::fixtures::{call, create, gated, ping, serving};

#[test]
fn the_rpc_port_serves_simplyblocks_metrics_without_credentials() {
    let (_spdk, agent) = serving(&[]);
    agent.send(&create("a")).result();
    agent.send(&create("b")).result();

    let response = agent.rpc.get("/_meta/metrics");
    assert!(response.header("Content-Type").unwrap().starts_with("text/plain"), "{response:?}");
    let metrics = Metrics { text: response.body };

    let method = ("method", "bdev_null_create");
    assert_eq!(metrics.sum("spdk_proxy_response_duration_seconds_count", &[method]), 2.0);
    assert_eq!(
        metrics.sum("spdk_proxy_response_duration_seconds_bucket", &[method, ("le", "300.0")]),
        2.0
    );
    assert_eq!(metrics.sum("spdk_proxy_body_read_duration_seconds_count", &[]), 2.0);
    assert_eq!(metrics.sum("spdk_proxy_rpc_slots_in_use", &[]), 0.0);
    assert!(metrics.sum("spdk_proxy_unix_connections_open", &[]) >= 1.0);
    assert!(!metrics.text.contains("port="), "{}", metrics.text);
}

#[test]
fn the_ops_port_shows_load_and_state_by_port() {
    let (mut spdk, agent) = serving(&[("--max-concurrent-calls", "2")]);
    let port = ("port", "4422");
    agent.send(&ping()).result();
    let metrics = agent.metrics();
    assert_eq!(metrics.sum("spdk_proxy_rpc_calls_total", &[port]), 1.0);
    assert_eq!(metrics.sum("spdk_proxy_queue_duration_seconds_count", &[port]), 1.0);
    assert_eq!(metrics.sum("spdk_agent_instance_state", &[port, ("state", "up")]), 1.0);

    let _callers = ["sent", "sent", "waiting"].map(|stage| agent.begin(&gated(), stage));
    let metrics = agent.metrics();
    assert_eq!(metrics.sum("spdk_proxy_rpc_slots_in_use", &[port]), 2.0);
    assert_eq!(metrics.sum("spdk_proxy_rpc_calls_waiting", &[port]), 1.0);

    spdk.kill();
    agent.await_link("failed");
    let metrics = agent.metrics();
    for (name, state) in
        [("spdk_agent_instance_state", "crashed"), ("spdk_agent_instance_link", "failed")]
    {
        assert_eq!(metrics.sum(name, &[port, ("state", state)]), 1.0);
        assert_eq!(metrics.sum(name, &[port]), 1.0, "{name} has one state at a time");
    }
}

#[test]
fn outcomes_are_counted_apart() {
    let (_spdk, agent) = serving(&[]);
    agent.send(&ping());
    agent.send(&ping().without("Authorization"));
    agent.try_send(&gated().timeout(0.2)).unwrap_err();

    let mut counts = agent.metrics().values("spdk_proxy_rpc_calls_total", &[]);
    counts.retain(|&count| count > 0.0);
    assert_eq!(counts, [1.0; 3]);
}

#[test]
fn callers_cannot_grow_or_break_the_method_label() {
    let (_spdk, agent) = serving(&[]);
    let odd = ["x".repeat(65), "quote\"} 1\ninjected 1".to_owned()];
    for method in odd.into_iter().chain((0..140).map(|number| format!("method_{number}"))) {
        assert_eq!(agent.send(&call(&method)).status, 200);
    }

    let metrics = agent.metrics();
    let methods: BTreeSet<_> =
        metrics.text.split("method=\"").skip(1).flat_map(|rest| rest.split('"').next()).collect();
    assert!(methods.contains("other") && methods.len() <= 128 + 1, "{methods:?}");
    assert!(methods.iter().all(|method| method.len() <= 64), "{methods:?}");
    assert!(metrics.values("injected", &[]).is_empty());
    assert_eq!(metrics.sum("spdk_proxy_response_duration_seconds_count", &[]), 142.0);
}
