//! Calls that SPDK never answers keep their connections, whichever process sent them.

use serde_json::Value;
use spdk_agent_tests::http::{Failure, Request};
use spdk_agent_tests::{Agent, Launch, RPC_PORT, Spdk, eventually};

use crate::fixtures::{NEVER, assert_serves, create, gated, open_gate, serving};

/// Short waits: 0.3 s is urgent, and 0.5 s is normal.
const FLAGS: [(&str, &str); 2] = [("--urgent-timeout", "0.3"), ("--timeout-margin", "1")];

/// Sends 16 normal calls that hang, and waits until they have timed out.
fn time_out(agent: &Agent, request: impl Fn(usize) -> Request) {
    let callers =
        Vec::from_iter((0..16).map(|number| agent.rpc.begin(&request(number).timeout(0.5))));
    for mut caller in callers {
        assert_eq!(caller.receive(), Err(Failure::Dropped));
    }
}

fn hang_calls_until_unready(agent: &Agent, cause: &str) {
    eventually(&format!("readiness says: {cause}"), || {
        time_out(agent, |_| gated());
        is_unready(agent, cause)
    });
}

fn is_unready(agent: &Agent, cause: &str) -> bool {
    let response = agent.ops.get(&format!("/readyz/{RPC_PORT}"));
    response.status == 503 && response.body.contains(cause)
}

#[track_caller]
fn assert_only_normal_calls_are_stuck(agent: &Agent, name: &str) {
    hang_calls_until_unready(agent, "SPDK takes no more connections");
    assert_serves(agent);
    let urgent = Request::call("rpc_get_methods", Value::Null).timeout(0.3);
    eventually("an urgent call gets through", || agent.try_send(&urgent).is_ok());
    time_out(agent, |number| create(&format!("{name}-{number}")));
    let problem = agent.send(&create(name).timeout(0.5).explained()).problem();
    assert_eq!(problem.summary(), (504, "timeout", false));
}

fn launch(agent: &Agent, spdk: &Spdk) -> Launch {
    Launch::run(&agent.sandbox, spdk.socket()).flags(&FLAGS)
}

#[test]
fn lanes_and_readiness_hold_through_two_handovers_and_a_kill_and_no_timed_out_call_runs() {
    let (spdk, first) = serving(&FLAGS);
    let mut past_the_agent = spdk.connect();
    past_the_agent.call("spdk_get_version", Value::Null);
    hang_calls_until_unready(&first, "calls that SPDK has not finished");

    let second = first.succeeded_by(launch(&first, &spdk));
    drop(first);
    assert_only_normal_calls_are_stuck(&second, "second");

    // These must not take the connections that their agent leaves to its successor.
    let waiting = Vec::from_iter((0..8).map(|_| second.begin(&gated().timeout(NEVER), "waiting")));
    let third = launch(&second, &spdk).spawn();
    eventually("the third agent has the ports", || third.calls("waiting").is_empty());
    assert_serves(&third);
    drop((second, waiting));
    assert_only_normal_calls_are_stuck(&third, "third");

    let next = launch(&third, &spdk);
    drop(third);
    let fourth = next.spawn();
    assert_only_normal_calls_are_stuck(&fourth, "fourth");

    let gate = serde_json::json!({"name": "gate", "num_blocks": 8, "block_size": 512});
    past_the_agent.call("bdev_null_create", gate);
    fourth.await_ready(RPC_PORT);
    assert_eq!(fourth.send(&create("timely")).result(), "timely");
    assert_eq!(spdk.bdevs(), ["gate", "timely"]);
}

#[test]
fn other_clients_that_fill_spdk_leave_each_lane_its_connections() {
    let (spdk, agent) = serving(&FLAGS);
    let others = [(); 64].map(|()| spdk.connect());
    assert_eq!(agent.send(&create("first")).result(), "first");
    assert_only_normal_calls_are_stuck(&agent, "late");

    drop(others);
    agent.await_ready(RPC_PORT);
    assert_eq!(spdk.bdevs(), ["first"]);
}

#[test]
fn hung_calls_whose_callers_have_left_block_nobody() {
    let (_spdk, agent) = serving(&[]);
    drop([(); 16].map(|()| agent.begin(&gated(), "sent")));
    assert_eq!(agent.send(&create("next").timeout(20)).result(), "next");
    agent.await_calls("abandoned", 16);
    agent.await_ready(RPC_PORT);
}

#[test]
fn an_instance_whose_normal_places_all_hang_is_not_ready() {
    let (spdk, agent) = serving(&[]);
    let _callers = [(); 16].map(|()| agent.begin(&gated(), "sent"));
    eventually("readiness names the cause", || is_unready(&agent, "every normal place"));
    open_gate(&spdk);
    agent.await_ready(RPC_PORT);
}
