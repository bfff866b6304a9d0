//! When a change is saved, and what happens if it cannot be.

use std::os::unix::fs::PermissionsExt;

use spdk_agent_tests::http::Failure;
use spdk_agent_tests::{RPC_PORT, eventually};

use super::relay::Relay;
use super::*;
use crate::rig::{audit_log, audited};

#[test]
fn each_change_is_on_disk_before_its_reply_and_the_last_few_are_kept() {
    let (sandbox, spdk, agent) = serving();
    for number in 1..=7 {
        agent.send(&create(&format!("bdev{number}"))).result();
        assert!(saved_text(&sandbox).contains(&format!("bdev{number}")));
    }
    assert_eq!(saved(&sandbox), live(&spdk));
    let mode = |path: PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(sandbox.path(SAVED)), 0o600);
    assert_eq!(mode(sandbox.path(SAVED).with_file_name("earlier-5.json")), 0o600);
    let bdevs_in = |name| copy(&sandbox, name).map(|it| it.matches("bdev_null_create").count());
    let copies = ["earlier-1.json", "earlier-5.json", "earlier-6.json"];
    assert_eq!(copies.map(bdevs_in), [Some(6), Some(2), None]);

    call(&agent, "bdev_get_bdevs", Value::Null);
    call(&agent, "framework_get_config", json!({"name": "bdev"}));
    assert!(agent.send(&create("bdev1")).json()["error"].is_object());
    let member = |id| json!({"id": id, "method": "bdev_null_create", "params": creation(id)});
    agent.send(&Request::post(json!([member("first"), member("last")]).to_string()));
    assert!(saved_text(&sandbox).contains("last"));
    assert_eq!(agent.metrics().sum("spdk_agent_persistence_saves_total", &[]), 9.0);
}

#[test]
fn changes_that_arrive_during_a_save_share_the_next() {
    let (sandbox, spdk, relay, agent) = relayed();
    relay.stop_at("framework_get_config");
    let mut callers = vec![agent.rpc.begin(&create("first"))];
    relay.await_stop();
    callers.extend((0..10).map(|number| agent.rpc.begin(&create(&format!("more{number}")))));
    let answered = || agent.metrics().sum("spdk_proxy_rpc_calls_total", &[("outcome", "ok")]);
    eventually("SPDK has answered all", || answered() == 11.0);
    relay.go_on();
    callers.iter_mut().for_each(|caller| drop(caller.receive().unwrap().result()));
    assert_eq!((saved(&sandbox), &report(&agent)["saves"]), (live(&spdk), &json!(3)));
}

#[test]
fn a_change_that_nobody_waits_for_is_saved_once_it_has_run() {
    let (sandbox, _spdk, relay, agent) = relayed();
    let notification = json!({"method": "bdev_null_create", "params": creation("notified")});
    assert_eq!(agent.send(&Request::post(notification.to_string())).status, 204);
    eventually("it is saved", || saved_text(&sandbox).contains("notified"));

    for (name, times_out) in [("timed-out", true), ("deserted", false)] {
        relay.stop_at(name);
        let mut caller = agent.rpc.begin(&create(name).timeout(if times_out { 2 } else { 200 }));
        relay.await_stop();
        let saves = report(&agent)["saves"].as_u64();
        if times_out {
            assert_eq!(caller.receive(), Err(Failure::Dropped));
        }
        drop(caller);
        eventually("a save has come too early", || report(&agent)["saves"].as_u64() > saves);
        relay.go_on();
        eventually("it is saved", || saved_text(&sandbox).contains(name));
    }
}

#[test]
fn a_failed_save_is_no_success_and_is_made_up_for() {
    let (sandbox, spdk, agent) = serving();
    let (before, obstacle) =
        (saved_text(&sandbox), sandbox.path(SAVED).with_file_name(".outgoing"));
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(agent.try_send(&create("a")), Err(Failure::Dropped));
    let problem = agent.send(&create("b").explained()).problem();
    assert_eq!(problem.summary(), (502, "not_saved", true));
    let batch = json!([{"id": 1, "method": "bdev_null_create", "params": creation("c")}]);
    let problem = agent.send(&Request::post(batch.to_string()).explained()).problem();
    assert!(problem.detail.starts_with("the whole batch ran"), "{problem:?}");
    assert_eq!((spdk.bdevs().len(), saved_text(&sandbox)), (3, before));
    let failing = [("state", "save_failed")];
    assert_eq!(agent.metrics().sum("spdk_agent_persistence_state", &failing), 1.0);

    fs::remove_dir(obstacle).unwrap();
    await_report(&agent, "saved");
    assert_eq!(saved(&sandbox), live(&spdk));
}

