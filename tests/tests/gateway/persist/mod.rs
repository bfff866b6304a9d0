//! A configuration that comes back.

mod by_hand;
mod ending;
mod relay;
mod restoring;
mod saving;
mod spdk_tools;
mod volumes;

use std::fs::{self, File};
use std::path::PathBuf;

use serde_json::{Value, json};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Agent, Finished, Launch, Sandbox, Spdk, agent_binary, run, wait_for};

use self::relay::Relay;
use crate::rig::{create, creation};

const NQN: &str = "nqn.2016-06.io.spdk:kept";
const SAVED: &str = "state/spdk-config/4422/config.json";

fn persisting(sandbox: &Sandbox, socket: &std::path::Path) -> Launch {
    Launch::run(sandbox, socket).switch("--persist")
}

/// It returns after the first save.
fn serving() -> (Sandbox, Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let agent = persisting(&sandbox, spdk.socket()).start();
    wait_for("the first save", || (report(&agent)["saves"] == 1).then_some(()));
    (sandbox, spdk, agent)
}

fn relayed() -> (Sandbox, Spdk, Relay, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let relay = Relay::new(&sandbox, &spdk, None);
    let agent = persisting(&sandbox, &relay.socket).start();
    wait_for("the first save", || (report(&agent)["saves"] == 1).then_some(()));
    (sandbox, spdk, relay, agent)
}

fn call(agent: &Agent, method: &str, params: Value) -> Value {
    agent.send(&Request::call(method, params)).result()
}

fn blank_disk(sandbox: &Sandbox) -> PathBuf {
    let path = sandbox.path("disk");
    File::create(&path).unwrap().set_len(64 << 20).unwrap();
    path
}

/// A store on a file, with these volumes.
fn make_volumes(agent: &Agent, names: &[&str]) {
    let disk = json!({"name": "disk", "filename": blank_disk(&agent.sandbox), "block_size": 4096});
    call(agent, "bdev_aio_create", disk);
    call(agent, "bdev_lvol_create_lvstore", json!({"bdev_name": "disk", "lvs_name": "store"}));
    for name in names {
        let volume = json!({"lvs_name": "store", "lvol_name": name, "size_in_mib": 8});
        call(agent, "bdev_lvol_create", volume);
    }
}

/// A volume on a file, exported on two ports, and the null bdev `plain`.
fn export_a_volume(agent: &Agent) {
    make_volumes(agent, &["data"]);
    agent.send(&create("plain")).result();
    call(agent, "nvmf_create_transport", json!({"trtype": "tcp"}));
    call(agent, "nvmf_create_subsystem", json!({"nqn": NQN, "allow_any_host": true}));
    let namespace = json!({"nqn": NQN, "namespace": {"bdev_name": "store/data"}});
    call(agent, "nvmf_subsystem_add_ns", namespace);
    for port in ["4420", "4421"] {
        let address =
            json!({"trtype": "tcp", "adrfam": "ipv4", "traddr": "127.0.0.1", "trsvcid": port});
        call(agent, "nvmf_subsystem_add_listener", json!({"nqn": NQN, "listen_address": address}));
    }
}

/// What `save_config` would list, asked past the agent.
fn live(spdk: &Spdk) -> Value {
    let mut connection = spdk.connect();
    let subsystems = connection.call("framework_get_subsystems", Value::Null);
    let names = subsystems.as_array().unwrap().iter().map(|it| &it["subsystem"]);
    Value::from_iter(names.map(|name| {
        let config = connection.call("framework_get_config", json!({"name": name}));
        json!({"subsystem": name, "config": config})
    }))
}

fn saved_text(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path(SAVED)).unwrap()
}

fn saved(sandbox: &Sandbox) -> Value {
    serde_json::from_str::<Value>(&saved_text(sandbox)).unwrap()["subsystems"].take()
}

fn copy(sandbox: &Sandbox, name: &str) -> Option<String> {
    fs::read_to_string(sandbox.path(SAVED).with_file_name(name)).ok()
}

fn report(agent: &Agent) -> Value {
    agent.instance()["persistence"].take()
}

#[track_caller]
fn await_report(agent: &Agent, state: &str) -> Value {
    wait_for(state, || Some(report(agent)).filter(|report| report["state"] == state))
}

/// Kills SPDK, and returns once the agent has seen that.
fn crash(spdk: &mut Spdk, agent: &Agent) {
    spdk.kill();
    wait_for("the crash is seen", || (agent.instance()["state"] != "up").then_some(()));
}

/// `spdk-agent config`, for the instance on the usual port.
fn config(sandbox: &Sandbox, spdk: &Spdk, arguments: &[&str]) -> Finished {
    let mut command = sandbox.command(agent_binary());
    command.arg("config").args(arguments).arg("--spdk-socket").arg(spdk.socket());
    run(command.arg("--state-dir").arg(sandbox.path("state")))
}
