//! SPDK's protocol on the socket of `connect`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{
    Agent, Launch, PATIENCE, RPC_PORT, Sandbox, ScriptedSpdk, Spdk, eventually, wait_for,
};

use crate::rig::*;
use crate::tool_rig::*;

fn scripted() -> (ScriptedSpdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let agent = with_users(&sandbox, Launch::run(&sandbox, spdk.socket())).start();
    (spdk, agent)
}

#[test]
fn pipelined_calls_notifications_and_batches_are_served_in_order_past_a_half_close() {
    let (spdk, agent) = serving();
    let _connect = connect(&agent.sandbox, "boss");
    let (mut slow, mut tool) = (Tool::open(&agent.sandbox), Tool::open(&agent.sandbox));
    let unfinished = make("slow", "}\"{").to_string();
    slow.write(&unfinished[..unfinished.len() - 2]);

    tool.write(make(1, "a")).write(make(Value::Null, "b")).write("\r\n ");
    tool.write(json!([make(2, "c"), make(Value::Null, "d"), make(3, "a")]));
    tool.write(json!([make(Value::Null, "e")])).write(format!("{:#}", make("last", "f")));
    tool.half_close();
    assert_eq!(tool.reply(), json!({"jsonrpc": "2.0", "id": 1, "result": "a"}));
    let batch = tool.reply();
    assert!(batch[0]["result"] == "c" && batch[1]["id"] == 3, "{batch}");
    assert_eq!(tool.reply()["id"], "last");
    assert_eq!(tool.line(), "");

    assert_eq!(slow.write("}}").reply()["result"], "}\"{");
    Tool::open(&agent.sandbox).write(make(Value::Null, "g"));
    eventually("all have run", || spdk.bdevs() == ["a", "b", "c", "d", "e", "f", "g", "}\"{"]);
    assert_eq!(gist(&audited(&agent, 1)[0]), json!(["boss", "bdev_null_create", ["a"], "ok"]));
}

