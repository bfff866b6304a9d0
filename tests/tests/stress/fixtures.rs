//! The set-ups that the tests share.

use std::process::Command;

use serde_json::{Value, json};
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::{
    Agent, Launch, OPS_PORT, PASSWORD, Sandbox, Spdk, USERNAME, agent_binary, eventually,
};

pub const DAEMONS: [&str; 4] = ["run", "proxy", "demo", "controller"];

pub fn call(method: &str) -> Request {
    Request::call(method, Value::Null)
}

/// A simulator that has simplyblock's methods.
pub fn simulator(sandbox: &Sandbox) -> Spdk {
    Spdk::new(sandbox, "spdk.sock").simulated().flavor("simplyblock").started()
}

pub fn serving() -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = simulator(&sandbox);
    let agent = Launch::run(&sandbox, spdk.socket()).start();
    (spdk, agent)
}

/// `spdk-agent run` with an instance on each of `ports`. No timeout rids it of a peer.
pub fn with_instances(sandbox: &Sandbox, ports: &[u16]) -> (Vec<Spdk>, Launch) {
    let start = |port| Spdk::new(sandbox, format!("{port}.sock")).simulated().flavor("simplyblock");
    let spdks = Vec::from_iter(ports.iter().map(|port| start(port).started()));
    let credentials = format!("username = {USERNAME:?}\npassword = {PASSWORD:?}\n");
    let table = |(port, spdk): (&u16, &Spdk)| {
        format!("[[instances]]\nport = {port}\nsocket = {:?}\n{credentials}", spdk.socket())
    };
    let config =
        sandbox.write("config.toml", String::from_iter(ports.iter().zip(&spdks).map(table)));
    let launch = Launch::daemon(sandbox)
        .flag("--config", config)
        .flags(&["--header-timeout", "--body-timeout", "--write-timeout"].map(|it| (it, "3600")));
    (spdks, launch)
}

/// One of [`DAEMONS`], on the usual ports. The controller's API server is a closed port.
pub fn daemon(name: &str, sandbox: &Sandbox, spdk: &Spdk) -> Command {
    let mut command = sandbox.command(agent_binary());
    match name {
        "run" => return Launch::run(sandbox, spdk.socket()).command(),
        "proxy" => return Launch::proxy(sandbox, spdk.socket()).command(),
        "controller" => {
            let config = json!({
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "storage"}}],
                "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}],
            });
            let config = sandbox.write("kubeconfig", config.to_string());
            command.arg(name).arg("--kubeconfig").arg(config)
        }
        _ => command.arg(name),
    };
    command
}

#[track_caller]
pub fn await_ok(path: &str) {
    eventually(&format!("{path} gives 200"), || {
        Endpoint::local(OPS_PORT).send(&Request::get(path)).is_ok_and(|it| it.status == 200)
    });
}
