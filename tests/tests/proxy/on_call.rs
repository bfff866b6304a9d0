//! What `status` and `maintenance check` tell the person on call.

use serde_json::{Value, json};
use spdk_agent_tests::checks::{assert_fails, assert_has, find};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::two_slots::local;
use spdk_agent_tests::{
    Finished, Launch, Sandbox, ScriptedSpdk, Spdk, agent_binary, eventually, hold_spdks_lock, run,
};

use crate::fixtures::serving;

fn spdk_agent(sandbox: &Sandbox, arguments: &str) -> Finished {
    run(sandbox.command(agent_binary()).args(arguments.split(' ')))
}

/// Waits until `status --check` fails, and prints all of `words`.
#[track_caller]
fn await_trouble(sandbox: &Sandbox, words: &[&str]) {
    eventually(&format!("the check fails with {words:?}"), || {
        let check = spdk_agent(sandbox, "status --check");
        check.code == Some(1) && words.iter().all(|word| check.stdout.contains(word))
    });
}

#[track_caller]
fn await_no_trouble(sandbox: &Sandbox) {
    eventually("the check passes", || spdk_agent(sandbox, "status --check").code == Some(0));
}

#[test]
fn ends_and_restarts_are_told_and_outlive_the_agent() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::running(&sandbox);
    let launch = Launch::run(&sandbox, spdk.socket());
    let agent = launch.clone().start();
    let first = agent.instance();
    assert_has(&first, json!({"pid": spdk.pid(), "restarts": 0, "last_end": null}));
    await_no_trouble(&sandbox);

    spdk.kill();
    await_trouble(&sandbox, &["SpdkCrashed", "Last ends", "unknown"]);
    let crashed = agent.instance();
    assert_has(&crashed["last_end"], json!({"signal": null, "out_of_memory": null, "log": null}));
    assert_has(&crashed, json!({"pid": null, "since": crashed["last_end"]["time"]}));
    assert!(crashed["since"].as_str() >= Some(first["since"].as_str().expect("a time")));
    spdk_agent(&sandbox, "status").success();

    sandbox.write("spdk.sock.ended", "spdk@4422.service oom-kill killed KILL\n");
    spdk.start();
    await_no_trouble(&sandbox);
    let table = spdk_agent(&sandbox, "status").success();
    for words in ["out of memory, signal SIGKILL", "journalctl --unit 'spdk@4422.service'"] {
        assert!(table.contains(words), "{table}");
    }
    let second = agent.instance();
    assert_has(&second, json!({"pid": spdk.pid(), "restarts": 1}));

    drop(agent);
    let agent = launch.clone().start();
    let [since, last_end] = ["since", "last_end"].map(|key| &second[key]);
    assert_has(&agent.instance(), json!({"restarts": 1, "since": since, "last_end": last_end}));

    // Nobody sees this end, and the note is the earlier one's.
    drop(agent);
    spdk.kill();
    spdk.start();
    let agent = launch.start();
    assert_has(&agent.instance()["last_end"], json!({"time": null, "signal": null}));
    assert_eq!(agent.metrics().sum("spdk_agent_instance_restarts_total", &[("port", "4422")]), 2.0);
}

#[test]
fn a_reboot_ends_the_history_wherever_the_run_folder_is() {
    let sandbox = Sandbox::enter();
    let (mut spdk, host) = (Spdk::running(&sandbox), FakeHost::new(sandbox.path("host")));
    let launch = Launch::run(&sandbox, spdk.socket()).flag("--host-root", host.root());
    for (boot_id, restarts) in [("first", 0), ("first", 1), ("second", 0)] {
        host.write("/proc/sys/kernel/random/boot_id", boot_id);
        assert_eq!(launch.clone().start().instance()["restarts"], restarts, "{boot_id}");
        spdk.kill();
        spdk.start();
    }
}

#[test]
fn a_kill_excuses_a_static_instance_only_after_an_orderly_stop() {
    let sandbox = Sandbox::enter();
    let (mut spdk, host) = (Spdk::running(&sandbox), FakeHost::new(sandbox.path("host")));
    let agent = Launch::run(&sandbox, spdk.socket()).flag("--host-root", host.root()).start();
    for (note, troubles) in
        [("success exited 0", &[][..]), ("signal killed KILL", &["SpdkNotServing"])]
    {
        agent.await_state("up");
        spdk.kill();
        sandbox.write("spdk.sock.ended", format!("spdk@4422.service {note}"));
        eventually("the note is read", || {
            agent.instance()["last_end"]["reason"].as_str() == note.split(' ').next()
        });
        local().get("spdk_process_kill?rpc_port=4422").results();
        agent.await_troubles(troubles);
        spdk.start();
    }
}