#[test]
fn a_change_that_dies_with_spdk_fails_and_spoils_nothing() {
    let (sandbox, mut spdk, relay, agent) = relayed();
    agent.send(&create("kept")).result();
    let before = saved_text(&sandbox);
    relay.stop_at("framework_get_config");
    let mut saving = agent.rpc.begin(&create("lost").explained());
    relay.await_stop();
    let mut waiting = agent.rpc.begin(&create("lost-too").explained());
    let answered = || agent.metrics().sum("spdk_proxy_rpc_calls_total", &[("outcome", "ok")]);
    eventually("SPDK has answered both", || answered() == 3.0);

    // The agent finds the new SPDK in place, as if it had been replaced in no time.
    agent.process.freeze();
    spdk.kill();
    drop(relay);
    spdk.start();
    let _relay = Relay::new(&sandbox, &spdk, None);
    agent.process.signal(nix::sys::signal::Signal::SIGCONT);
    for caller in [&mut saving, &mut waiting] {
        assert_eq!(caller.receive().unwrap().problem().summary(), (502, "not_saved", true));
    }
    eventually("it is restored", || report(&agent)["restores"] == 1);
    agent.await_ready(RPC_PORT);
    assert_eq!((spdk.bdevs(), saved_text(&sandbox)), (vec!["kept".into()], before));
}

#[test]
fn only_an_instance_that_asks_for_it_persists() {
    let sandbox = Sandbox::enter();
    let [first, second] =
        ["a.sock", "b.sock"].map(|name| Spdk::new(&sandbox, name).simulated().started());
    let entry = |port, spdk: &Spdk, more| {
        let socket = spdk.socket().display();
        format!(
            "[[instances]]\nport = {port}\nsocket = '{socket}'\nusername = 'u'\npassword = 'p'\n{more}\n"
        )
    };
    let entries = entry(4422, &first, "") + &entry(4423, &second, "persist = true");
    let settings = sandbox.write("agent.toml", entries);
    let agent = Launch::daemon(&sandbox).flag("--config", settings).start();
    eventually("one is saved", || sandbox.path("state/spdk-config/4423/config.json").exists());
    assert_eq!(report(&agent), Value::Null);
    drop(agent);

    let sidecar = Launch::proxy(&sandbox, first.socket()).env("SPDK_AGENT_PERSIST", "true");
    let sidecar = sidecar.env("SPDK_AGENT_STATE_DIR", sandbox.path("state")).start();
    sidecar.send(&create("a")).result();
    assert!(report(&sidecar).is_null() && !sandbox.path(SAVED).exists());
}

#[test]
fn a_batch_that_has_used_up_its_time_is_saved_and_keeps_its_replies() {
    let (sandbox, _spdk, relay, agent) = relayed();
    relay.stop_at("stuck");
    let member = |id| json!({"id": id, "method": "bdev_null_create", "params": creation(id)});
    let batch = Request::post(json!([member("prompt"), member("stuck")]).to_string());
    let replies = agent.send(&batch.timeout(2).explained()).json();
    relay.go_on();
    assert_eq!(replies[0]["result"], "prompt", "{replies}");
    assert_eq!(replies[1]["error"]["data"]["member"], 2, "{replies}");
    assert!(saved_text(&sandbox).contains("prompt"));
}

#[test]
fn the_copy_that_an_interrupted_save_left_joins_its_series() {
    let (sandbox, spdk, agent) = serving();
    drop(agent);
    let beside = |name| sandbox.path(SAVED).with_file_name(name);
    fs::write(beside(".outgoing"), "older").unwrap();
    fs::write(beside(".outgoing-set-aside"), "only copy").unwrap();
    // This one was cut short before the file was replaced.
    fs::hard_link(sandbox.path(SAVED), beside(".outgoing-earlier")).unwrap();
    let before = saved_text(&sandbox);
    spdk.create_bdev("new");
    config(&sandbox, &spdk, &["save"]).success();
    let names = ["set-aside-1.json", "set-aside-2.json", "earlier-1.json", "earlier-2.json"];
    let expected = [Some("only copy".into()), Some("older".into()), Some(before), None];
    assert_eq!(names.map(|name| copy(&sandbox, name)), expected);
}

#[test]
fn the_audit_trail_tells_of_each_change_that_is_not_saved() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let launch = persisting(&sandbox, spdk.socket());
    let agent = launch.flag("--audit-log", audit_log(&sandbox)).start();
    eventually("the first save", || report(&agent)["saves"] == 1);
    fs::create_dir(sandbox.path(SAVED).with_file_name(".outgoing-earlier")).unwrap();
    agent.send(&create("a").explained()).problem();
    let member = |id| json!({"id": id, "method": "bdev_null_create", "params": creation(id)});
    let batch = json!([member("a"), member("b")]);
    agent.send(&Request::post(batch.to_string()).explained()).problem();
    let lines = audited(&agent, 5).into_iter().map(|it| json!([it["objects"][0], it["outcome"]]));
    let expected = json!([
        ["a", "ok"],
        ["a", "not_saved"],
        ["a", "rpc_error"],
        ["b", "ok"],
        ["b", "not_saved"]
    ]);
    assert_eq!(Value::from_iter(lines), expected);
}
