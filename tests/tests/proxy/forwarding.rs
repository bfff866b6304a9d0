//! A good call reaches SPDK and comes back, however HTTP wraps it.

use std::net::Ipv6Addr;

use serde_json::json;
use spdk_agent_tests::http::{Endpoint, Failure, Request, basic_auth};
use spdk_agent_tests::{
    Launch, OPS_PORT, PASSWORD, Process, RPC_PORT, Sandbox, Spdk, USERNAME, eventually,
};

use crate::fixtures::{assert_serves, call, create, ping, scripted, serving, simulated};

#[test]
fn a_post_to_any_path_is_forwarded() {
    let (spdk, agent) = serving(&[]);
    for (name, path) in
        [("a", "/"), ("b", "/any/path?x=1"), ("c", "/metrics"), ("d", "/_meta/metrics")]
    {
        let response = agent.send(&create(name).path(path));
        assert_eq!(response.result(), name, "{path}");
        assert_eq!(response.header("Content-Type"), Some("application/json"));
    }
    assert_eq!(spdk.bdevs(), ["a", "b", "c", "d"]);
}

#[test]
fn the_reply_is_what_spdk_itself_says() {
    let (spdk, agent) = serving(&[]);
    for body in [
        r#"{"id":1,"method":"spdk_get_version"}"#,
        r#"{"jsonrpc":"2.0","id":"é😀\/\n","method":"spdk_get_version"}"#,
        r#"{"id":18446744073709551615,"method":"spdk_get_version"}"#,
        r#"{"id":-1.50e3,"\u006dethod":"spdk_get_versio\u006e"}"#,
        "\n {\n \"id\": 1,\n \"method\": \"spdk_get_version\"\n }\r\n",
        r#"{"id":1,"method":"no_such_method"}"#,
        r#"{"id":1,"method":"spdk_get_version","params":{}}"#,
        // SPDK answers these with id null.
        r#"{"jsonrpc":"1.0","id":1,"method":"spdk_get_version"}"#,
        r#"{"id":1,"method":"spdk_get_version","trace":"x"}"#,
    ] {
        let response = agent.send(&Request::post(body));
        assert_eq!(
            (response.status, response.body),
            (200, spdk.connect().exchange(body)),
            "{body}"
        );
    }
}

#[test]
fn bytes_pass_through_unchanged_both_ways() {
    let (spdk, agent) = scripted(&[]);
    let request = "{ \"params\" :[1e999, 1.0,\"é\\u00e9\"],\n\"method\":\"m\",\"id\":1}";
    let reply = "{\"id\":1, \"result\":[1.50e3,\"\\u00E9\"],\"jsonrpc\":\"2.0\"}\n";

    let mut caller = agent.rpc.begin(&Request::post(request));
    let incoming = spdk.next_request();
    incoming.write(reply);

    assert_eq!(incoming.text, request);
    assert_eq!(caller.receive().unwrap().body, reply);
}

#[test]
fn raw_utf8_and_64_bit_numbers_stay_exact() {
    let (_spdk, agent) = serving(&[]);
    let blocks = (1u64 << 53) + 1;
    let bdev = json!({"name": "nüll", "num_blocks": blocks, "block_size": 512});
    agent.send(&Request::call("bdev_null_create", bdev)).result();

    let bdevs = agent.send(&call("bdev_get_bdevs")).result();
    assert_eq!(bdevs[0]["name"], "nüll");
    assert_eq!(bdevs[0]["num_blocks"].as_u64(), Some(blocks));
}

#[test]
fn a_byte_order_mark_is_dropped() {
    let (_spdk, agent) = serving(&[]);
    let body = ["\u{feff}".as_bytes(), create("marked").body()].concat();
    assert_eq!(agent.send(&Request::post(body)).result(), "marked");
}

#[test]
fn a_notification_runs_and_gets_204() {
    // With one connection, the fragment that SPDK leaves on it would spoil the next reply.
    let (spdk, agent) = serving(&[("--max-concurrent-calls", "1")]);
    for mut notification in [json!({}), json!({"id": null})] {
        let name = format!("bdev{}", spdk.bdevs().len());
        notification["method"] = json!("bdev_null_create");
        notification["params"] = json!({"name": name, "num_blocks": 8, "block_size": 512});

        assert_eq!(agent.send(&Request::post(notification.to_string())).status, 204);
        eventually("the notification runs", || spdk.bdevs().contains(&name));
        assert_serves(&agent);
    }
}

