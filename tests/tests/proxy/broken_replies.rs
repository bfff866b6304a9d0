//! A reply that is missing, cut off or malformed never looks like success.

use serde_json::json;
use spdk_agent_tests::http::{Failure, Request};
use spdk_agent_tests::{Incoming, eventually};

use crate::fixtures::{ARBITER_METHODS, assert_serves, call, scripted, simulated};

/// Has SPDK commit `fault` on each kind of caller. None may get a 200 or a 500.
#[track_caller]
fn assert_fails_with(reason: &str, fault: impl Fn(&Incoming)) {
    let (spdk, agent) = scripted(&[]);
    for method in ["bdev_get_bdevs"].into_iter().chain(ARBITER_METHODS) {
        let mut caller = agent.rpc.begin(&call(method));
        fault(&spdk.next_request());
        assert_eq!(caller.receive(), Err(Failure::Dropped), "{method}");

        let mut caller = agent.rpc.begin(&call(method).explained());
        fault(&spdk.next_request());
        assert_eq!(caller.receive().expect("a response").problem().summary(), (502, reason, true));
    }
    assert_serves(&agent);
    assert!(spdk.is_idle(), "a call was sent again");
}

#[test]
fn a_close_without_a_reply_is_a_failure() {
    assert_fails_with("closed", Incoming::hang_up);
}

#[test]
fn a_close_in_the_middle_of_a_reply_is_a_failure() {
    assert_fails_with("closed", |request| {
        request.write(r#"{"jsonrpc":"2.0","id":1,"result":[1,"#);
        request.hang_up();
    });
}

#[test]
fn a_line_that_is_no_reply_is_a_failure() {
    assert_fails_with("invalid_response", |request| request.write("Segmentation fault\n"));
}

#[test]
fn a_reply_cut_off_at_32_mib_fails_without_waiting_for_the_timeout() {
    let (_spdk, agent) = simulated(&[]);
    let request = Request::call("simulator_reply", json!({"bytes": 33 << 20}));

    assert_eq!(agent.try_send(&request), Err(Failure::Dropped));
    assert_eq!(
        agent.send(&request.explained()).problem().summary(),
        (502, "reply_too_large", true)
    );
    assert_serves(&agent);
}

#[test]
fn the_write_side_stays_open_while_spdk_takes_its_time() {
    // The scripted SPDK would hang up on a half-close, and so lose the reply.
    let (spdk, agent) = scripted(&[]);
    let mut caller = agent.rpc.begin(&call("slow"));
    let request = spdk.next_request();
    eventually("the call is 100 ms old", || {
        agent.calls("sent").iter().any(|call| call["age_seconds"].as_f64() > Some(0.1))
    });

    request.reply(json!("at last"));
    assert_eq!(caller.receive().unwrap().result(), "at last");
}