#[test]
fn a_tool_may_write_all_its_requests_before_it_reads() {
    let (spdk, agent) = scripted();
    let _connect = connect(&agent.sandbox, "boss");
    let mut tool = Tool::open(&agent.sandbox);
    // Each way it is more than a socket holds.
    let large = "x".repeat(900_000);
    tool.write(make(1, "a"));
    spdk.next_request().reply(json!(large));
    tool.write(" ".repeat(large.len())).write(make(1, "b"));
    assert_eq!(tool.reply()["result"], large);
    assert!(spdk.next_request().text.contains(r#""b""#));
}

#[test]
fn a_refusal_is_an_error_with_the_requests_id_and_the_connection_goes_on() {
    let (spdk, agent) = serving();
    let viewer = connect(&agent.sandbox, "viewer");
    let mut tool = Tool::open(&agent.sandbox);
    let forbidden = "not sent: *403 Forbidden: viewer may not call bdev_null_create";
    assert_error(&tool.write(make("é", "a")).reply(), "é", forbidden);
    let long_id = r#""id":123456789012345678901234567890,"#;
    assert!(tool.write(format!(r#"{{{long_id}"method":"x"}}"#)).line().contains(long_id));

    tool.write(make(Value::Null, "a"));
    let batch = tool.write(json!([make(1, "a"), make(Value::Null, "b"), make(3, "c")])).reply();
    assert_eq!(batch.as_array().unwrap().len(), 2);
    assert_error(&batch[1], 3, "not sent: *member 1 of the batch");
    assert_error(&tool.write(r#"{"id":4}"#).reply(), 4, "not sent: *\"method\"");
    assert_error(&tool.write("[]").reply(), Value::Null, "not sent: *1 to 1024 members");
    assert_error(&tool.write(make(5, &"x".repeat(300_000))).reply(), 5, "not sent: *413");
    assert_eq!(tool.write(r#"{"id":6,"method":"bdev_get_bdevs"}"#).reply()["result"], json!([]));
    assert_eq!(viewer.log().matches("viewer may not call bdev_null_create").count(), 3);

    drop(viewer);
    let _connect = listening(connect_command(&agent.sandbox, "boss").env("RPC_PASSWORD", "wrong"));
    let reply = Tool::open(&agent.sandbox).write(make(7, "a")).reply();
    assert_error(&reply, 7, "not sent: *401 Unauthorized: check RPC_USERNAME");
    assert!(spdk.bdevs().is_empty());
}

#[test]
fn what_cannot_be_read_gets_an_error_and_ends_only_its_own_connection() {
    let (spdk, agent) = serving();
    let _connect = connect(&agent.sandbox, "boss");
    let next = make(2, "never");
    for (text, cause) in [
        (format!("{{\"id\":1,]{next}"), "not valid JSON"),
        (format!("hello{next}"), "not a JSON object"),
        (format!("{}{next}", make(1, &"x".repeat(3 << 20))), "larger than the limit"),
        (r#"{"id":1,"method":"bdev_get_bdevs""#.into(), "ends inside a request"),
    ] {
        let mut tool = Tool::open(&agent.sandbox);
        let reply = tool.write(text).half_close().reply();
        assert_error(&reply, Value::Null, &format!("not sent: *{cause}"));
        assert_eq!(tool.line(), "");
    }
    Tool::open(&agent.sandbox).write(make(1, "a")).reply();
    assert_eq!(spdk.bdevs(), ["a"]);
}

#[test]
fn a_failure_says_whether_the_call_was_sent() {
    let (spdk, mut agent) = scripted();
    let mut connect = connect(&agent.sandbox, "boss");
    let mut tool = Tool::open(&agent.sandbox);
    tool.write(make(1, "a"));
    spdk.next_request().hang_up();
    assert_error(&tool.reply(), 1, "outcome unknown: *502 Bad Gateway: SPDK closed the connection");

    tool.write(make(2, "b"));
    let _unanswered = spdk.next_request();
    agent.process.signal(Signal::SIGKILL);
    assert_error(&tool.reply(), 2, "outcome unknown: *127.0.0.1:4422");
    agent.process.wait();
    assert_error(&tool.write(make(3, "c")).reply(), 3, "not sent: *Connection refused");

    let sandbox = &agent.sandbox;
    let _agent = with_users(sandbox, Launch::run(sandbox, spdk.socket())).start();
    tool.write(format!("{}{}", make(4, "d"), make(5, "e")));
    assert!(spdk.next_request().text.contains(r#""d""#));
    connect.signal(Signal::SIGTERM);
    assert_error(&tool.reply(), 4, "outcome unknown: *was stopped");
    assert_error(&tool.reply(), 5, "not sent: *was stopped");
    assert!(connect.wait().success() && spdk.is_idle());
}

#[test]
fn a_tool_that_hangs_up_gives_its_call_up() {
    let (_spdk, agent) = scripted();
    let _connect = connect(&agent.sandbox, "boss");
    let mut tool = Tool::open(&agent.sandbox);
    tool.write(make(1, "a"));
    agent.await_calls("sent", 1);
    drop(tool);
    assert_eq!(audited(&agent, 1)[0]["outcome"], "caller_left");
}

/// Reads one POST, and returns the id in it.
fn next_id(server: &TcpStream) -> Value {
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut reader = BufReader::new(server);
    let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    assert_ne!(head.count(), 0);
    let mut bodies = serde_json::Deserializer::from_reader(reader).into_iter::<Value>();
    bodies.next().unwrap().unwrap()["id"].take()
}

fn answer(mut server: &TcpStream, status: u16, body: &str) {
    write!(server, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
}

#[test]
fn a_kept_connection_that_has_gone_stale_never_repeats_a_call() {
    let sandbox = Sandbox::enter();
    let listener = TcpListener::bind(("127.0.0.1", RPC_PORT)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let accept = || wait_for("a new connection", || listener.accept().ok()).0;
    let _connect = connect(&sandbox, "boss");
    let mut tool = Tool::open(&sandbox);
    let result = "{\"result\":true}\n";
    let mut call_on_a_new_connection = |id: u8| {
        tool.write(make(id, "a"));
        let server = accept();
        assert_eq!(next_id(&server), id);
        answer(&server, 200, result);
        assert_eq!(tool.line(), result);
        server
    };

    // One is closed while it is idle, which costs the next call nothing.
    call_on_a_new_connection(1).shutdown(Shutdown::Both).unwrap();
    let server = call_on_a_new_connection(2);

    // One is closed as a call arrives, which may have run.
    tool.write(make(3, "a"));
    assert_eq!(next_id(&server), 3);
    drop(server);
    assert_error(&tool.reply(), 3, "outcome unknown: *closed");

    tool.write(make(4, "a")).write(make(5, "a"));
    let server = accept();
    for (id, status, cause) in [(4, 502, "502 Bad Gateway"), (5, 200, "not JSON-RPC")] {
        assert_eq!(next_id(&server), id);
        answer(&server, status, "<html>");
        assert_error(&tool.reply(), id, &format!("outcome unknown: *{cause}"));
    }
}

#[test]
fn a_certificate_gives_the_tools_its_users_rights() {
    let sandbox = Sandbox::enter();
    let (spdk, authority) = (Spdk::running(&sandbox), Authority::new(&sandbox, "ca"));
    let secret = MountedSecret::new(&sandbox, &authority.issue("agent"), &authority);
    let users = "[[users]]\nname = 'ann'\ncertificate_subject = 'CN=ann'\nrole = 'read-only'";
    let launch =
        Launch::run(&sandbox, spdk.socket()).flag("--config", sandbox.write("agent.toml", users));
    let _agent = launch.envs(secret.server_environment("required")).start();
    let mut command = connect_command(&sandbox, "");
    command.args(["--url", "https://127.0.0.1:4422"]).env_remove("RPC_PASSWORD");
    let _connect =
        listening(command.envs(authority.client_environment(Some(&authority.issue("ann")))));

    let mut tool = Tool::open(&sandbox);
    assert_eq!(tool.write(r#"{"id":1,"method":"bdev_get_bdevs"}"#).reply()["result"], json!([]));
    assert_error(&tool.write(make(2, "a")).reply(), 2, "not sent: *ann may not call");
}
