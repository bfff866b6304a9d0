//! A call runs at most once, and is never sent after its caller has given up.

use std::time::{Duration, Instant};

use serde_json::json;
use spdk_agent_tests::eventually;
use spdk_agent_tests::http::{Failure, Request};

use crate::fixtures::{
    NEVER, call, create, gated, open_gate, scripted, serving, serving_one_at_a_time,
};

const ONE_AT_A_TIME: (&str, &str) = ("--max-concurrent-calls", "1");

#[test]
fn a_sent_call_ends_after_the_callers_timeout_times_the_margin() {
    let (_spdk, agent) = serving(&[]);
    let start = Instant::now();
    assert_eq!(agent.try_send(&gated().timeout(0.5)), Err(Failure::Dropped));
    assert!(start.elapsed() >= Duration::from_secs(1), "the default margin is 2");

    let problem = agent.send(&gated().timeout(0.5).explained()).problem();
    assert_eq!(problem.summary(), (504, "timeout", true));
}

#[test]
fn a_reply_within_the_margin_is_delivered() {
    let (spdk, agent) = serving(&[("--timeout-margin", "1000")]);
    let mut caller = agent.begin(&gated().timeout(0.5), "sent");
    eventually("twice the timeout has passed", || {
        agent.calls("sent")[0]["age_seconds"].as_f64() > Some(1.1)
    });

    open_gate(&spdk);
    assert_eq!(caller.receive().unwrap().result()[0]["name"], "gate");
}

#[test]
fn the_agents_timeout_caps_and_replaces_the_callers() {
    let (_spdk, agent) = serving(&[("--timeout", "1")]);
    let start = Instant::now();
    let requests =
        [NEVER, "1e308", "None", "0", "-5", "nan", "inf", ""].map(|value| gated().timeout(value));
    let requests: Vec<Request> = requests.into_iter().chain([gated()]).collect();
    let callers: Vec<_> =
        requests.iter().map(|request| agent.rpc.begin(&request.clone().explained())).collect();

    for (mut caller, request) in callers.into_iter().zip(requests) {
        let problem = caller.receive().unwrap().problem();
        assert_eq!(problem.summary(), (504, "timeout", true), "{request:?}");
    }
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_call_that_times_out_in_the_queue_is_never_sent() {
    // A waiting call gets no margin: with this one it would outlast the test.
    let (spdk, agent) = serving_one_at_a_time(&[("--timeout-margin", NEVER)]);
    let mut blocker = agent.begin(&gated(), "sent");

    assert_eq!(agent.try_send(&create("late").timeout(0.2)), Err(Failure::Dropped));
    let problem = agent.send(&create("later").timeout(0.2).explained()).problem();
    assert_eq!(problem.summary(), (504, "timeout", false));

    open_gate(&spdk);
    blocker.receive().unwrap().result();
    agent.send(&create("next")).result();
    assert_eq!(spdk.bdevs(), ["gate", "next"]);
}

#[test]
fn a_waiting_call_whose_caller_hung_up_is_never_sent() {
    let (spdk, agent) = serving(&[ONE_AT_A_TIME]);
    let _blocker = agent.begin(&gated(), "sent");
    let impatient = agent.begin(&create("impatient"), "waiting");
    let mut patient = agent.begin(&create("patient"), "waiting");

    drop(impatient);
    open_gate(&spdk);

    assert_eq!(patient.receive().unwrap().result(), "patient");
    assert_eq!(spdk.bdevs(), ["gate", "patient"]);
}

#[test]
fn a_caller_who_hangs_up_frees_its_place_in_the_queue() {
    let (_spdk, agent) = serving(&[ONE_AT_A_TIME]);
    let _blocker = agent.begin(&gated(), "sent");
    drop(agent.begin(&create("impatient"), "waiting"));
    agent.await_calls("waiting", 0);
}

#[test]
fn a_late_reply_goes_to_nobody() {
    let (spdk, agent) = scripted(&[ONE_AT_A_TIME]);
    let mut first_caller = agent.rpc.begin(&call("first").timeout(0.5));
    let first = spdk.next_request();
    assert_eq!(first_caller.receive(), Err(Failure::Dropped));

    // Both calls have id 1, so only the connection tells their replies apart.
    let mut second_caller = agent.rpc.begin(&call("second"));
    let second = spdk.next_request();
    assert_eq!(second.method, "second");
    first.reply(json!("for the first"));
    agent.await_calls("abandoned", 0);
    second.reply(json!("for the second"));

    assert_eq!(second_caller.receive().unwrap().result(), "for the second");
    assert!(spdk.is_idle(), "a call was sent again");
}

#[test]
fn the_reply_to_a_caller_who_hung_up_goes_to_nobody() {
    let (spdk, agent) = scripted(&[ONE_AT_A_TIME]);
    let first_caller = agent.rpc.begin(&call("first"));
    let first = spdk.next_request();
    drop(first_caller);

    let mut second_caller = agent.rpc.begin(&call("second"));
    first.reply(json!("for the first"));
    spdk.next_request().reply(json!("for the second"));

    assert_eq!(second_caller.receive().unwrap().result(), "for the second");
}

#[test]
fn a_call_that_timed_out_on_a_frozen_spdk_may_still_run() {
    let (spdk, agent) = serving(&[]);
    spdk.freeze();
    let problem = agent.send(&create("unknown").timeout(0.5).explained()).problem();
    assert_eq!(problem.summary(), (504, "timeout", true));

    spdk.thaw();
    agent.await_calls("abandoned", 0);
    assert_eq!(spdk.bdevs(), ["unknown"]);
}
