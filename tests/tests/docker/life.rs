//! A storage node's life, with simplyblock's clients, in the control plane's order.

use serde_json::{Value, json};
use spdk_agent_tests::RPC_PORT;
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::qemu::link::GUEST_ADDRESS;
use spdk_agent_tests::sbctl::{Outcome, Release};
use spdk_agent_tests::snode::Snode;

use crate::outages::{FREEZE, THAW};
use crate::peers::SPDK_IMAGE;
use crate::worker::{Worker, eventually};

pub const CONTAINER: &str = "spdk_4422";

pub fn rpc() -> Endpoint {
    Endpoint::at((GUEST_ADDRESS, RPC_PORT))
}

pub fn raised() -> Outcome {
    Outcome::Raised("Invalid http status: 500".into())
}

pub fn the_slot_is_sized_and_gets_its_hugepages(worker: &mut Worker) {
    let info = Snode::at(GUEST_ADDRESS).get("info").results();
    let disks = info["lsblk"]["blockdevices"].as_array().unwrap();
    for drive in info["nvme_devices"].as_array().unwrap() {
        assert!(disks.iter().any(|disk| disk["name"] == drive["device_name"]), "{disks:?}");
    }
    assert_eq!(worker.slot()["ssd_pcis"], json!(worker.drives));

    // The slot's own size is more than the guest has.
    Snode::at(GUEST_ADDRESS).post("set_hugepages", json!({})).assert_failed(500, "shortfall");
    // 499 pages and a byte count as 500, for which simplyblock reserves 1,024; 499 would give 620.
    for (bytes, pages) in [((499 << 21) + 1, "1024"), (499 << 21, "620")] {
        let edit = json!({"max_lvol": 10, "huge_page_memory": bytes, "numa_node": 0, "ssd_list": worker.drives});
        assert_eq!(worker.client.snode("persist_node_config", edit), true);
        assert_eq!(worker.client.snode("set_hugepages", json!({})), true);
        assert_eq!(worker.guest.output("cat /proc/sys/vm/nr_hugepages"), pages);
    }
}

pub fn a_refused_start_names_the_cause_and_leaves_no_container(worker: &mut Worker) {
    for (field, value, cause) in [
        ("ssd_pcie", json!([worker.mounted_drive]), "is mounted on /srv"),
        ("spdk_image", json!(format!("{SPDK_IMAGE}:absent")), "cannot pull"),
        ("cluster_ip", json!("127.0.0.1"), "127.0.0.1:12202: connect: connection refused"),
    ] {
        assert_start_is_refused(worker, field, value, cause);
        assert_eq!(worker.containers(), [""; 0]);
        assert!(!rpc().is_open());
    }
}

#[track_caller]
fn assert_start_is_refused(worker: &mut Worker, field: &str, value: Value, cause: &str) {
    let mut arguments = worker.start_arguments();
    arguments[field] = value;
    let error = worker.client.try_snode("spdk_process_start", arguments).value()[1].to_string();
    assert!(error.contains(cause), "{error}");
}

pub fn a_node_is_added(worker: &mut Worker) {
    for address in worker.drives.clone() {
        assert_eq!(worker.bind("spdk", &address).value()[0], true);
    }
    start(worker);
    assert_eq!(worker.containers(), [CONTAINER]);
    eventually("SPDK's log reaches the collector", || {
        worker.logs.lock().unwrap().contains("holding")
    });
    assert_eq!(worker.client.snode("read_allowed_list", json!({})), json!([0, 1, 2, 3, 4, 5]));
    let key = worker.client.snode("write_key_file", json!({"name": "key", "content": "secret"}));
    let pid = &worker.inspect(CONTAINER)["State"]["Pid"];
    assert_eq!(
        worker.guest.output(&format!("cat /proc/{pid}/root{}", key.as_str().unwrap())),
        "secret"
    );
    let threads = Snode::at(GUEST_ADDRESS).get(&format!("spdk_thread_state?rpc_port={RPC_PORT}"));
    assert_eq!(threads.results()["pid"], *pid);
    worker.guest.eventually("journalctl --unit spdk-agent --grep 'are not isolated'");

    assert_start_is_refused(worker, "cluster_ip", json!("127.0.0.1"), "could not send SPDK's log");
    assert_start_is_refused(worker, "cluster_id", json!("beef0000"), "cluster c0ffee");
    assert_eq!(worker.client.snode("spdk_proxy_restart", json!({"rpc_port": RPC_PORT})), true);
    assert_eq!(worker.inspect(CONTAINER)["State"]["Pid"], *pid);
}