#[test]
fn a_stall_shows_the_state_of_the_process() {
    let (spdk, agent) = serving(&[("--stall-timeout", "0.2")]);
    spdk.freeze();
    let state = format!("process {} is in state T (stopped)", spdk.pid());
    await_trouble(&agent.sandbox, &["SpdkStalled", &state]);
    let check = spdk_agent(&agent.sandbox, "status --check --json");
    let status: Value = serde_json::from_str(&check.stdout).unwrap();
    assert_eq!(find(&status["troubles"], "reason", "SpdkStalled")["port"], 4422);
    assert_fails(check, "SpdkStalled");
    assert!(obstacles(&agent.sandbox).contains("hosts are connected: SPDK does not answer"));

    spdk.thaw();
    await_no_trouble(&agent.sandbox);
    assert_has(&agent.instance(), json!({"restarts": 0, "last_end": null}));
}

#[test]
fn a_missing_drive_is_trouble() {
    let sandbox = Sandbox::enter();
    let host = FakeHost::new(sandbox.path("host"));
    let drive = host.cpus(1, 8, 1).nvme("0000:01:00.0", "nvme0", "SERIAL");
    drive.namespace("nvme0n1", 1 << 40);
    let configure = "configure --max-lvol 10 --host-root=host --state-dir=state --run-dir=run";
    spdk_agent(&sandbox, configure).success();
    let _agent = Launch::daemon(&sandbox).flag("--host-root", host.root()).spawn();
    await_no_trouble(&sandbox);

    drive.unplug();
    await_trouble(&sandbox, &["DriveMissing", "0000:01:00.0 (SERIAL) of slot 0"]);
}

/// Each as `kind: message`, on a line. The exit code must agree.
fn obstacles(sandbox: &Sandbox) -> String {
    let check = spdk_agent(sandbox, "maintenance check --json");
    let verdict: Value = serde_json::from_str(&check.stdout).expect("JSON");
    let line = |it: &Value| format!("{}: {}\n", it["kind"], it["message"]).replace('"', "");
    let lines =
        String::from_iter(verdict["obstacles"].as_array().expect("a list").iter().map(line));
    assert_eq!(verdict["can_reboot"], lines.is_empty());
    assert_eq!(check.code, Some((!lines.is_empty()).into()));
    lines
}

#[test]
fn a_reboot_needs_proof_that_nothing_runs() {
    let sandbox = Sandbox::enter();
    assert!(obstacles(&sandbox).starts_with("unknown: no agent answers"));
    let (mut spdk, host) = (Spdk::running(&sandbox), FakeHost::new(sandbox.path("host")));
    let agent = Launch::run(&sandbox, spdk.socket()).flag("--host-root", host.root()).start();
    assert_eq!(obstacles(&sandbox), "running: SPDK runs\n");
    assert_fails(spdk_agent(&sandbox, "maintenance check"), "cannot be rebooted");

    spdk.terminate();
    agent.await_state("crashed");
    assert!(spdk_agent(&sandbox, "maintenance check").success().contains("can be rebooted"));

    let lock = hold_spdks_lock(&sandbox, spdk.socket());
    assert!(obstacles(&sandbox).starts_with("unknown: SPDK does not answer"));
    drop(lock);

    host.write("/proc/70/comm", "reactor_3").write("/proc/71/comm", "spdk-agent");
    host.write("/proc/71/cmdline", "spdk-agent\0devices\0format\0");
    let expected = "running: process 70 is an SPDK that the agent does not serve\n\
                    operation: process 71 runs `spdk-agent devices`\n";
    assert_eq!(obstacles(&sandbox), expected);

    // A container's /proc has no kernel threads.
    host.write("/proc/2/comm", "sh");
    assert!(obstacles(&sandbox).starts_with("unknown: cannot see the host's processes"));
}

#[test]
fn connected_hosts_are_counted_or_unknown() {
    let sandbox = Sandbox::enter();
    let (spdk, host) = (ScriptedSpdk::listen(&sandbox), FakeHost::new(sandbox.path("host")));
    let agent = Launch::run(&sandbox, spdk.socket()).flag("--host-root", host.root()).start();
    let group = |now| json!({"name": "group", "admin_qpairs": 9, "current_admin_qpairs": now});
    for (groups, kind, words) in [
        (json!([group(2), group(1)]), "hosts", "controllers: 3"),
        (json!([{"name": "group"}]), "unknown", "does not count them"),
    ] {
        let mut asking = agent.ops.begin(&Request::get("/maintenance"));
        let request = spdk.next_request();
        assert_eq!(request.method, "nvmf_get_stats");
        request.reply(json!({"poll_groups": groups}));
        let verdict = asking.receive().unwrap().json();
        let message = find(&verdict["obstacles"], "kind", kind)["message"].to_string();
        assert!(message.contains(words), "{verdict}");
    }
}
