//! Which SPDK is restored, who may reach it meanwhile, and what follows a failure.

use nix::sys::signal::Signal;
use spdk_agent_tests::{RPC_PORT, eventually};

use super::relay::Relay;
use super::*;

fn listing() -> Request {
    Request::call("bdev_get_bdevs", Value::Null).explained()
}

/// Leaves a saved configuration behind, and neither an agent nor its SPDK.
fn after_a_power_cut() -> (Sandbox, Spdk, Value) {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::running(&sandbox);
    let relay = Relay::new(&sandbox, &spdk, None);
    let agent = persisting(&sandbox, &relay.socket).start();
    export_a_volume(&agent);
    let before = live(&spdk);
    drop((agent, relay));
    fs::remove_dir_all(sandbox.path("run")).unwrap();
    spdk.kill();
    (sandbox, spdk.started(), before)
}

#[test]
fn many_bdevs_come_back_in_their_order_also_after_a_handover() {
    let (sandbox, mut spdk, old) = serving();
    let member =
        |id| json!({"id": id, "method": "bdev_null_create", "params": creation(&format!("n{id}"))});
    old.send(&Request::post(Value::from_iter((0..150).map(member)).to_string()));
    let agent = old.succeeded_by(persisting(&sandbox, spdk.socket()));
    export_a_volume(&agent);
    let before = live(&spdk);
    for restores in 1..=2 {
        crash(&mut spdk, &agent);
        spdk.start();
        agent.await_ready(RPC_PORT);
        assert_eq!((live(&spdk), &report(&agent)["restores"]), (before.clone(), &json!(restores)));
    }
}

#[test]
fn the_port_opens_after_the_restore_which_the_next_agent_finishes() {
    let (sandbox, spdk, before) = after_a_power_cut();
    let relay = Relay::new(&sandbox, &spdk, Some("nvmf_create_subsystem"));
    let mut agent = persisting(&sandbox, &relay.socket).spawn();
    relay.await_stop();
    assert!(!agent.rpc.is_open() && spdk.bdevs().len() == 3);
    assert!(agent.ops.get("/readyz/4422").body.contains("yet to be restored"));
    agent.process.signal(Signal::SIGKILL);
    agent.process.wait();
    relay.go_on();

    let _agent = persisting(&sandbox, &relay.socket).start();
    assert_eq!((live(&spdk), saved(&sandbox)), (before.clone(), before));
}

#[test]
fn no_caller_reaches_a_new_spdk_before_its_restore_has_ended() {
    for holds in [false, true] {
        let sandbox = Sandbox::enter();
        let mut spdk = Spdk::running(&sandbox);
        let relay = Relay::new(&sandbox, &spdk, None);
        let launch = persisting(&sandbox, &relay.socket).env("SPDK_AGENT_HOLD", holds.to_string());
        let agent = launch.start();
        let mut kept = agent.rpc.connect().unwrap();
        kept.send(&create("saved")).unwrap().result();
        drop(relay);
        crash(&mut spdk, &agent);
        let mut early = holds.then(|| agent.begin(&create("saved"), "waiting"));

        spdk.start();
        let relay = Relay::new(&sandbox, &spdk, Some("uuid"));
        relay.await_stop();
        let problem = kept.send(&listing().timeout(if holds { 1 } else { 60 })).unwrap().problem();
        assert!(!problem.sent && (holds || problem.reason == "restoring"), "{problem:?}");
        assert_eq!(spdk.bdevs(), [""; 0]);
        relay.go_on();
        if let Some(early) = &mut early {
            assert_eq!(early.receive().unwrap().json()["error"]["code"], -17);
        }
        agent.await_ready(RPC_PORT);
        assert_eq!(kept.send(&listing()).unwrap().result()[0]["name"], "saved");
    }
}

#[test]
fn a_failed_restore_says_what_is_missing_and_overwrites_nothing_until_it_is_finished() {
    let (sandbox, mut spdk, agent) = serving();
    export_a_volume(&agent);
    let (before, file) = (live(&spdk), saved_text(&sandbox));
    crash(&mut spdk, &agent);
    fs::rename(sandbox.path("disk"), sandbox.path("away")).unwrap();
    spdk.start();
    await_report(&agent, "restore_failed");
    // Neither does the next agent take the part for the whole.
    drop(agent);
    let agent = persisting(&sandbox, spdk.socket()).spawn();

    let missing = await_report(&agent, "restore_failed")["missing"].to_string();
    for part in ["bdev_aio_create disk: No such file", "add_ns", "held back", "volume store/data"] {
        assert!(missing.contains(part), "{part}: {missing}");
    }
    let readiness = agent.ops.get("/readyz/4422");
    assert!(readiness.status == 503 && readiness.body.contains("5 missing"), "{readiness:?}");
    assert!(readiness.body.contains("5 missing; see `spdk-agent status`"), "{readiness:?}");
    assert!(!readiness.body.contains("disk"), "{readiness:?}");
    agent.await_state("up");
    assert_eq!(agent.send(&listing()).result()[0]["name"], "plain");
    let problem = agent.send(&create("new").explained()).problem();
    assert_eq!(problem.summary(), (503, "restore_failed", false));
    assert!(config(&sandbox, &spdk, &["save"]).stderr.contains("partly restored"));
    let again = config(&sandbox, &spdk, &["restore"]);
    assert!(again.code == Some(1) && again.stdout.contains("- volume store/data"), "{again:?}");
    assert_eq!(saved_text(&sandbox), file);

    fs::rename(sandbox.path("away"), sandbox.path("disk")).unwrap();
    config(&sandbox, &spdk, &["restore"]).success();
    agent.await_ready(RPC_PORT);
    config(&sandbox, &spdk, &["diff"]).success();
    assert_eq!(live(&spdk).to_string().len(), before.to_string().len());
}

