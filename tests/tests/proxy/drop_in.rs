//! `spdk-agent proxy` obeys the environment variables of simplyblock's Python proxy.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;

use spdk_agent_tests::http::{Endpoint, Failure};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{
    Agent, Launch, OPS_PORT, Process, RPC_PORT, Sandbox, Spdk, eventually, run,
};

use crate::fixtures::{assert_serves, create, gated, open_gate, ping};

fn proxy(variables: &[(&str, &str)]) -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let agent = Launch::proxy(&sandbox, spdk.socket()).envs(variables.iter().copied()).start();
    (spdk, agent)
}

/// Starts a proxy with no ops port, as simplyblock's pod does. It must serve `endpoint`.
#[track_caller]
fn assert_serves_at(launch: Launch, endpoint: &Endpoint) -> Process {
    let mut process = Process::spawn(&mut launch.without("--ops-port").command());
    eventually("the port opens", || {
        process.assert_running();
        endpoint.is_open()
    });
    assert_eq!(endpoint.send(&create("reached")).expect("a response").result(), "reached");
    process
}

#[test]
fn server_ip_and_rpc_port_name_the_only_listener() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let address = Ipv4Addr::new(127, 0, 0, 7);
    let launch = Launch::proxy(&sandbox, spdk.socket())
        .env("SERVER_IP", address.to_string())
        .env("RPC_PORT", "8085");

    let _proxy = assert_serves_at(launch, &Endpoint::at((address, 8085)));

    for other in
        [Endpoint::local(8085), Endpoint::local(OPS_PORT), Endpoint::at((address, OPS_PORT))]
    {
        assert!(!other.is_open(), "{other:?}");
    }
}

#[test]
fn an_rpc_port_that_is_no_number_means_8080() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    assert_serves_at(
        Launch::proxy(&sandbox, spdk.socket()).env("RPC_PORT", "None"),
        &Endpoint::local(8080),
    );
}

#[test]
fn the_socket_follows_from_the_port_by_default() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    sandbox.cover("/mnt");
    fs::create_dir("/mnt/ramdisk").unwrap();
    symlink(spdk.socket().parent().unwrap(), format!("/mnt/ramdisk/spdk_{RPC_PORT}")).unwrap();

    let launch = Launch::proxy(&sandbox, spdk.socket()).without("RPC_SOCK_PATH");
    assert_serves_at(launch, &Endpoint::local(RPC_PORT));
}

#[test]
fn it_does_not_start_without_credentials() {
    let sandbox = Sandbox::enter();
    let launch = Launch::proxy(&sandbox, &sandbox.path("spdk.sock"));
    let proxy = run(&mut launch.without("RPC_USERNAME").without("RPC_PASSWORD").command());

    assert_eq!(proxy.code, Some(2));
    assert!(
        proxy.stderr.contains("RPC_USERNAME") && proxy.stderr.contains("RPC_PASSWORD"),
        "{proxy:?}"
    );
}

#[test]
fn calls_run_concurrently_unless_multi_threading_is_explicitly_false() {
    for (value, second_call) in [
        (None, "sent"),
        (Some(""), "sent"),
        (Some("True"), "sent"),
        (Some("False"), "waiting"),
        (Some("0"), "waiting"),
    ] {
        let (_spdk, agent) =
            proxy(value.map(|value| ("MULTI_THREADING_ENABLED", value)).as_slice());
        let _callers = [agent.begin(&gated(), "sent"), agent.begin(&gated(), second_call)];
    }
}

#[test]
fn max_concurrent_spdk_bounds_the_calls_in_flight() {
    let (_spdk, agent) = proxy(&[("MAX_CONCURRENT_SPDK", "2")]);
    let _callers = ["sent", "sent", "waiting"].map(|stage| agent.begin(&gated(), stage));
    assert_eq!(agent.calls("sent").len(), 2);
}

#[test]
fn timeout_bounds_a_call() {
    let (_spdk, agent) = proxy(&[("TIMEOUT", "0.5")]);
    assert_eq!(agent.try_send(&gated()), Err(Failure::Dropped));
}

#[test]
fn spdk_timeout_margin_extends_a_sent_call() {
    let (spdk, agent) = proxy(&[("SPDK_TIMEOUT_MARGIN", "500.5")]);
    let mut caller = agent.begin(&gated().timeout(0.5), "sent");
    eventually("the default margin has passed", || {
        agent.calls("sent")[0]["age_seconds"].as_f64() > Some(1.1)
    });

    open_gate(&spdk);
    assert_eq!(caller.receive().unwrap().status, 200);
}

#[test]
fn keepalive_timeout_closes_an_idle_connection() {
    let (_spdk, agent) = proxy(&[("KEEPALIVE_TIMEOUT", "1")]);
    let mut connection = agent.rpc.begin(&ping());
    connection.receive().unwrap().result();
    assert_eq!(connection.receive(), Err(Failure::Dropped));
}

#[test]
fn max_concurrent_connections_bounds_the_connections() {
    let (_spdk, agent) = proxy(&[("MAX_CONCURRENT_CONNECTIONS", "2")]);
    let _callers = [(); 2].map(|()| agent.begin(&gated(), "sent"));
    assert_eq!(agent.try_send(&ping()), Err(Failure::Dropped));
}

#[test]
fn tls_is_off_as_deployments_spell_it() {
    let (_spdk, agent) = proxy(&[
        ("SB_TLS_SERVE", "False"),
        ("SB_TLS_CLIENT_AUTH", "disabled"),
        ("SB_TLS_CONNECT", "disabled"),
        ("SB_TLS_PROVIDER", "None"),
    ]);
    assert_serves(&agent);
}

#[test]
fn sb_names_ignore_case() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let authority = Authority::new(&sandbox, "cluster");
    let secret = MountedSecret::new(&sandbox, &authority.issue("server"), &authority);
    let mut launch = Launch::proxy(&sandbox, spdk.socket());
    for (name, value) in secret.server_environment("disabled") {
        launch = launch.env(&name.to_lowercase(), value);
    }
    assert_serves_at(launch, &Endpoint::local(RPC_PORT).with_tls(authority.client(None)));
}
