//! What the agent cannot read is named, and never taken for nothing.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use serde_json::json;
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::{Launch, Sandbox, agent_binary, eventually, run};

const NODE_API_PORT: u16 = 5000;

/// Leaves the start of the record of port 4420, and returns its path.
fn truncate_a_record(sandbox: &Sandbox) -> String {
    for folder in ["state/instances", "run/spdk_4420"] {
        fs::create_dir_all(sandbox.path(folder)).expect("create a folder");
    }
    let record = &include_str!("../../fixtures/instances/v1.json")[..200];
    sandbox.write("state/instances/4420.json", record).display().to_string()
}

#[test]
fn status_names_a_truncated_record() {
    let sandbox = Sandbox::enter();
    let path = truncate_a_record(&sandbox);
    let agent = Launch::daemon(&sandbox).spawn();

    let records = agent.ops.get("/status").json()["unreadable_records"].take();
    assert_eq!(records[0]["path"], path, "{records}");
    let shown = run(sandbox.command(agent_binary()).arg("status")).success();
    assert!(shown.contains(&path) && shown.contains("corrupt"), "{shown}");
}

#[test]
fn no_drive_is_changed_while_the_spdk_of_a_truncated_record_listens() {
    const DRIVE: &str = "0000:01:00.0";
    let sandbox = Sandbox::enter();
    let (path, host) = (truncate_a_record(&sandbox), FakeHost::new(sandbox.path("host")));
    host.nvme(DRIVE, "nvme1", "S1").namespace("nvme1n1", 64 << 20);
    let spdk = UnixListener::bind(sandbox.path("run/spdk_4420/spdk.sock")).unwrap();
    let _agent = Launch::daemon(&sandbox).flag("--host-root", host.root()).spawn();
    let bind = Request::post(json!({"device_pci": DRIVE}).to_string())
        .header("Content-Type", "application/json")
        .path("/snode/bind_device_to_nvme");
    let bind = || Endpoint::local(NODE_API_PORT).send(&bind).unwrap();

    let refusal = bind();
    assert!(refusal.status == 500 && refusal.body.contains(&path), "{refusal:?}");
    drop(spdk);
    eventually("the drive is free", || bind().status == 200);
}

#[test]
fn a_socket_that_cannot_be_tried_does_not_mean_that_spdk_is_down() {
    let sandbox = Sandbox::enter();
    let socket = sandbox.path("spdk.sock");
    symlink(&socket, &socket).unwrap();
    let host = FakeHost::new(sandbox.path("host"));
    let _agent = Launch::run(&sandbox, &socket).flag("--host-root", host.root()).spawn();
    let answer = Endpoint::local(NODE_API_PORT)
        .get("/snode/spdk_process_is_up?rpc_port=4422&cluster_id=5f2c9a1e");
    assert!(answer.status == 500 && answer.body.contains("spdk.sock"), "{answer:?}");
}

#[test]
fn a_variable_that_is_read_leniently_is_named_with_its_value() {
    let sandbox = Sandbox::enter();
    let socket = sandbox.path("spdk.sock");
    let odd = ("MULTI_THREADING_ENABLED", "nope");
    for (launch, (name, value)) in [
        (Launch::proxy(&sandbox, &socket), ("RPC_PORT", "44 22")),
        (Launch::proxy(&sandbox, &socket), odd),
        (Launch::run(&sandbox, &socket), odd),
    ] {
        let agent = launch.env(name, value).spawn();
        eventually("the warning is logged", || {
            agent
                .process
                .log()
                .lines()
                .any(|line| ["WARN", name, value].iter().all(|word| line.contains(word)))
        });
    }
}
