//! Our image in the DaemonSet of simplyblock's operator.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use serde_json::{Value, json};
use spdk_agent_tests::RPC_PORT;
use spdk_agent_tests::checks::find;
use spdk_agent_tests::http::Request;

use crate::instance::{self, SPDK_POD, rpc};
use crate::node_api::{get, process};
use crate::pods::{STORAGE_NODE, assert_nothing_failed};
use crate::worker::{NODE, Worker};

pub const AGENT_CONTAINER: &str = "s-node-api-container";
const HOST_VIEW_PODS: &str = "app.kubernetes.io/component=host-view";
const HUGEPAGES: &str = "cat /proc/sys/vm/nr_hugepages";

pub fn the_daemonset_gets_ready_on_an_unprepared_host(worker: &mut Worker) {
    worker.guest.output("test ! -e /sys/module/vfio");
    assert_eq!(worker.guest.output(HUGEPAGES), "0");
    assert_eq!(crate::kubelet::cpu_manager_state(worker)["policyName"], "none");

    worker.apply("operator.yaml");
    worker.await_ready(STORAGE_NODE, "");
    let info = get("info").results();
    assert_eq!((&info["hostname"], &info["cpu_count"]), (&json!(NODE), &json!(6)));
    assert_eq!(info["nodes_config"]["nodes"][0]["max_lvol"], 10, "it is in the ConfigMap");
    worker.guest.output("test -e /sys/bus/pci/drivers/vfio-pci");
}

pub fn an_instance_starts_and_holds_its_drives(worker: &mut Worker) {
    instance::add(worker);
    let pages: u64 = worker.guest.output(HUGEPAGES).parse().unwrap();
    assert!(pages > 0);
    let advertised = worker.node()["status"]["capacity"]["hugepages-2Mi"].take();
    assert_eq!(advertised, format!("{}Gi", pages / 512));

    let sidecar = worker.process(SPDK_POD, "spdk-proxy-container");
    let listener = worker.guest.output(&format!(
        "socket=$(grep -i ':{RPC_PORT:04x} 00000000:0000 0A' /proc/net/tcp | awk '{{print $10}}')
         find {sidecar}/fd -lname \"socket:?$socket?\""
    ));
    assert_ne!(listener, "", "the RPC port is not the sidecar's");
}

pub fn a_roll_out_cuts_no_call(worker: &mut Worker) {
    let old = worker.pod_name(STORAGE_NODE);
    let calls = with_a_call_in_flight(|| {
        worker.kubectl(&["rollout", "restart", "daemonset"]).success();
        worker.await_ready(STORAGE_NODE, &old);
    });
    println!("{calls} calls across the roll-out, and none lost");

    assert_nothing_failed(&worker.pods(SPDK_POD)[0]);
    assert_eq!(process("is_up").results(), true);
    let found = rpc().send(&Request::call("bdev_get_bdevs", json!({"name": "volume"}))).unwrap();
    assert_eq!(found.result()[0]["name"], "volume");
    let status = in_the_agents_pod(worker, "status");
    assert_eq!(status["instances"][0]["port"], RPC_PORT, "{status:#}");
    assert_eq!(status["instances"][0]["state"], "up", "{status:#}");
    instance::assert_holds_its_drives(worker);
}

/// Calls that SPDK lets time out, one after the other. Many quick ones would take the guest's time.
fn with_a_call_in_flight(work: impl FnOnce()) -> usize {
    let slow = Request::call("bdev_get_bdevs", json!({"name": "absent", "timeout": 250}));
    let (working, has_ended) = mpsc::channel::<()>();
    let caller = thread::spawn(move || {
        let mut calls = 0;
        while has_ended.try_recv() == Err(TryRecvError::Empty) {
            let reply = rpc().send(&slow).expect("a response").json();
            assert_eq!(reply["error"]["code"], -110, "{reply}");
            calls += 1;
        }
        calls
    });
    work();
    drop(working);
    caller.join().expect("no call is lost")
}

pub fn doctor_works_in_the_pod(worker: &mut Worker) {
    let report = in_the_agents_pod(worker, "doctor");
    assert_eq!(find(&report["findings"], "check", "mode")["level"], "ok", "{report:#}");
    let offer = "Node conditions are off: the service account may not patch nodes/status";
    assert_eq!(find(&report["findings"], "summary", offer)["level"], "warning");
}

pub fn the_agent_stays_small_and_leaves_no_host_view_pod(worker: &mut Worker) {
    worker.await_none(HOST_VIEW_PODS);
    let agent = worker.process(STORAGE_NODE, AGENT_CONTAINER);
    let status = worker.guest.output(&format!("cat {agent}/status"));
    assert!(status.starts_with("Name:\tspdk-agent"), "{status}");
    let [resident, anonymous] = ["VmRSS:", "RssAnon:"].map(|field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    });
    println!("the agent has {resident} MiB resident, of which {anonymous} MiB are anonymous");
    assert!(resident < 64);
}

pub fn a_kill_frees_the_drives(worker: &mut Worker) {
    instance::shut_down(worker);
}

#[track_caller]
fn in_the_agents_pod(worker: &Worker, command: &str) -> Value {
    let pod = worker.pod_name(STORAGE_NODE);
    worker.kubectl(&["exec", &pod, "--", "spdk-agent", command, "--json"]).json()
}
