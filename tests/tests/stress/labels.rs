//! Junk names take no label from a real method.

use spdk_agent_tests::Agent;

use crate::fixtures::{call, serving};

const CALLS: &str = "spdk_proxy_response_duration_seconds_count";

fn send_junk(agent: &Agent, prefix: &str) {
    (0..200).for_each(|number| drop(agent.try_send(&call(&format!("{prefix}_{number}")))));
}

#[test]
fn names_that_spdk_does_not_know_get_no_label() {
    let (_spdk, agent) = serving();
    send_junk(&agent, "junk");
    send_junk(&agent, "bdev_junk");
    agent.send(&call("bdev_get_bdevs")).result();

    let metrics = agent.metrics();
    assert_eq!(metrics.sum(CALLS, &[("method", "bdev_get_bdevs")]), 1.0);
    assert_eq!(metrics.sum(CALLS, &[("method", "other")]), 400.0);
}

#[test]
fn names_that_spdk_never_saw_leave_labels_for_real_ones() {
    let (mut spdk, agent) = serving();
    spdk.kill();
    agent.await_state("crashed");
    send_junk(&agent, "junk");
    agent.try_send(&call("nvmf_get_subsystems")).unwrap_err();
    send_junk(&agent, "bdev_junk");
    spdk.start();
    agent.await_state("up");
    agent.send(&call("rpc_get_methods")).result();

    let metrics = agent.metrics();
    let failures = |labels| metrics.sum("spdk_proxy_rpc_failures_total", labels);
    assert_eq!((failures(&[("method", "nvmf_get_subsystems")]), failures(&[])), (1.0, 401.0));
    assert_eq!(metrics.sum(CALLS, &[("method", "rpc_get_methods")]), 1.0);
    assert!(metrics.values(CALLS, &[]).len() <= 48 + 2);
}