#[test]
fn a_damaged_file_stays_until_an_administrator_gives_it_up() {
    let (sandbox, mut spdk, agent) = serving();
    for (damage, cause) in
        [(r#"{"subsystems": "SECRET"}"#, "line 1"), (r#"{"version": 2}"#, "version 2")]
    {
        crash(&mut spdk, &agent);
        sandbox.write(SAVED, damage);
        spdk.start();
        let problem = await_report(&agent, "restore_failed")["problem"].to_string();
        assert!(problem.contains(cause) && !agent.process.log().contains("SECRET"), "{problem}");
        assert_eq!(config(&sandbox, &spdk, &["save"]).code, Some(1));
        assert_eq!(saved_text(&sandbox), damage);

        config(&sandbox, &spdk, &["save", "--force"]).success();
        agent.await_ready(RPC_PORT);
        assert_eq!(copy(&sandbox, "set-aside-1.json").unwrap(), damage);
    }
}

#[test]
fn an_spdk_that_did_not_restart_is_left_alone() {
    let (sandbox, spdk, agent) = serving();
    agent.send(&create("gone")).result();
    drop(agent);
    spdk.call("bdev_null_delete", json!({"name": "gone"}));
    fs::set_permissions(spdk.socket(), std::os::unix::fs::PermissionsExt::from_mode(0o660))
        .unwrap();
    let _agent = persisting(&sandbox, spdk.socket()).start();
    assert_eq!(spdk.bdevs(), [""; 0]);
    eventually("the agent has caught up", || !saved_text(&sandbox).contains("gone"));
}

#[test]
fn an_spdk_with_a_configuration_of_its_own_is_left_alone() {
    let (sandbox, spdk, _) = after_a_power_cut();
    spdk.create_bdev("own");
    let (file, relay) = (saved_text(&sandbox), Relay::new(&sandbox, &spdk, None));
    let agent = persisting(&sandbox, &relay.socket).start();
    assert_eq!(
        (spdk.bdevs(), &report(&agent)["state"]),
        (vec!["own".into()], &json!("left_alone"))
    );
    assert_eq!(saved_text(&sandbox), file);

    (0..7).for_each(|number| drop(agent.send(&create(&number.to_string())).result()));
    assert_eq!((saved(&sandbox), copy(&sandbox, "set-aside-1.json")), (live(&spdk), Some(file)));
}

#[test]
fn an_spdk_on_another_socket_is_not_restored() {
    let (sandbox, spdk, _) = after_a_power_cut();
    let agent = persisting(&sandbox, spdk.socket()).spawn();
    assert!(await_report(&agent, "restore_failed")["problem"].to_string().contains("relay.sock"));
    assert_eq!(spdk.bdevs(), [""; 0]);
}

#[test]
fn start_up_options_come_back_only_into_an_spdk_that_waits() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::new(&sandbox, "spdk.sock").wait_for_rpc().started();
    let agent = persisting(&sandbox, spdk.socket()).start();
    call(&agent, "bdev_set_options", json!({"bdev_auto_examine": false}));
    call(&agent, "framework_start_init", Value::Null);
    agent.send(&create("a")).result();
    let before = live(&spdk);
    crash(&mut spdk, &agent);
    spdk.start();
    agent.await_ready(RPC_PORT);
    assert_eq!(live(&spdk), before);

    crash(&mut spdk, &agent);
    let spdk = Spdk::running(&sandbox);
    let failure = await_report(&agent, "restore_failed");
    assert!(failure["problem"].to_string().contains("--wait-for-rpc"), "{failure}");
    assert_eq!((&failure["missing"], spdk.bdevs().len()), (&json!(["bdev_set_options"]), 0));
    config(&sandbox, &spdk, &["restore", "--force"]).success();
    agent.await_ready(RPC_PORT);
    assert_eq!((spdk.bdevs(), saved(&sandbox)), (vec!["a".into()], before));
}

#[test]
fn a_file_replaces_a_damaged_one_even_if_spdk_lacks_nothing_of_it() {
    let (sandbox, mut spdk, agent) = serving();
    let good = sandbox.write("good.json", saved_text(&sandbox));
    crash(&mut spdk, &agent);
    sandbox.write(SAVED, "damaged");
    spdk.start();
    await_report(&agent, "restore_failed");
    let said = config(&sandbox, &spdk, &["restore", "--file", good.to_str().unwrap()]).success();
    assert_eq!((&*said, saved(&sandbox)), ("Nothing was missing.\n", live(&spdk)));
    agent.await_ready(RPC_PORT);
    assert_eq!(copy(&sandbox, "set-aside-1.json").unwrap(), "damaged");
}

#[test]
fn a_damaged_file_does_not_bar_an_spdk_with_a_configuration_of_its_own() {
    let (sandbox, spdk, _) = after_a_power_cut();
    spdk.create_bdev("own");
    sandbox.write(SAVED, "damaged");
    let agent = persisting(&sandbox, spdk.socket()).start();
    await_report(&agent, "left_alone");
    agent.send(&create("more")).result();
    assert_eq!(copy(&sandbox, "set-aside-1.json").unwrap(), "damaged");
}
