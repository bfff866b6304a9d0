//! A new agent takes the ports of the running one.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spdk_agent_tests::http::{Endpoint, Failure, Request};
use spdk_agent_tests::{Agent, Launch, Process, Sandbox, Spdk, agent_binary, eventually, run};

use crate::fixtures::{
    assert_serves, call, create, gated, open_gate, ping, scripted, serving, wedge_the_urgent_lane,
};

const SOCKET: &str = "run/handover-127.0.0.1-9422.sock";

/// Waits until an agent is in charge, and has let go of the lock that a successor needs.
fn await_office(sandbox: &Sandbox) {
    let socket = sandbox.path(SOCKET);
    eventually("an agent is in charge", || {
        socket.exists()
            && File::open(socket.with_extension("lock")).is_ok_and(|lock| lock.try_lock().is_ok())
    });
}

fn succeed(old: &Agent, spdk: &Spdk) -> Agent {
    old.succeeded_by(Launch::run(&old.sandbox, spdk.socket()))
}

fn workers(process: &Process) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.pid())).expect("list threads");
    let names = threads.flatten().flat_map(|it| std::fs::read_to_string(it.path().join("comm")));
    names.filter(|name| name.starts_with("tokio")).count()
}

#[test]
fn the_old_agent_finishes_its_calls_closes_kept_connections_and_waits_to_be_terminated() {
    let (spdk, mut old) = serving(&[]);
    let mut in_flight = old.begin(&gated(), "sent");
    let new = succeed(&old, &spdk);
    assert!(new.calls("sent").is_empty(), "the ops port is the new agent's");
    assert!(workers(&old.process) > 0);

    open_gate(&spdk);
    let response = in_flight.receive().unwrap();
    assert_eq!(
        (&response.result()[0]["name"], response.header("Connection")),
        (&"gate".into(), Some("close"))
    );

    eventually("the old agent has no workers, and so no connection to SPDK", || {
        workers(&old.process) == 0
    });
    old.process.assert_running();
    old.process.signal(Signal::SIGTERM);
    assert_eq!(old.process.wait().code(), Some(0));
    assert_serves(&new);
}

#[test]
fn the_old_agent_sends_its_waiting_calls_on_the_connections_that_it_has() {
    let (spdk, old) = scripted(&[("--max-concurrent-calls", "1")]);
    let callers = ["sent", "waiting", "waiting"].map(|stage| old.begin(&call("any"), stage));
    let _new = old.succeeded_by(Launch::run(&old.sandbox, spdk.socket()));

    let connections = callers.map(|mut caller| {
        let request = spdk.next_request();
        request.reply(json!(true));
        assert_eq!(caller.receive().unwrap().result(), true);
        request.connection
    });
    assert_eq!(connections.iter().max(), connections.first(), "a later one is new");
}

#[test]
fn the_old_agent_keeps_no_spare_connections_for_its_wedged_calls() {
    let (spdk, old) = serving(&[]);
    wedge_the_urgent_lane(&old);
    let slow = Request::call("bdev_get_bdevs", json!({"name": "slow", "timeout": 3_600_000}));
    let callers = [(); 16].map(|()| old.begin(&slow, "sent"));
    spdk.create_bdev("slow");
    callers.into_iter().for_each(|mut caller| drop(caller.receive().unwrap().result()));
    // It keeps the old agent from ending its term, which would close everything.
    let _long = old.begin(&gated(), "sent");

    let _new = succeed(&old, &spdk);
    let mut others = [(); 16].map(|()| spdk.connect());
    others.iter_mut().for_each(|other| drop(other.call("spdk_get_version", Value::Null)));
}

#[test]
fn the_old_agent_resumes_when_the_new_one_dies_and_no_connection_is_refused() {
    let (spdk, old) = serving(&[]);
    for (round, signal) in [Signal::SIGKILL, Signal::SIGTERM].into_iter().enumerate() {
        let mut new = succeed(&old, &spdk);
        new.process.signal(signal);
        new.process.wait();
        let name = format!("after-{round}");
        assert_eq!(old.send(&create(&name)).result(), name);
    }
}

