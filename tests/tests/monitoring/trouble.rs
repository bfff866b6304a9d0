//! A scrape succeeds whatever SPDK does.

use serde_json::{Value, json};
use spdk_agent_tests::{Agent, Launch, Sandbox, Spdk, eventually, wait_for};

use crate::fixtures::{Actor, METHODS, NEVER, collecting, serving};

#[track_caller]
fn assert_down(agent: &Agent) {
    let page = agent.metrics();
    assert_eq!(page.values("spdk_up", &[]), [0.0]);
    assert!(page.values("spdk_reactor_busy_seconds_total", &[]).is_empty(), "{}", page.text);
}

#[track_caller]
fn await_up(agent: &Agent) {
    eventually("SPDK is up", || agent.metrics().values("spdk_up", &[]) == [1.0]);
}

/// The collection's timeout is an hour, so none of these scrapes has waited for it.
pub fn spdk_is_up_only_between_its_initialisation_and_its_end() {
    for hold in ["--hold=false", "--hold"] {
        let sandbox = Sandbox::enter();
        let mut spdk = Spdk::new(&sandbox, "spdk.sock").wait_for_rpc();
        let agent = collecting(Launch::run(&sandbox, spdk.socket())).switch(hold).spawn();
        assert_down(&agent);

        spdk.start();
        agent.await_state("up");
        assert_down(&agent);
        assert!(!agent.process.log().contains("no statistics"));

        spdk.call("framework_start_init", Value::Null);
        await_up(&agent);

        spdk.kill();
        eventually("the crash is seen", || agent.instance()["state"] != "up");
        assert_down(&agent);
    }
}

pub fn a_dead_spdk_has_no_figures_however_fresh_they_are() {
    let (mut spdk, agent) = serving(&[("--spdk-metrics-interval", NEVER)]);
    await_up(&agent);
    spdk.kill();
    agent.await_state("crashed");
    assert_down(&agent);
}

pub fn a_stalled_spdk_is_not_asked() {
    let (spdk, agent) = serving(&[("--stall-timeout", "200ms")]);
    spdk.freeze();
    agent.await_link("stalled");
    assert_down(&agent);
    assert_eq!(agent.instance()["calls"], json!([]));
    spdk.thaw();
    await_up(&agent);
}

pub fn scrapes_of_a_frozen_spdk_leave_two_calls_at_most() {
    let (spdk, agent) = serving(&[("--spdk-metrics-timeout", "500ms")]);
    spdk.freeze();
    eventually("two methods have been given up on", || {
        assert!(agent.metrics().values("spdk_reactor_busy_seconds_total", &[]).is_empty());
        agent.calls("abandoned").len() >= 2
    });
    (0..5).for_each(|_| assert_down(&agent));
    assert_eq!(agent.instance()["calls"].as_array().unwrap().len(), 2);

    spdk.thaw();
    await_up(&agent);
    agent.await_calls("abandoned", 0);
}

pub fn a_method_that_never_ends_is_sent_once_and_costs_only_its_own_figures() {
    let mut unanswered = Vec::new();
    let (spdk, agent) = Actor::behind_agent(&[("--spdk-metrics-timeout", "1")], move |request| {
        if request.method != "thread_get_stats" {
            return Some(request);
        }
        unanswered.push(request);
        None
    });
    for _ in 0..3 {
        let page = wait_for("the methods after it give their figures", || {
            Some(agent.metrics()).filter(|page| page.text.contains("spdk_bdev_errors_total{"))
        });
        assert_eq!(page.values("spdk_up", &[]), [1.0]);
        assert_eq!(page.sum("spdk_collection_success", &[("method", "thread_get_stats")]), 0.0);
    }
    assert_eq!(spdk.asked().iter().filter(|method| *method == "thread_get_stats").count(), 1);
}

pub fn a_bad_reply_costs_only_its_own_figures_and_is_logged_once() {
    let refusal =
        |code| format!("{}\n", json!({"id": 1, "error": {"code": code, "message": "no"}}));
    let (_spdk, agent) = Actor::behind_agent(&[], move |request| {
        match request.method.as_str() {
            "framework_get_reactors" => request.write("not JSON\n"),
            "thread_get_stats" => request.reply(json!({"threads": "many"})),
            "iobuf_get_stats" => request.write(&refusal(-32601)),
            "nvmf_get_stats" => request.write(&refusal(-32603)),
            "nvmf_get_subsystems" => request.hang_up(),
            _ => return Some(request),
        }
        None
    });
    for _ in 0..2 {
        let page = agent.metrics();
        let success = |method| page.values("spdk_collection_success", &[("method", method)]).pop();
        let (no, yes, unsupported) = (Some(0.0), Some(1.0), None);
        assert_eq!(METHODS.map(success), [no, no, unsupported, no, yes, no, yes, yes]);
        assert!(page.values("spdk_volume_info", &[]).is_empty(), "half of its names are unknown");
        assert_eq!(page.values("spdk_up", &[]), [1.0]);
        assert_eq!(page.sum("spdk_lvstore_free_bytes", &[]), 7000.0);
        assert_eq!(page.sum("spdk_bdev_errors_total", &[]), 43.0);
    }
    assert_eq!(agent.process.log().matches("no statistics").count(), 4);
}
