//! The life of an instance, in the control plane's order, whichever DaemonSet serves it.

use serde_json::json;
use spdk_agent_tests::RPC_PORT;
use spdk_agent_tests::http::{Endpoint, Request};

use crate::network::{INTERFACE, NODE_ADDRESS};
use crate::node_api::{bind, get, process, size_the_slot, start};
use crate::worker::{Worker, wait_for};

pub const SPDK_POD: &str = "role=simplyblock-storage-node";
pub const SPDK_CONTAINER: &str = "spdk-container";

pub fn rpc() -> Endpoint {
    Endpoint::at((NODE_ADDRESS, RPC_PORT))
}

pub fn add(worker: &mut Worker) {
    let body = size_the_slot();
    assert_eq!(body["ssd_pcie"], json!(worker.drives.free));
    for address in &worker.drives.free {
        assert_eq!(bind("spdk", address).results(), true);
    }
    let pod = start(&body).results();
    assert_eq!(pod, worker.await_ready(SPDK_POD, ""));
    assert_eq!(get(&format!("ifc_is_tcp?nic={INTERFACE}")).results(), true);

    // The control plane retries a refused connection, and nothing else.
    wait_for("the RPC port opens", || rpc().is_open().then_some(()));
    let volume = json!({"name": "volume", "num_blocks": 8, "block_size": 512});
    assert_eq!(rpc().send(&Request::call("bdev_null_create", volume)).unwrap().result(), "volume");
    wait_for("the agent has seen the pod run", || {
        (process("is_up").envelope["results"] == true).then_some(())
    });
    assert_holds_its_drives(worker);
}

pub fn assert_holds_its_drives(worker: &mut Worker) {
    assert_eq!(get("info").results()["spdk_pcie_list"], json!(worker.drives.free));
    for address in worker.drives.free.clone() {
        assert_eq!(worker.guest.driver(&address), "vfio-pci");
        assert!(worker.guest.is_held(&address));
    }
    bind("nvme", &worker.drives.free[0]).assert_failed(500, "is in use");
}

pub fn shut_down(worker: &mut Worker) {
    assert_eq!(process("kill").results(), true);
    assert_eq!(process("is_up").envelope["status"], false);
    for address in worker.drives.free.clone() {
        assert!(!worker.guest.is_held(&address));
        assert_eq!(bind("nvme", &address).results(), true);
        assert_eq!(worker.guest.driver(&address), "nvme");
    }
    worker.await_none(SPDK_POD);
    assert!(!rpc().is_open());
}
