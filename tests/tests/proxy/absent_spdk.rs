//! How a call fails while SPDK is stopped, starting, silent or crashed.
//!
//! The control plane acts on the difference. It retries a refusal, can take an
//! HTTP error for an empty result, and takes a 500 as proof that SPDK is dead.

use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use spdk_agent_tests::http::{Failure, Request};
use spdk_agent_tests::{Agent, Launch, Sandbox, ScriptedSpdk, Spdk, eventually, hold_spdks_lock};

use crate::fixtures::{ARBITER_METHODS, assert_serves, call, create, gated, ping, serving};

/// An agent whose SPDK has not started.
fn before_spdk(configure: impl FnOnce(Launch) -> Launch) -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::new(&sandbox, "spdk.sock");
    let agent = configure(Launch::run(&sandbox, spdk.socket())).spawn();
    (spdk, agent)
}

fn holding() -> (Spdk, Agent) {
    before_spdk(|launch| launch.switch("--hold"))
}

fn crashed(end: fn(&mut Spdk)) -> (Spdk, Agent) {
    let (mut spdk, agent) = serving(&[]);
    assert_serves(&agent);
    end(&mut spdk);
    agent.await_state("crashed");
    (spdk, agent)
}

#[track_caller]
fn assert_arbiter_is_dropped(agent: &Agent) {
    for method in ARBITER_METHODS {
        assert_eq!(agent.try_send(&call(method).timeout(0.2)), Err(Failure::Dropped), "{method}");
    }
}

#[test]
fn stopped_refuses_until_spdk_first_answers() {
    let (mut spdk, agent) = before_spdk(|launch| launch);
    agent.await_link("failed");
    assert_eq!(agent.instance()["state"], "stopped");
    assert_eq!(agent.try_send(&ping()), Err(Failure::Refused));

    spdk.start();
    agent.await_state("up");
    assert_serves(&agent);
}

#[test]
fn stopped_refuses_while_the_socket_listens_but_has_never_answered() {
    let (spdk, agent) = before_spdk(|launch| launch.flag("--stall-timeout", "200ms"));
    let _mute = UnixListener::bind(spdk.socket()).unwrap();
    agent.await_link("stalled");

    assert_eq!(agent.instance()["state"], "stopped");
    assert_eq!(agent.try_send(&ping()), Err(Failure::Refused));
}

#[test]
fn starting_holds_a_call_until_spdk_answers() {
    let (mut spdk, agent) = holding();
    assert_eq!(agent.instance()["state"], "starting");
    let mut caller = agent.begin(&create("held"), "waiting");

    spdk.start();
    assert_eq!(caller.receive().unwrap().result(), "held");
}

#[test]
fn starting_holds_a_call_only_as_long_as_its_caller_waits() {
    let (mut spdk, agent) = holding();
    assert_eq!(agent.try_send(&create("late").timeout(0.2)), Err(Failure::Dropped));
    let problem = agent.send(&create("later").timeout(0.2).explained()).problem();
    assert_eq!(problem.summary(), (504, "timeout", false));
    assert_arbiter_is_dropped(&agent);
    drop(agent.begin(&create("impatient"), "waiting"));

    spdk.start();
    agent.send(&create("next")).result();
    assert_eq!(spdk.bdevs(), ["next"]);
}

#[test]
fn with_hold_a_crash_counts_as_starting() {
    let (mut spdk, agent) = holding();
    spdk.start();
    assert_serves(&agent);

    spdk.kill();
    agent.await_state("starting");
    assert_arbiter_is_dropped(&agent);
    let mut caller = agent.begin(&create("held"), "waiting");

    spdk.start();
    assert_eq!(caller.receive().unwrap().result(), "held");
}

#[test]
fn silent_is_still_up_and_gets_its_calls() {
    let (spdk, agent) = serving(&[("--stall-timeout", "200ms")]);
    spdk.freeze();
    agent.await_link("stalled");
    assert_eq!(agent.instance()["state"], "up");

    let mut caller = agent.begin(&create("patient"), "sent");
    assert_eq!(agent.try_send(&ping().timeout(0.2)), Err(Failure::Dropped));
    assert_arbiter_is_dropped(&agent);

    spdk.thaw();
    assert_eq!(caller.receive().unwrap().result(), "patient");
    agent.await_link("connected");
}

