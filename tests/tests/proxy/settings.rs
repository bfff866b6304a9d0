//! Flags, environment and the file: their order, their faults, and several instances.

use std::net::TcpListener;
use std::path::Path;

use spdk_agent_tests::http::{Endpoint, Failure, basic_auth};
use spdk_agent_tests::{Launch, OPS_PORT, RPC_PORT, Sandbox, Spdk, agent_binary, run};

use crate::fixtures::{call_of_length, create, serving};

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let file = sandbox.write("agent.toml", "max_request_bytes = 1001\n");
    let with_file = || Launch::run(&sandbox, spdk.socket()).flag("--config", &file);
    let with_variable = || with_file().env("SPDK_AGENT_MAX_REQUEST_BYTES", "1002");
    let with_flag = with_variable().flag("--max-request-bytes", "1003");

    for (launch, limit) in [(with_file(), 1001), (with_variable(), 1002), (with_flag, 1003)] {
        let agent = launch.start();
        assert_eq!(agent.send(&call_of_length(limit)).status, 200, "{limit}");
        assert_eq!(agent.send(&call_of_length(limit + 1)).status, 413, "{limit}");
    }
}

#[test]
fn all_bad_values_are_reported_in_one_go() {
    let sandbox = Sandbox::enter();
    let launch = Launch::run(&sandbox, &sandbox.path("spdk.sock"))
        .flag("--timeout-margin", "wide")
        .env("MAX_CONCURRENT_SPDK", "0")
        .env("SB_TLS_CLIENT_AUTH", "maybe")
        .flag(
            "--config",
            sandbox.write("agent.toml", "body_timeout = \"soon\"\nlisen = \"::1\"\n"),
        );

    let agent = run(&mut launch.command());

    assert_eq!(agent.code, Some(2));
    for name in
        ["--timeout-margin", "MAX_CONCURRENT_SPDK", "SB_TLS_CLIENT_AUTH", "body_timeout", "lisen"]
    {
        assert!(agent.stderr.contains(name), "{name} is missing from:\n{}", agent.stderr);
    }
}

#[test]
fn an_ops_port_that_is_taken_is_fatal() {
    let sandbox = Sandbox::enter();
    let _squatter = TcpListener::bind(("127.0.0.1", OPS_PORT)).unwrap();
    let agent = run(&mut Launch::daemon(&sandbox).command());

    assert_eq!(agent.code, Some(1));
    assert!(agent.stderr.contains(&OPS_PORT.to_string()), "{agent:?}");
}

#[test]
fn no_rpc_port_opens_without_an_instance() {
    let agent = Launch::daemon(&Sandbox::enter()).spawn();
    assert_eq!(agent.ops.get("/status").json()["instances"], serde_json::json!([]));
    assert!(!agent.rpc.is_open());
}

#[test]
fn logs_can_be_json() {
    let (_spdk, agent) = serving(&[("--log-format", "json")]);
    let log = agent.process.log();
    let first = log.lines().next().expect("the agent logs its start");
    assert!(serde_json::from_str::<serde_json::Value>(first).unwrap()["level"].is_string());
}

#[test]
fn instances_from_the_file_are_independent() {
    let sandbox = Sandbox::enter();
    let [mut first, second] =
        ["first.sock", "second.sock"].map(|socket| Spdk::new(&sandbox, socket).started());
    let instance = |port: u16, spdk: &Spdk| {
        let socket = spdk.socket().display();
        format!(
            "[[instances]]
            port = {port}
            socket = '{socket}'
            username = 'user'
            password = 'for-{port}'
            "
        )
    };
    let file = sandbox.write("agent.toml", instance(RPC_PORT, &first) + &instance(4423, &second));
    let agent = Launch::daemon(&sandbox).flag("--config", file).start();
    agent.await_ready(4423);
    let send = |port, password, name| {
        let request = create(name).header("Authorization", basic_auth("user", password));
        Endpoint::local(port).send(&request).map(|response| response.status)
    };

    assert_eq!(send(RPC_PORT, "for-4422", "one"), Ok(200));
    assert_eq!(send(4423, "for-4422", "misdirected"), Ok(401));
    assert_eq!(first.bdevs(), ["one"]);

    first.kill();
    assert_eq!(send(RPC_PORT, "for-4422", "lost"), Err(Failure::Dropped));
    assert_eq!(send(4423, "for-4423", "two"), Ok(200));
    assert_eq!(second.bdevs(), ["two"]);
}

#[test]
fn a_file_that_cannot_be_read_draws_no_complaint_about_what_it_may_set() {
    let sandbox = Sandbox::enter();
    let broken = sandbox.write("broken.toml", "max_lvol = 10\nrpc_username = \"admin\n");
    let complaints = |command: &[&str], file: &Path| {
        let finished = run(sandbox.command(agent_binary()).args(command).arg("--config").arg(file));
        assert_eq!(finished.code, Some(2));
        Vec::from_iter(finished.stderr.lines().skip(1).map(str::to_owned))
    };
    for (file, cause) in [(&broken, "line 2"), (&sandbox.path("absent.toml"), "cannot read")] {
        for command in [&["configure", "--dry-run"][..], &["proxy"]] {
            let lines = complaints(command, file);
            assert!(matches!(&lines[..], [only] if only.contains(cause)), "{lines:?}");
        }
    }
    let lines = complaints(&["proxy", "--timeout-margin=wide"], &broken);
    assert!(matches!(&lines[..], [_, flag] if flag.contains("--timeout-margin")), "{lines:?}");
}