/// With the other release's client.
pub fn a_node_is_restarted_by_starts_that_join(worker: &mut Worker) {
    worker.use_client_of(Release::Stable);
    shut_down(worker);
    assert_eq!(worker.client.snode("set_hugepages", json!({})), true);

    // While dockerd is frozen neither can end, so the second finds the first in flight.
    let mut arguments = worker.start_arguments();
    (arguments["cluster_ip"], arguments["timeout"]) = (Value::Null, json!(5));
    worker.guest.output(&format!("rm -r /mnt/ramdisk/spdk_4422; {FREEZE}"));
    let api = Snode::at(GUEST_ADDRESS);
    let request = Snode::posting("spdk_process_start", arguments.to_string());
    let mut calls = [(); 2].map(|()| api.0.begin(&request));
    let mut other = arguments.clone();
    other["spdk_debug"] = json!(true);
    // Until one has arrived, this would be a start of its own.
    worker.guest.eventually("test -d /mnt/ramdisk/spdk_4422");
    api.post("spdk_process_start", other)
        .assert_failed(200, "another start of port 4422 is under way");
    worker.guest.output(THAW);
    eventually("SPDK is up", || worker.is_up());
    for call in &mut calls {
        assert_eq!(call.receive().unwrap().json()["results"], true);
    }
    assert_runs(worker);
    assert_eq!(
        worker.guest.output("journalctl -q --grep 'created an SPDK container' | wc -l"),
        "2"
    );
    worker.guest.eventually(&format!("journalctl CONTAINER_NAME={CONTAINER} --grep holding"));

    let never = Request::call("bdev_get_bdevs", json!({"name": "never", "timeout": 3_600_000}));
    assert_eq!(rpc().send(&never.explained()).unwrap().status, 504, "the start's timeout counts");
}

pub fn a_crash_is_seen_and_the_node_is_shut_down(worker: &mut Worker) {
    let pid = &worker.inspect(CONTAINER)["State"]["Pid"];
    worker.guest.output(&format!("kill -KILL {pid}"));
    eventually("SPDK is down", || !worker.is_up());
    assert!(
        rpc().is_open() && rpc().send(&Request::call("spdk_get_version", Value::Null)).is_err()
    );
    eventually("status tells how", || worker.status()["last_end"]["signal"] == "SIGKILL");
    start(worker);
    shut_down(worker);
}

#[track_caller]
pub fn start(worker: &mut Worker) {
    let arguments = worker.start_arguments();
    assert_eq!(worker.client.snode("spdk_process_start", arguments), true);
    assert_runs(worker);
}

#[track_caller]
pub fn assert_runs(worker: &mut Worker) {
    eventually("SPDK is up, and its port open", || worker.is_up() && rpc().is_open());
    worker.spdk_version();
    for address in worker.drives.clone() {
        assert!(worker.guest.is_held(&address));
        assert_eq!(worker.bind("nvme", &address), raised());
    }
}

#[track_caller]
pub fn shut_down(worker: &mut Worker) {
    assert_eq!(worker.process("kill").value()[0], true);
    for address in worker.drives.clone() {
        assert!(!worker.guest.is_held(&address));
        assert_eq!(worker.bind("nvme", &address).value()[0], true);
        assert_eq!(worker.guest.driver(&address), "nvme");
    }
    assert!(!worker.is_up() && !rpc().is_open());
    assert_eq!(worker.containers(), [""; 0]);
}
