//! How many calls run, how many wait, and how many of SPDK's connections they take.

use std::thread;

use serde_json::{Value, json};
use spdk_agent_tests::http::Failure;
use spdk_agent_tests::{Launch, Sandbox, Spdk, eventually};

use crate::fixtures::{
    ARBITER_METHODS, assert_serves, call, create, gated, open_gate, scripted, serving,
    serving_one_at_a_time,
};

#[test]
fn by_default_16_calls_run_and_1024_wait() {
    let (spdk, agent) = serving(&[("--max-connections", "2000")]);
    let mut callers: Vec<_> = (0..16).map(|_| agent.begin(&gated(), "sent")).collect();
    callers.extend((0..1024).map(|_| agent.rpc.begin(&gated())));
    agent.await_calls("waiting", 1024);

    assert_eq!(agent.send(&gated().explained()).problem().summary(), (503, "queue_full", false));

    open_gate(&spdk);
    for mut caller in callers {
        caller.receive().unwrap().result();
    }
}

#[test]
fn a_full_queue_drops_the_call_unsent() {
    let (spdk, agent) = serving_one_at_a_time(&[("--max-waiting-calls", "1")]);
    let _blocker = agent.begin(&gated(), "sent");
    let mut queued = agent.begin(&create("queued"), "waiting");

    assert_eq!(agent.try_send(&create("surplus")), Err(Failure::Dropped));
    for method in ARBITER_METHODS {
        assert_eq!(agent.try_send(&call(method)), Err(Failure::Dropped));
    }

    open_gate(&spdk);
    queued.receive().unwrap().result();
    assert_eq!(spdk.bdevs(), ["gate", "queued"]);
}

#[test]
fn concurrent_callers_each_get_their_own_reply() {
    let (spdk, agent) = serving(&[]);
    thread::scope(|scope| {
        for caller in 0..32 {
            let agent = &agent;
            scope.spawn(move || {
                for name in (0..8).map(|call| format!("bdev-{caller}-{call}")) {
                    assert_eq!(agent.send(&create(&name)).result(), name);
                }
            });
        }
    });
    assert_eq!(spdk.bdevs().len(), 32 * 8);
}

#[test]
fn a_connection_to_spdk_is_kept_between_calls() {
    let (spdk, agent) = scripted(&[]);
    let connections = [1, 1_000_000, 1].map(|length| {
        let mut caller = agent.rpc.begin(&call("any"));
        let request = spdk.next_request();
        request.reply(json!("x".repeat(length)));
        caller.receive().unwrap().result();
        request.connection
    });
    assert_eq!(connections, [connections[0]; 3]);
}

#[test]
fn a_kept_connection_that_died_is_not_used() {
    let (spdk, agent) = scripted(&[]);
    for _ in 0..10 {
        let mut caller = agent.rpc.begin(&call("any"));
        let request = spdk.next_request();
        request.reply(json!(true));
        assert_eq!(caller.receive().unwrap().result(), true);
        request.hang_up();
    }
}

#[test]
fn abandoned_calls_leave_8_of_spdks_64_connections_to_others() {
    // A reserved method can come by all but the other lanes' one connection each.
    let (spdk, agent) = serving(&[
        ("--reserved-methods", "bdev_get_bdevs"),
        ("--max-concurrent-calls", "1"),
        ("--urgent-calls", "1"),
    ]);
    let abandon_a_poolful = || {
        let callers: Vec<_> = (0..16).map(|_| agent.rpc.begin(&gated().timeout(0.2))).collect();
        for mut caller in callers {
            assert_eq!(caller.receive(), Err(Failure::Dropped));
        }
    };
    eventually("53 calls are abandoned", || {
        abandon_a_poolful();
        agent.calls("abandoned").len() >= 53
    });
    abandon_a_poolful();
    assert_eq!(agent.calls("abandoned").len(), 53);

    // The other lanes take their two. The 56th is the one that watches SPDK.
    spdk.freeze();
    for seconds in [0.2, 1.1, 0.2, 1.1] {
        assert_eq!(agent.try_send(&call("any").timeout(seconds)), Err(Failure::Dropped));
    }
    agent.await_calls("abandoned", 55);
    spdk.thaw();

    let mut others: Vec<_> = (0..8).map(|_| spdk.connect()).collect();
    for other in &mut others {
        other.call("spdk_get_version", Value::Null);
    }
    drop(others);

    open_gate(&spdk);
    agent.await_calls("abandoned", 0);
    assert_serves(&agent);
}

#[test]
fn spdk_that_waits_for_rpc_can_be_initialised_through_the_agent() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::new(&sandbox, "spdk.sock").wait_for_rpc().started();
    let agent = Launch::run(&sandbox, spdk.socket()).start();
    assert_eq!(agent.send(&create("early")).json()["error"]["code"], -1);

    let mut waiter = agent.begin(&call("framework_wait_init"), "sent");
    assert_eq!(agent.send(&call("framework_start_init")).result(), true);

    assert_eq!(waiter.receive().unwrap().result(), true);
    assert_eq!(agent.send(&create("timely")).result(), "timely");
}
