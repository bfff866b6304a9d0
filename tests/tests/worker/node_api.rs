//! The control plane's calls to the node API.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::NAMESPACE;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::snode::{NODE_API_PORT, Reply, Snode};
use spdk_agent_tests::{PASSWORD, RPC_PORT, USERNAME};

use crate::network::{GATEWAY, NODE_ADDRESS};
use crate::root_disk::SPDK_IMAGE;
use crate::worker::{PATIENCE, wait_for};

const CLUSTER_ID: &str = "c0ffee00-0000-4000-8000-000000000001";
const HUGEPAGE_BYTES: u64 = 256 << 20;

#[track_caller]
pub fn get(route: &str) -> Reply {
    send(Request::get(&format!("/snode/{route}")))
}

#[track_caller]
pub fn post(route: &str, body: Value) -> Reply {
    send(Snode::posting(route, body.to_string()))
}

/// A start takes longer here than the harness's client waits.
#[track_caller]
fn send(request: Request) -> Reply {
    let request = request.header("Connection", "close");
    let mut stream = TcpStream::connect((NODE_ADDRESS, NODE_API_PORT)).expect("the node API");
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&[&request.head(), request.body()].concat()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).expect("a reply from the node API");
    let (head, body) = text.split_once("\r\n\r\n").expect("a head and a body");
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    Reply { status, envelope: body.parse().unwrap() }.checked(&request)
}

/// A start that has outlasted its call is joined by the next.
#[track_caller]
pub fn start(body: &Value) -> Reply {
    let goes_on = |reply: &Reply| reply.envelope["error"].to_string().contains("in the background");
    wait_for("the start ends", || {
        Some(post("spdk_process_start", body.clone())).filter(|it| !goes_on(it))
    })
}

/// One of the routes that name an instance.
#[track_caller]
pub fn process(verb: &str) -> Reply {
    get(&format!("spdk_process_{verb}?rpc_port={RPC_PORT}&cluster_id={CLUSTER_ID}"))
}

#[track_caller]
pub fn bind(to: &str, address: &str) -> Reply {
    post(&format!("bind_device_to_{to}"), json!({"device_pci": address}))
}

/// The worker's only slot.
#[track_caller]
pub fn slot() -> Value {
    let slots = get("info").results()["nodes_config"]["nodes"].take();
    assert_eq!(slots.as_array().map(Vec::len), Some(1), "{slots:#}");
    slots[0].clone()
}

/// As an add begins, in a cluster with two vCPUs a node. Returns the body of the start.
pub fn size_the_slot() -> Value {
    let drives = slot()["ssd_pcis"].take();
    let cores = json!({"cores": [3, 4], "number_of_alceml_devices": 2});
    let roles = post("recalculate_cores_distribution", cores).results();
    let layout = json!({
        "numa_node": 0, "ssd_list": drives, "distribution": roles,
        "cpu_mask": "0x18", "isolated": [3, 4], "l_cores": "0@3,1@4",
    });
    let memory = json!({"numa_node": 0, "ssd_list": drives, "huge_page_memory": HUGEPAGE_BYTES});
    for edit in [layout, memory] {
        assert_eq!(post("persist_node_config", edit).results(), true);
    }
    assert_eq!(post("set_hugepages", json!({})).results(), true);
    start_body(&slot())
}

pub fn start_body(slot: &Value) -> Value {
    json!({
        "l_cores": slot["l-cores"], "ssd_pcie": slot["ssd_pcis"], "socket": 0,
        "spdk_mem": slot["huge_page_memory"], "total_mem": slot["huge_page_memory"],
        "system_mem": slot["sys_memory"], "namespace": NAMESPACE, "timeout": 300,
        // No registry has the proxy's image, so a pod that used it would not start.
        "spdk_image": SPDK_IMAGE, "spdk_proxy_image": "localhost/simplyblock:absent",
        "cluster_id": CLUSTER_ID, "cluster_mode": "kubernetes", "cluster_ip": GATEWAY,
        "server_ip": NODE_ADDRESS, "rpc_port": RPC_PORT, "multi_threading_enabled": true,
        "rpc_username": USERNAME, "rpc_password": PASSWORD,
    })
}
