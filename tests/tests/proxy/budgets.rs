//! The instances share the memory for requests and replies, and no caller starves another.

use std::thread;

use serde_json::json;
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::{Agent, Launch, Sandbox, Spdk, eventually};

use crate::fixtures::{NEVER, assert_serves, call_of_length, create, gated, ping, simulated};

const OTHER_PORT: u16 = 4424;
const LARGE: usize = 10_000_000;
const MIB: u64 = 1 << 20;

fn two_instances(flags: &[(&str, &str)]) -> ([Spdk; 2], Agent) {
    let sandbox = Sandbox::enter();
    let spdks = ["a.sock", "b.sock"]
        .map(|name| Spdk::new(&sandbox, name).simulated().flavor("modern").started());
    let table = format!("[[instances]]\nport = {OTHER_PORT}\nsocket = {:?}\n", spdks[1].socket());
    let launch = Launch::run(&sandbox, spdks[0].socket())
        .flag("--config", sandbox.write("agent.toml", table));
    let agent = launch.flags(flags).start();
    agent.await_ready(OTHER_PORT);
    (spdks, agent)
}

fn reply_of(bytes: usize) -> Request {
    Request::call("simulator_reply", json!({"bytes": bytes}))
}

fn ended_calls(agent: &Agent) -> usize {
    agent.metrics().values("spdk_proxy_rpc_calls_total", &[]).iter().sum::<f64>() as usize
}

#[test]
fn unread_replies_on_one_instance_fail_no_listing_on_another() {
    for (memory, listing) in [(None, 3 * LARGE), (Some(("--max-reply-memory", "64MiB")), LARGE)] {
        let flags = Vec::from_iter(memory.into_iter().chain([("--write-timeout", NEVER)]));
        let (_spdks, agent) = two_instances(&flags);
        let mut unread = Vec::new();
        for _ in 0..6 {
            unread.push(agent.rpc.begin(&reply_of(LARGE)));
            eventually("the call has ended", || ended_calls(&agent) == unread.len());
        }
        let response = Endpoint::local(OTHER_PORT).send(&reply_of(listing)).unwrap();
        assert!(response.body.len() > listing);
    }
}

#[test]
fn prompt_readers_of_more_than_fits_wait_for_each_other() {
    let (_spdk, agent) = simulated(&[]);
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| assert!(agent.send(&reply_of(LARGE)).body.len() > LARGE));
        }
    });
}

#[test]
fn a_queue_of_large_calls_is_bounded_and_holds_up_neither_urgent_calls_nor_another_instance() {
    const CALLS: usize = 600;
    let (_spdks, agent) = two_instances(&[("--urgent-timeout", "1000")]);
    let at_rest = agent.process.memory("RssAnon");
    let _running = [(); 16].map(|()| agent.begin(&gated(), "sent"));
    let large = call_of_length(256 * 1024);
    let _callers = Vec::from_iter((0..CALLS).map(|_| agent.rpc.begin(&large)));
    eventually("each call waits or is refused", || {
        agent.calls("waiting").len() + ended_calls(&agent) == CALLS
    });

    let grown = agent.process.memory("RssAnon").saturating_sub(at_rest) / MIB;
    assert!(grown < 64, "the queue takes {grown} MiB");
    assert!(agent.calls("waiting").len() > 100);
    let refusal = agent.send(&large.clone().explained()).problem();
    assert_eq!(refusal.summary(), (503, "no_memory", false));

    assert_serves(&agent);
    assert_eq!(agent.send(&ping().chunked(16)).status, 200);
    assert_eq!(agent.send(&large.clone().timeout(1000)).status, 200);
    assert_eq!(Endpoint::local(OTHER_PORT).send(&large).unwrap().status, 200);
}

#[test]
fn stalled_uploads_keep_no_small_call_from_a_free_place() {
    let (_spdk, agent) = simulated(&[("--max-request-memory", "64KiB"), ("--body-timeout", NEVER)]);
    let large = call_of_length(32 * 1024);
    let mut uploads = Vec::new();
    eventually("the uploads hold all of the memory", || {
        let mut upload = agent.rpc.connect().unwrap();
        upload.write(&large.head());
        uploads.push(upload);
        agent.try_send(&large).is_err()
    });
    assert_eq!(agent.send(&create("small")).result(), "small");
}
