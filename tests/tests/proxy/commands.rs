//! `demo`, `rpc` and `status`.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::{
    Finished, Launch, OPS_PORT, PASSWORD, Process, RPC_PORT, Sandbox, Spdk, USERNAME, agent_binary,
    eventually, run, wait_for,
};

use crate::fixtures::{gated, serving};
use crate::tls::TlsServer;

const NULL_BDEV: &str = r#"{"name": "made", "num_blocks": 8, "block_size": 512}"#;

fn spdk_agent(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(agent_binary());
    command.args(arguments);
    command
}

fn rpc_over(scheme: &str, sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command =
        spdk_agent(sandbox, &["rpc", "--url", &format!("{scheme}://127.0.0.1:{RPC_PORT}")]);
    command.args(arguments).env("RPC_USERNAME", USERNAME).env("RPC_PASSWORD", PASSWORD);
    command
}

#[track_caller]
fn assert_fails(program: Finished, code: i32, cause: &str) {
    assert_eq!((program.code, program.stdout.as_str()), (Some(code), ""), "{program:?}");
    assert!(program.stderr.contains(cause), "{program:?} does not mention {cause:?}");
}

#[test]
fn the_demo_prints_a_curl_line_that_works_and_leaves_nothing_behind() {
    let sandbox = Sandbox::enter();
    let mut demo = Process::spawn(&mut spdk_agent(&sandbox, &["demo"]));
    let line = wait_for("the demo prints a curl line", || {
        demo.assert_running();
        demo.stdout().lines().find(|line| line.starts_with("curl ")).map(str::to_owned)
    });

    let reply = run(sandbox.command("sh").args(["-c", &line])).json();
    assert!(!reply["result"].is_null(), "{reply}");
    assert!(demo.stdout().contains("simulator"), "the demo must not pass for SPDK");

    demo.signal(Signal::SIGINT);
    assert_eq!(demo.wait().code(), Some(0));
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn rpc_calls_a_socket() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::running(&sandbox);
    let socket = spdk.socket().to_owned();
    let rpc = |arguments: &[&str]| {
        run(spdk_agent(&sandbox, &["rpc", "--spdk-socket"]).arg(&socket).args(arguments))
    };

    assert_eq!(rpc(&["spdk_get_version"]).json(), spdk.call("spdk_get_version", Value::Null));
    assert_eq!(rpc(&["bdev_null_create", NULL_BDEV]).json(), "made");
    assert_eq!(spdk.bdevs(), ["made"]);

    assert_fails(rpc(&["no_such_method"]), 1, "Method not found");
    assert_fails(rpc(&["bdev_null_create", "{"]), 2, "JSON");
    spdk.freeze();
    assert_fails(rpc(&["spdk_get_version", "--timeout", "0.5"]), 1, "outcome unknown");
    spdk.kill();
    assert_fails(rpc(&["spdk_get_version"]), 1, "not sent");
}

#[test]
fn rpc_calls_a_url_and_explains_failures() {
    let (mut spdk, agent) = serving(&[]);
    let rpc = |arguments| rpc_over("http", &agent.sandbox, arguments);

    assert_eq!(run(&mut rpc(&["bdev_null_create", NULL_BDEV])).json(), "made");
    assert_eq!(spdk.bdevs(), ["made"]);

    assert_fails(run(&mut rpc(&["no_such_method"])), 1, "Method not found");
    assert_fails(run(rpc(&["spdk_get_version"]).env("RPC_PASSWORD", "wrong")), 1, "401");
    spdk.kill();
    assert_fails(run(&mut rpc(&["spdk_get_version"])), 1, "not sent");
}

#[test]
fn rpc_speaks_mutual_tls() {
    let TlsServer { agent, spdk, authority, .. } = TlsServer::start("required", &[]);
    let rpc = |identity| {
        let mut command = rpc_over("https", &agent.sandbox, &["bdev_null_create", NULL_BDEV]);
        run(command.envs(authority.client_environment(identity)))
    };

    assert_eq!(rpc(None).code, Some(1));
    assert_eq!(rpc(Some(&authority.issue("operator"))).json(), "made");
    assert_eq!(spdk.bdevs(), ["made"]);
}

#[test]
fn status_reports_to_people_and_to_programs() {
    let (_spdk, agent) = serving(&[]);
    let _caller = agent.begin(&gated(), "sent");

    let table = run(&mut spdk_agent(&agent.sandbox, &["status"])).success();
    for word in ["4422", "up", "bdev_get_bdevs"] {
        assert!(table.contains(word), "{word} is missing from:\n{table}");
    }

    let status = run(&mut spdk_agent(&agent.sandbox, &["status", "--json"])).json();
    let instance = &status["instances"][0];
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!((&instance["port"], &instance["state"]), (&json!(RPC_PORT), &json!("up")));
    assert_eq!(instance["calls"][0]["method"], "bdev_get_bdevs");
}

#[test]
fn status_fails_without_an_agent() {
    assert_fails(
        run(&mut spdk_agent(&Sandbox::enter(), &["status", "--ops-port", "9999"])),
        1,
        "9999",
    );
}

#[test]
fn rpc_takes_an_instances_address_and_credentials_from_the_file() {
    let sandbox = Sandbox::enter();
    let spdks = ["a.sock", "b.sock"].map(|socket| Spdk::new(&sandbox, socket).started());
    let [first, second] = spdks.each_ref().map(|spdk| spdk.socket().display());
    let shared = "rpc_username = 'all'\nrpc_password = 'shared'\n";
    let plain = format!("[[instances]]\nport = 4423\nsocket = '{first}'\n");
    let own = format!(
        "[[instances]]\nport = 4424\nsocket = '{second}'\nlisten = '127.0.0.2'\n\
         username = 'own'\npassword = 'its own'\n"
    );
    let both = sandbox.write("both.toml", format!("{shared}{plain}{own}"));
    let agent = Launch::daemon(&sandbox).flag("--config", &both).spawn();
    eventually("the agent listens", || Endpoint::local(OPS_PORT).is_open());
    [4423, 4424].into_iter().for_each(|port| agent.await_ready(port));
    let rpc = |file: &Path, flags: &[&str]| {
        let mut command = spdk_agent(&sandbox, &["rpc", "spdk_get_version"]);
        command.args(flags).arg("--config").arg(file);
        command
    };

    run(&mut rpc(&both, &["--rpc-port=4423"])).success();
    run(&mut rpc(&both, &["--rpc-port=4424"])).success();
    run(&mut rpc(&sandbox.write("one.toml", own), &[])).success();
    let mut by_url = rpc(&both, &["--url=127.0.0.2:4424"]);
    run(&mut by_url).success();
    assert_fails(run(by_url.env("RPC_USERNAME", "own").env("RPC_PASSWORD", "wrong")), 1, "401");
}
