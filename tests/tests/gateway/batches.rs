//! Arrays of calls.

use serde_json::{Value, json};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Launch, Sandbox, ScriptedSpdk, eventually};

use crate::rig::*;

fn member(id: impl Into<Value>, name: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": "bdev_null_create", "params": creation(name)})
}

fn batch(members: impl IntoIterator<Item = Value>) -> Request {
    Request::post(Value::from_iter(members).to_string())
}

#[test]
fn members_run_in_order_and_each_has_its_reply_and_its_audit_line() {
    let (spdk, agent) = serving();
    let listing = json!({"id": "list", "method": "bdev_get_bdevs"});
    let members = [member(1, "a"), member(2, "a"), listing, member(Value::Null, "b")];
    let replies = agent.send(&by("maker", batch(members))).json();
    assert_eq!(
        Value::from_iter(replies.as_array().unwrap().iter().map(|it| it["id"].clone())),
        json!([1, 2, "list"])
    );
    assert!(replies[0]["result"] == "a" && replies[1]["error"]["code"].is_i64(), "{replies}");
    assert_eq!(replies[2]["result"].as_array().unwrap().len(), 1);
    let outcomes =
        Vec::from_iter(audited(&agent, 3).into_iter().map(|mut line| line["outcome"].take()));
    assert_eq!(outcomes, ["ok", "rpc_error", "notified"]);
    eventually("the notification has run", || spdk.bdevs() == ["a", "b"]);
    assert_eq!(agent.send(&batch([member(Value::Null, "c")])).status, 204);
}

#[test]
fn a_batch_may_be_larger_than_a_request_that_spdk_takes() {
    let (spdk, agent) = serving();
    let large = batch((0..100).map(|id| member(id, &format!("{id:0250}"))));
    assert!(large.body().len() > 32 << 10);
    assert_eq!(agent.send(&large).json().as_array().unwrap().len(), 100);
    assert_eq!(spdk.bdevs().len(), 100);
}

#[test]
fn one_bad_member_keeps_all_from_being_sent() {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let agent = with_users(&sandbox, Launch::run(&sandbox, spdk.socket())).start();
    let second = |bad| vec![member(1, "a"), bad];
    for (members, status, cause) in [
        (
            second(json!({"method": "bdev_null_delete"})),
            403,
            "member 2 of the batch: maker may not call bdev_null_delete",
        ),
        (second(json!({"id": 2})), 400, "member 2 of the batch: the request needs a \"method\""),
        (second(json!([member(2, "b")])), 400, "member 2 of the batch"),
        (second(member(2, &"x".repeat(40_000))), 413, "member 2 of the batch"),
        (vec![], 400, "1 to 1024 members, not 0"),
        (vec![member(1, "a"); 1025], 413, "1 to 1024 members, not 1025"),
    ] {
        let problem = agent.send(&by("maker", batch(members))).problem();
        assert!(problem.status == status && problem.detail.contains(cause), "{problem:?}");
    }
    assert!(spdk.is_idle());
    assert_eq!(gist(&audited(&agent, 6)[0]), json!(["maker", "bdev_null_delete", [], "forbidden"]));
}

#[test]
fn a_failure_says_which_members_ran() {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let agent = Launch::run(&sandbox, spdk.socket()).start();
    let mut caller = agent.rpc.begin(&batch([member(1, "a"), member("two", "b"), member(3, "c")]));
    let first = spdk.next_request();
    assert_eq!(agent.calls("sent").len(), 1);
    first.reply(json!("a"));
    spdk.next_request().hang_up();

    let replies = caller.receive().unwrap().json();
    assert_eq!(replies[0]["result"], "a");
    assert_eq!(replies[1]["id"], "two");
    assert_eq!(replies[1]["error"]["data"], json!({"member": 2, "reason": "closed", "ran": null}));
    assert_eq!(
        replies[2]["error"]["data"],
        json!({"member": 3, "reason": "batch_ended", "ran": false})
    );
    assert!(spdk.is_idle());
}
