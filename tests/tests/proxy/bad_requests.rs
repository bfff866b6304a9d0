//! A body that SPDK cannot take gets an error that names the cause, and never reaches SPDK.

use serde_json::json;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Agent, Launch, Sandbox, ScriptedSpdk, Spdk};

use crate::fixtures::{assert_serves, call_of_length, scripted, serving};

/// A call that SPDK's parser counts as `count` values.
fn call_with_values(count: usize) -> Request {
    // Two braces, three names, the id, the method and two brackets.
    const ENVELOPE: usize = 9;
    Request::call("counted", json!(vec![0; count - ENVELOPE]))
}

fn call_of_depth(depth: usize) -> Request {
    let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
    Request::post(format!(r#"{{"id":1,"method":"nested","params":{open}{close}}}"#))
}

#[track_caller]
fn assert_refused(agent: &Agent, request: &Request, status: u16, cause: &str) {
    let problem = agent.send(request).problem();
    assert_eq!((problem.status, problem.sent), (status, false), "{problem:?}");
    assert!(problem.detail.contains(cause), "{problem:?} does not mention {cause:?}");
}

#[test]
fn anything_but_one_object_with_a_method_gets_400() {
    let (spdk, agent) = scripted(&[]);
    for (body, cause) in [
        (&b""[..], "empty"),
        (b"hello", "JSON"),
        (br#"{"id":1,"method":"m"#, "JSON"),
        (br#"{"id":1,"method":"m",}"#, "JSON"),
        (br#"{"id":1,/* why */"method":"m"}"#, "JSON"),
        (br#"{"id":1,"method":"m"} xyz"#, "trailing"),
        (br#"{"id":1,"method":"m"}{"id":2,"method":"m"}"#, "trailing"),
        (br#"[{"id":1,"method":"m"},{}]"#, "member 2 of the batch"),
        (br#""m""#, "object"),
        (br#"{"id":1}"#, "method"),
        (br#"{"id":1,"method":7}"#, "method"),
        (b"{\"id\":1,\"method\":\"\xff\"}", "UTF-8"),
        (br#"{"id":1,"method":"m","params":["\ud800"]}"#, "surrogate"),
    ] {
        assert_refused(&agent, &Request::post(body), 400, cause);
    }
    assert_serves(&agent);
    assert!(spdk.is_idle());
}

#[test]
fn stock_limits_let_through_exactly_what_spdk_takes() {
    let (_spdk, agent) =
        serving(&[("--max-request-bytes", "32768"), ("--max-request-values", "1024")]);
    for (build, limit) in [
        (call_of_length as fn(usize) -> Request, 32768),
        (call_with_values, 1024),
        (call_of_depth, 64),
    ] {
        assert_eq!(agent.send(&build(limit)).json()["error"]["code"], -32601, "at {limit}");
        assert_refused(&agent, &build(limit + 1), 413, &limit.to_string());
    }
}

#[test]
fn an_oversized_request_never_reaches_spdk_however_it_is_sent() {
    let (spdk, agent) = scripted(&[("--max-request-bytes", "32768")]);
    let request = call_of_length(40 * 1024);
    assert_refused(&agent, &request, 413, "32768");
    assert_refused(&agent, &request.clone().chunked(1000), 413, "32768");

    // The stated length is enough to go by.
    let mut connection = agent.rpc.connect().unwrap();
    connection.write(&request.header("Content-Length", 1u64 << 40).head());
    assert_eq!(connection.receive().unwrap().status, 413);

    assert_serves(&agent);
    assert!(spdk.is_idle());
}

#[test]
fn the_default_limits_follow_spdks_version() {
    for ((major, minor), bytes, values) in
        [((24, 5), 32 << 10, 4096), ((26, 1), 32 << 10, 4096), ((26, 5), 256 << 10, 8192)]
    {
        let sandbox = Sandbox::enter();
        let spdk = ScriptedSpdk::with_version(&sandbox, major, minor);
        let agent = Launch::run(&sandbox, spdk.socket()).start();

        assert_refused(&agent, &call_of_length(bytes + 1), 413, &bytes.to_string());
        assert_refused(&agent, &call_with_values(values + 1), 413, &values.to_string());
        for largest in [call_of_length(bytes), call_with_values(values)] {
            let mut caller = agent.rpc.begin(&largest);
            spdk.next_request().reply(json!(true));
            assert_eq!(caller.receive().unwrap().result(), true);
        }
    }
}

#[test]
fn a_request_that_spdk_hangs_up_on_fails_alone() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::new(&sandbox, "spdk.sock").flavor("stock").started();
    let agent = Launch::run(&sandbox, spdk.socket()).flag("--max-request-values", "10000").start();

    let problem = agent.send(&call_with_values(10000).explained()).problem();

    assert_eq!(problem.summary(), (502, "closed", true));
    assert_eq!(agent.instance()["state"], "up");
    assert_serves(&agent);
}
