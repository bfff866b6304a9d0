//! SIGTERM finishes the calls in flight, within a deadline.

use nix::sys::signal::Signal;
use spdk_agent_tests::eventually;
use spdk_agent_tests::http::Failure;

use crate::fixtures::{NEVER, create, gated, open_gate, ping, serving};

#[test]
fn calls_in_flight_finish_while_new_ones_are_refused() {
    let (spdk, mut agent) =
        serving(&[("--shutdown-timeout", NEVER), ("--max-concurrent-calls", "1")]);
    let mut sent = agent.begin(&gated(), "sent");
    let mut waiting = agent.begin(&create("waiting"), "waiting");

    agent.process.signal(Signal::SIGTERM);
    eventually("the port closes", || !agent.rpc.is_open());
    open_gate(&spdk);

    assert_eq!(sent.receive().unwrap().result()[0]["name"], "gate");
    assert_eq!(waiting.receive().unwrap().result(), "waiting");
    assert_eq!(agent.process.wait().code(), Some(0));
    assert_eq!(spdk.bdevs(), ["gate", "waiting"]);
}

#[test]
fn idle_and_silent_peers_do_not_hold_it_up() {
    let (_spdk, mut agent) = serving(&[("--shutdown-timeout", NEVER), ("--header-timeout", NEVER)]);
    let _silent = agent.rpc.connect().unwrap();
    let mut idle = agent.rpc.begin(&ping());
    idle.receive().unwrap().result();

    agent.process.signal(Signal::SIGTERM);
    assert_eq!(agent.process.wait().code(), Some(0));
}

#[test]
fn a_call_that_outlasts_the_deadline_is_dropped() {
    let (_spdk, mut agent) = serving(&[("--shutdown-timeout", "200ms")]);
    let mut caller = agent.begin(&gated(), "sent");

    agent.process.signal(Signal::SIGTERM);

    assert_eq!(caller.receive(), Err(Failure::Dropped));
    assert_eq!(agent.process.wait().code(), Some(1));
}