#[test]
fn crashed_drops_a_call_at_once() {
    let (_spdk, agent) = crashed(Spdk::kill);
    for method in
        ["bdev_distrib_check_inflight_io", "jc_wait_events", "jc_lease_renew_", "JC_HA_STATUS"]
    {
        assert_eq!(agent.try_send(&call(method)), Err(Failure::Dropped), "{method}");
    }
    assert_eq!(agent.try_send(&Request::post(r#"{"method":"m"}"#)), Err(Failure::Dropped));
    assert_eq!(agent.try_send(&ping().header("Accept", "*/*")), Err(Failure::Dropped));
    assert_eq!(agent.send(&ping().explained()).problem().summary(), (503, "unreachable", false));
}

#[test]
fn crashed_still_names_the_callers_own_faults() {
    let (_spdk, agent) = crashed(Spdk::kill);
    assert_eq!(agent.send(&call("jc_ha_status").without("Authorization")).status, 401);
    assert_eq!(agent.send(&Request::post(r#"{"id":1,"method":"jc_ha_status""#)).status, 400);
    assert_eq!(agent.send(&Request::new("HEAD", "/")).status, 200);
}

#[test]
fn crashed_gives_the_arbiter_500_if_the_socket_refuses_or_is_missing() {
    for end in [Spdk::kill, Spdk::terminate] {
        let (_spdk, agent) = crashed(end);
        for method in ARBITER_METHODS {
            assert_eq!(agent.send(&call(method)).status, 500, "{method}");
        }
    }
}

#[test]
fn crashed_gives_no_500_while_somebody_holds_spdks_lock() {
    let (spdk, agent) = crashed(Spdk::kill);
    // As an SPDK does that has started again, and does not listen yet.
    let lock = hold_spdks_lock(&agent.sandbox, spdk.socket());
    assert_arbiter_is_dropped(&agent);

    drop(lock);
    assert_eq!(agent.send(&call("jc_ha_status")).status, 500);
}

#[test]
fn a_crash_fails_the_calls_in_flight_and_none_runs_later() {
    let (mut spdk, agent) = serving(&[("--max-concurrent-calls", "2")]);
    let mut sent = agent.begin(&gated(), "sent");
    let mut explained = agent.begin(&gated().explained(), "sent");
    let mut waiting = agent.begin(&create("waiting"), "waiting");

    spdk.kill();
    assert_eq!(sent.receive(), Err(Failure::Dropped));
    assert_eq!(explained.receive().unwrap().problem().summary(), (502, "closed", true));
    assert_eq!(waiting.receive(), Err(Failure::Dropped));

    spdk.start();
    agent.send(&create("next")).result();
    assert_eq!(spdk.bdevs(), ["next"]);
}

#[test]
fn the_first_call_after_a_restart_works_and_the_socket_file_is_left_alone() {
    let (mut spdk, agent) = crashed(Spdk::kill);
    assert_eq!(agent.try_send(&ping()), Err(Failure::Dropped));
    agent.await_link("failed");
    assert!(spdk.socket().exists());

    spdk.start();
    assert_serves(&agent);
    agent.await_state("up");
}

/// Takes the best of several tries, so that a busy machine cannot fail it. Each
/// try starts just after the agent last looked, so that a slow poll cannot pass it.
#[test]
fn the_state_follows_spdk_within_100_ms() {
    let is_prompt = |agent: &Agent, state| {
        let start = Instant::now();
        agent.await_state(state);
        start.elapsed() < Duration::from_millis(100)
    };
    eventually("a start is seen promptly", || {
        let (_spdk, agent) = before_spdk(|launch| launch);
        agent.await_link("failed");
        let _spdk = ScriptedSpdk::listen(&agent.sandbox);
        is_prompt(&agent, "up")
    });
    eventually("a crash is seen promptly", || {
        let (mut spdk, agent) = serving(&[]);
        spdk.kill();
        is_prompt(&agent, "crashed")
    });
}
