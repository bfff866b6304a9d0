//! Slow, silent and idle peers are cut off, and never lock out a real caller.

use serde_json::json;
use spdk_agent_tests::eventually;
use spdk_agent_tests::http::{Failure, Request};

use crate::fixtures::{NEVER, assert_serves, create, gated, open_gate, ping, serving, simulated};

/// Leaves eviction as the only way to make room.
const FOUR_CONNECTIONS: [(&str, &str); 3] =
    [("--max-connections", "4"), ("--header-timeout", NEVER), ("--body-timeout", NEVER)];

#[test]
fn large_headers_get_431() {
    let (_spdk, agent) = serving(&[("--max-header-bytes", "16384")]);
    assert_eq!(agent.send(&ping().header("X-Padding", "x".repeat(15_000))).status, 200);
    assert_eq!(agent.send(&ping().header("X-Padding", "x".repeat(20_000))).status, 431);
}

#[test]
fn headers_that_never_end_are_cut_off() {
    let (_spdk, agent) = serving(&[("--header-timeout", "1")]);
    let [mut silent, mut stuck, mut trickling] = [(); 3].map(|()| agent.rpc.connect().unwrap());
    stuck.write(b"POST / HTTP/1.1\r\n");
    trickling.write(b"POST / HTTP/1.1\r\nX-Endless: ");
    eventually("the trickle is cut off", || {
        trickling.write(b"x");
        trickling.is_closed_by_server()
    });

    for connection in [&mut silent, &mut stuck, &mut trickling] {
        assert_eq!(connection.receive(), Err(Failure::Dropped));
    }
}

#[test]
fn a_body_that_never_ends_is_cut_off_and_not_sent() {
    let (spdk, agent) = serving(&[("--body-timeout", "500ms")]);
    // The JSON is complete, but the body is one byte short.
    let request = create("partial");
    let length = request.body().len() + 1;

    assert_eq!(agent.try_send(&request.header("Content-Length", length)), Err(Failure::Dropped));
    assert!(spdk.bdevs().is_empty());
}

#[test]
fn a_caller_who_never_reads_is_cut_off() {
    let (_spdk, agent) = simulated(&[("--write-timeout", "500ms")]);
    let mut deaf = agent.rpc.begin(&Request::call("simulator_reply", json!({"bytes": 24 << 20})));
    eventually("the agent gives up", || deaf.is_closed_by_server());

    assert_eq!(deaf.receive().err(), Some(Failure::Truncated));
    assert_serves(&agent);
}

#[test]
fn an_idle_connection_is_closed_after_the_keepalive_timeout() {
    let (_spdk, agent) = serving(&[("--keepalive-timeout", "500ms"), ("--header-timeout", NEVER)]);
    let mut connection = agent.rpc.begin(&ping());
    connection.receive().unwrap().result();
    assert_eq!(connection.receive(), Err(Failure::Dropped));
}

#[test]
fn the_short_timeouts_spare_idle_connections_and_slow_calls() {
    let timeouts =
        ["--header-timeout", "--body-timeout", "--write-timeout"].map(|flag| (flag, "1"));
    let (spdk, agent) = serving(&timeouts);
    let mut idle = agent.rpc.begin(&ping());
    idle.receive().unwrap().result();
    let mut slow = agent.begin(&gated(), "sent");

    eventually("the timeouts have passed", || {
        agent.calls("sent")[0]["age_seconds"].as_f64() > Some(1.5)
    });
    open_gate(&spdk);

    slow.receive().unwrap().result();
    idle.send(&ping()).unwrap().result();
}

#[test]
fn silent_peers_make_room_before_an_authenticated_one_does() {
    let (spdk, agent) = serving(&FOUR_CONNECTIONS);
    let mut known = agent.rpc.begin(&ping());
    known.receive().unwrap().result();
    let mut busy = agent.begin(&gated(), "sent");

    let strangers: Vec<_> = (0..30)
        .map(|number| {
            let mut stranger = agent.rpc.connect().unwrap();
            stranger.write(&b"POST / HTTP/1.1\r\n"[..number % 3 * 8]);
            stranger
        })
        .collect();

    assert_serves(&agent);
    eventually("the limit holds", || {
        strangers.iter().filter(|peer| !peer.is_closed_by_server()).count() <= 2
    });
    known.send(&ping()).unwrap().result();
    open_gate(&spdk);
    busy.receive().unwrap().result();
}

#[test]
fn idle_callers_make_room_for_a_new_one() {
    let (_spdk, agent) = serving(&FOUR_CONNECTIONS);
    let callers: Vec<_> = (0..12)
        .map(|_| {
            let mut caller = agent.rpc.begin(&ping());
            caller.receive().unwrap().result();
            caller
        })
        .collect();
    eventually("the limit holds", || {
        callers.iter().filter(|peer| !peer.is_closed_by_server()).count() <= 4
    });
}

#[test]
fn a_call_in_flight_is_never_evicted() {
    let (spdk, agent) = serving(&FOUR_CONNECTIONS);
    let callers: Vec<_> = (0..4).map(|_| agent.begin(&gated(), "sent")).collect();

    assert_eq!(agent.try_send(&create("surplus")), Err(Failure::Dropped));

    open_gate(&spdk);
    for mut caller in callers {
        caller.receive().unwrap().result();
    }
    assert_eq!(spdk.bdevs(), ["gate"]);
}
