//! The change of the kubelet's CPU policy.

use serde_json::{Value, json};

use crate::instance::{SPDK_CONTAINER, SPDK_POD};
use crate::node_api::{get, size_the_slot, start};
use crate::operator::AGENT_CONTAINER;
use crate::pods::STORAGE_NODE;
use crate::worker::{Worker, wait_for};

const CONFIG: &str = "cat /var/lib/kubelet/config.yaml";

pub fn cpu_manager_state(worker: &mut Worker) -> Value {
    worker.guest.eventually("cat /var/lib/kubelet/cpu_manager_state").parse().unwrap()
}

pub fn one_that_does_not_come_back_gets_its_old_settings(worker: &mut Worker) {
    let before = worker.guest.output(CONFIG);
    // Only a kubelet with a topology policy reads this option, and exits over its value.
    let flag = "--topology-manager-policy-options=max-allowable-numa-nodes=1";
    worker.guest.output(&format!(
        "mkdir -p /etc/default; echo KUBELET_EXTRA_ARGS={flag} >/etc/default/kubelet"
    ));
    start(&size_the_slot()).assert_failed(200, "runs with its old settings again");

    worker.guest.output("journalctl --unit kubelet --grep 'failed.*max-allowable-numa-nodes'");
    assert_eq!(worker.guest.output(CONFIG), before);
    worker.guest.eventually("systemctl is-active kubelet; : <>/dev/tcp/127.0.0.1/10250");
    assert_eq!(cpu_manager_state(worker)["policyName"], "none");
    assert!(worker.pods(SPDK_POD).is_empty());
    assert_no_rollback_waits(worker);
    worker.guest.output("rm /etc/default/kubelet");
}

pub fn the_instance_has_cpus_of_its_own(worker: &mut Worker) {
    let state = cpu_manager_state(worker);
    assert_eq!(state["policyName"], "static");
    assert_no_rollback_waits(worker);
    let pod = worker.pods(SPDK_POD).remove(0);
    assert_eq!(pod["status"]["qosClass"], "Guaranteed");
    let assigned = &state["entries"][pod["metadata"]["uid"].as_str().unwrap()][SPDK_CONTAINER];

    let spdk = allowed_cpus(worker, SPDK_POD, SPDK_CONTAINER);
    assert_eq!(spdk, parse_cpus(assigned.as_str().expect("an assignment")));
    assert!(spdk.len() == 2 && spdk.iter().all(|&cpu| cpu > 1), "0 and 1 are reserved: {spdk:?}");
    assert_eq!(get("read_allowed_list").results(), json!(spdk));
    wait_for("the kubelet moves other containers off those CPUs", || {
        let agent = allowed_cpus(worker, STORAGE_NODE, AGENT_CONTAINER);
        agent.iter().all(|cpu| !spdk.contains(cpu)).then_some(())
    });
}

/// That unit is for an agent that dies in the middle of the change.
fn assert_no_rollback_waits(worker: &mut Worker) {
    let state = "systemctl show --value --property LoadState spdk-agent-kubelet-rollback.service";
    assert_eq!(worker.guest.output(state), "not-found");
}

fn allowed_cpus(worker: &mut Worker, selector: &str, container: &str) -> Vec<u32> {
    let process = worker.process(selector, container);
    parse_cpus(&worker.guest.output(&format!("sed -n s/^Cpus_allowed_list://p {process}/status")))
}

fn parse_cpus(list: &str) -> Vec<u32> {
    let expand = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    list.split(',').flat_map(expand).collect()
}