#[test]
fn an_agent_that_stands_by_follows_its_successors_successor() {
    let (spdk, first) = serving(&[]);
    let second = succeed(&first, &spdk);
    let third = succeed(&second, &spdk);
    drop(second);
    assert_serves(&third);
    assert!(!first.process.log().contains("serving again"));
    drop(third);
    assert_serves(&first);
}

#[test]
fn a_new_agent_that_cannot_start_leaves_the_old_one_in_charge() {
    let (spdk, old) = serving(&[]);
    let _squatter = std::net::TcpListener::bind("127.0.0.1:4500").unwrap();
    let failed =
        run(&mut Launch::run(&old.sandbox, spdk.socket()).flag("--rpc-port", "4500").command());
    assert_eq!(failed.code, Some(1), "{failed:?}");
    assert_serves(&old);
    assert_serves(&succeed(&old, &spdk));
}

#[test]
fn a_port_that_the_new_agent_does_not_serve_is_closed() {
    let (spdk, old) = serving(&[]);
    let _new = Launch::run(&old.sandbox, spdk.socket()).flag("--rpc-port", "4500").spawn();
    eventually("the ports have moved", || !old.rpc.is_open() && Endpoint::local(4500).is_open());
}

#[test]
fn a_crashed_instance_is_still_crashed_after_a_handover() {
    let (mut spdk, old) = serving(&[]);
    spdk.kill();
    let new = succeed(&old, &spdk);
    new.await_state("crashed");
    assert_eq!(new.try_send(&ping()), Err(Failure::Dropped));
    assert_eq!(new.send(&call("jc_lease_renew")).status, 500);
}

#[test]
fn only_the_agents_user_may_use_the_handover_socket() {
    let (_spdk, agent) = serving(&[]);
    await_office(&agent.sandbox);
    let permissions = agent.sandbox.path(SOCKET).metadata().unwrap().permissions();
    assert_eq!(permissions.mode() & 0o777, 0o600);
}

#[test]
fn each_process_answers_for_its_own_health() {
    let sandbox = Sandbox::enter();
    let health = |socket: &str| {
        run(sandbox.command(agent_binary()).args(["health", "--health-socket", socket]))
    };
    let old = Launch::daemon(&sandbox).flag("--health-socket", "old.sock").spawn();
    await_office(&sandbox);

    old.process.freeze();
    let new =
        Process::spawn(&mut Launch::daemon(&sandbox).flag("--health-socket", "new.sock").command());
    eventually("the new agent lives, but is not ready", || {
        health("new.sock").stderr.contains("not ready: starting")
    });

    old.process.signal(Signal::SIGCONT);
    eventually("the new agent is ready", || health("new.sock").code == Some(0));
    health("old.sock").success();
    drop(new);
    assert_eq!(health("new.sock").code, Some(1));
    assert_eq!(old.ops.get("/readyz").status, 200);
}

#[test]
fn a_new_agent_can_start_while_a_terminated_one_finishes_its_calls() {
    let (spdk, mut old) = serving(&[("--shutdown-timeout", "3600")]);
    let mut in_flight = old.begin(&gated(), "sent");
    old.process.signal(Signal::SIGTERM);
    eventually("the ports close", || !old.rpc.is_open() && !old.ops.is_open());

    assert_serves(&Launch::run(&old.sandbox, spdk.socket()).start());
    open_gate(&spdk);
    in_flight.receive().unwrap().result();
    assert_eq!(old.process.wait().code(), Some(0));
}

#[test]
fn sigterm_does_not_cut_a_handover_short() {
    let (spdk, mut old) = serving(&[]);
    await_office(&old.sandbox);
    old.process.freeze();
    let mut caller = old.rpc.begin(&create("meanwhile"));
    let new = Process::spawn(&mut Launch::run(&old.sandbox, spdk.socket()).command());
    eventually("the new agent has knocked", || new.log().contains("taking over"));

    old.process.signal(Signal::SIGTERM);
    old.process.signal(Signal::SIGCONT);
    assert_eq!(old.process.wait().code(), Some(0));
    assert!(old.process.log().contains("standing by"));
    assert_eq!(caller.receive().unwrap().result(), "meanwhile");
    assert_serves(&old);
}