#[test]
fn a_large_reply_arrives_whole() {
    let (spdk, agent) = simulated(&[]);
    let request = Request::call("simulator_reply", json!({"bytes": 8 << 20}));
    let expected = spdk.connect().exchange(str::from_utf8(request.body()).unwrap());
    assert!(expected.len() >= 8 << 20);
    assert!(agent.send(&request).body == expected, "the reply differs from SPDK's");
}

#[test]
fn http_1_0_gets_a_length_and_then_a_close() {
    let (_spdk, agent) = serving(&[]);
    let mut connection = agent.rpc.begin(&create("old").http_1_0().without("Host"));
    assert_eq!(connection.receive().unwrap().result(), "old");
    assert_eq!(connection.receive(), Err(Failure::Dropped));
}

#[test]
fn one_connection_carries_many_calls() {
    let (_spdk, agent) = serving(&[]);
    let mut connection = agent.rpc.connect().unwrap();
    for name in ["a", "b", "c"] {
        assert_eq!(connection.send(&create(name)).unwrap().result(), name);
    }
}

#[test]
fn a_chunked_request_is_put_together() {
    let (_spdk, agent) = serving(&[]);
    // Chunks of one byte cut through the "ü".
    for (name, size) in [("ü1", 1), ("ü7", 7), ("ü4096", 4096)] {
        assert_eq!(agent.send(&create(name).chunked(size)).result(), name);
    }
}

#[test]
fn expect_100_continue_is_answered_before_the_body() {
    let (_spdk, agent) = serving(&[]);
    let request = create("expected").header("Expect", "100-continue");
    let mut connection = agent.rpc.connect().unwrap();

    connection.write(&request.head());
    assert_eq!(connection.receive().unwrap().status, 100);
    connection.write(request.body());
    assert_eq!(connection.receive().unwrap().result(), "expected");
}

#[test]
fn only_the_right_credentials_get_through() {
    let (spdk, agent) = serving(&[]);
    let intruder = create("intruder");
    let wrong = [
        basic_auth(USERNAME, "wrong"),
        basic_auth("wrong", PASSWORD),
        basic_auth(USERNAME, ""),
        basic_auth(USERNAME, &PASSWORD[..PASSWORD.len() - 1]),
        basic_auth(USERNAME, &format!("{PASSWORD}x")),
        basic_auth(USERNAME, PASSWORD).replace("Basic", "Bearer"),
        "Basic !!!".to_owned(),
        "Basic".to_owned(),
    ];
    let requests = wrong.iter().map(|value| intruder.clone().header("Authorization", value));

    for request in requests.chain([intruder.clone().without("Authorization")]) {
        let response = agent.send(&request);
        assert_eq!(response.problem().summary(), (401, "unauthorized", false), "{request:?}");
        assert!(response.header("WWW-Authenticate").unwrap().starts_with("Basic"));
    }
    agent.send(&create("welcome")).result();
    assert_eq!(spdk.bdevs(), ["welcome"]);
}

#[test]
fn a_kept_connection_needs_credentials_on_every_call() {
    let (_spdk, agent) = serving(&[]);
    let mut connection = agent.rpc.connect().unwrap();
    assert_eq!(connection.send(&ping()).unwrap().status, 200);
    assert_eq!(connection.send(&ping().without("Authorization")).unwrap().status, 401);
}

#[test]
fn head_gives_200_and_other_methods_405() {
    let (_spdk, agent) = serving(&[]);
    assert_eq!(agent.send(&Request::new("HEAD", "/")).status, 200);
    for method in ["GET", "PUT", "DELETE"] {
        let request =
            Request::new(method, "/").header("Authorization", basic_auth(USERNAME, PASSWORD));
        assert_eq!(agent.send(&request).problem().status, 405, "{method}");
    }
}

#[test]
fn it_listens_on_an_ipv6_address() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let _agent =
        Process::spawn(&mut Launch::run(&sandbox, spdk.socket()).flag("--listen", "::1").command());
    let rpc = Endpoint::at((Ipv6Addr::LOCALHOST, RPC_PORT));
    eventually("the port opens", || rpc.is_open());

    assert_eq!(rpc.send(&create("six")).unwrap().result(), "six");
    assert!(!Endpoint::local(RPC_PORT).is_open() && !Endpoint::local(OPS_PORT).is_open());
}
