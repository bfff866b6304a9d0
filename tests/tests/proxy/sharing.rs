//! Identical listings that wait together run as one.

use serde_json::json;
use spdk_agent_tests::http::{Connection, Failure, Request};
use spdk_agent_tests::{Agent, Incoming, Launch, Sandbox, ScriptedSpdk};

use crate::fixtures::{PATIENT, call, scripted};

const ONE_LISTING: (&str, &str) = ("--bulk-calls", "1");

fn listing() -> Request {
    call("bdev_get_bdevs")
}

/// Takes the one place for listings, so that later ones wait.
fn block(spdk: &ScriptedSpdk, agent: &Agent) -> (Connection, Incoming) {
    (agent.begin(&listing(), "sent"), spdk.next_request())
}

#[test]
fn waiting_listings_share_the_next_execution_and_never_one_that_was_sent() {
    let (spdk, agent) = scripted(&[ONE_LISTING]);
    let (mut first, execution) = block(&spdk, &agent);
    let together = [(); 5].map(|()| agent.begin(&listing(), "waiting"));
    execution.reply(json!("first"));
    assert_eq!(first.receive().unwrap().result(), "first");

    let execution = spdk.next_request();
    agent.await_calls("shared", 4);
    let mut late = agent.begin(&listing(), "waiting");
    execution.reply(json!("second"));
    for mut caller in together {
        assert_eq!(caller.receive().unwrap().result(), "second");
    }

    spdk.next_request().reply(json!("third"));
    assert_eq!(late.receive().unwrap().result(), "third");
    assert_eq!(agent.metrics().sum("spdk_proxy_rpc_calls_shared_total", &[]), 4.0);
}

#[test]
fn a_listing_waits_for_an_identical_one_while_others_and_urgent_ones_pass() {
    let (spdk, agent) = scripted(&[("--urgent-timeout", "1000")]);
    let _first = block(&spdk, &agent);
    let mut second = agent.begin(&listing(), "waiting");
    let _other = agent.begin(&call("nvmf_get_stats"), "sent");
    assert_eq!(spdk.next_request().method, "nvmf_get_stats");

    let _urgent = agent.begin(&listing().timeout(1000), "sent");
    spdk.next_request().reply(json!("urgent"));
    assert_eq!(second.receive().unwrap().result(), "urgent");
}

#[test]
fn a_sharer_outlasts_the_caller_whose_call_was_sent() {
    let (spdk, agent) = scripted(&[ONE_LISTING]);
    let (_first, execution) = block(&spdk, &agent);
    let [leader, mut sharer] = [(); 2].map(|()| agent.begin(&listing(), "waiting"));
    execution.reply(json!([]));
    let execution = spdk.next_request();
    agent.await_calls("shared", 1);

    drop(leader);
    execution.reply(json!("listed"));
    assert_eq!(sharer.receive().unwrap().result(), "listed");
}

#[test]
fn a_failure_reaches_every_sharer() {
    let (spdk, agent) = scripted(&[ONE_LISTING]);
    let (_first, execution) = block(&spdk, &agent);
    let callers = [(); 3].map(|()| agent.begin(&listing(), "waiting"));
    execution.reply(json!([]));
    spdk.next_request().hang_up();
    for mut caller in callers {
        assert_eq!(caller.receive(), Err(Failure::Dropped));
    }
}

#[test]
fn resets_other_bytes_and_listings_with_sharing_off_each_run() {
    let reset = Request::call("bdev_get_iostat", json!({"reset_mode": "all"}));
    let other_id = Request::post(r#"{"id":2,"method":"bdev_get_bdevs"}"#);
    for (requests, sharing) in [
        ([reset.clone(), reset], "true"),
        ([listing(), other_id], "true"),
        ([listing(), listing()], "false"),
    ] {
        let sandbox = Sandbox::enter();
        let spdk = ScriptedSpdk::listen(&sandbox);
        let launch = Launch::run(&sandbox, spdk.socket()).flags(&[ONE_LISTING, PATIENT]);
        let agent = launch.env("SPDK_AGENT_SHARE_LISTINGS", sharing).start();
        let _first = agent.begin(&call("nvmf_get_stats"), "sent");
        let callers = requests.map(|request| agent.begin(&request, "waiting"));
        spdk.next_request().reply(json!([]));
        for (number, mut caller) in callers.into_iter().enumerate() {
            spdk.next_request().reply(json!(number));
            assert_eq!(caller.receive().unwrap().result(), number);
        }
    }
}
