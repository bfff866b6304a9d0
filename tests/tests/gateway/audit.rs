//! The audit trail.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use serde_json::{Value, json};
use spdk_agent_tests::http::{Failure, Request, basic_auth};
use spdk_agent_tests::{Launch, Sandbox, ScriptedSpdk, Spdk, USERNAME, eventually, run};

use crate::rig::*;

#[test]
fn one_grep_tells_who_deleted_a_volume() {
    let (_spdk, agent) = serving();
    let call = |name, method, params| agent.send(&by(name, Request::call(method, params)));
    let disk = json!({"name": "disk", "num_blocks": 32768, "block_size": 512});
    agent.send(&Request::call("bdev_malloc_create", disk)).result();
    call("maker", "bdev_lvol_create_lvstore", json!({"bdev_name": "disk", "lvs_name": "pool"}))
        .result();
    let volume = json!({"lvs_name": "pool", "lvol_name": "data", "size_in_mib": 4});
    let uuid = call("maker", "bdev_lvol_create", volume).result();
    call("viewer", "bdev_get_bdevs", json!({"name": uuid})).result();
    for name in ["maker", "boss", "boss"] {
        call(name, "bdev_lvol_delete", json!({"name": uuid}));
    }

    let lines = audited(&agent, 6);
    assert_eq!(gist(&lines[0]), json!([USERNAME, "bdev_malloc_create", ["disk"], "ok"]));
    let found = lines.iter().filter(|line| line.to_string().contains(uuid.as_str().unwrap()));
    let expected = json!([
        ["maker", "bdev_lvol_create", ["pool", "data", uuid], "ok"],
        ["maker", "bdev_lvol_delete", [uuid], "forbidden"],
        ["boss", "bdev_lvol_delete", [uuid], "ok"],
        ["boss", "bdev_lvol_delete", [uuid], "rpc_error"],
    ]);
    assert_eq!(Value::from_iter(found.map(gist)), expected);
    let line = &lines[4];
    assert!(
        line["time"].as_str().unwrap().ends_with('Z') && line["duration_ms"].as_f64() > Some(0.0)
    );
    assert!(line["peer"].as_str().unwrap().starts_with("127.0.0.1:") && line["instance"] == 4422);
    let mode = fs::metadata(audit_log(&agent.sandbox)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn refusals_and_unknown_outcomes_are_recorded_and_no_secret_is() {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let agent = with_users(&sandbox, Launch::run(&sandbox, spdk.socket())).start();
    for name in ["SECRET", "boss"] {
        agent.send(&ping().header("Authorization", basic_auth(name, "SECRET")));
    }
    agent.send(&by("boss", Request::post("SECRET")));
    let odd_name = "a\"}\n{\"user\":\"\u{1b}[2J";
    let key = by(
        "boss",
        Request::call("accel_crypto_key_create", json!({"name": odd_name, "key": "SECRET"})),
    );
    let mut caller = agent.rpc.begin(&key);
    spdk.next_request().hang_up();
    assert_eq!(caller.receive(), Err(Failure::Dropped));
    let caller = agent.rpc.begin(&by("maker", create("left")));
    let _unanswered = spdk.next_request();
    drop(caller);

    let lines = audited(&agent, 5);
    let expected = json!([
        [null, null, [], "unauthorized"],
        ["boss", null, [], "unauthorized"],
        ["boss", null, [], "bad_request"],
        ["boss", "accel_crypto_key_create", [odd_name], "closed"],
        ["maker", "bdev_null_create", ["left"], "caller_left"],
    ]);
    assert_eq!(Value::from_iter(lines.iter().map(gist)), expected);
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| &line["sent"])),
        [false, false, false, true, true]
    );
    assert!(
        !json!(lines).to_string().contains("SECRET") && !agent.process.log().contains("SECRET")
    );
}

#[test]
fn a_full_disk_or_an_unread_pipe_stalls_no_call_and_lost_lines_are_counted() {
    let sandbox = Sandbox::enter();
    let (spdk, pipe) = (Spdk::running(&sandbox), sandbox.path("pipe"));
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let launch =
        |log| with_users(&sandbox, Launch::run(&sandbox, spdk.socket())).flag("--audit-log", log);
    let refusal = run(&mut launch(pipe.as_path()).command());
    assert!(refusal.code == Some(1) && refusal.stderr.contains("cannot open the audit log"));

    let _unread = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let names = Vec::from_iter((0..64).map(|number| format!("{number:0256}")));
    let long_line = by("viewer", Request::call("bdev_reset_iostat", json!({"names": names})));
    for log in ["/dev/full".as_ref(), pipe.as_path()] {
        let agent = launch(log).start();
        eventually("lines are lost", || {
            (0..50).for_each(|_| assert_eq!(agent.send(&long_line).status, 403));
            agent.metrics().sum("spdk_agent_audit_lines_lost_total", &[]) > 0.0
        });
        agent.send(&by("maker", create(&log.file_name().unwrap().to_string_lossy()))).result();
    }
    assert_eq!(spdk.bdevs(), ["full", "pipe"]);
}

#[test]
fn a_rotated_log_is_opened_anew() {
    let (_spdk, agent) = serving();
    let (log, rotated) = (audit_log(&agent.sandbox), agent.sandbox.path("audit.1"));
    agent.send(&create("before")).result();
    audited(&agent, 1);
    fs::rename(&log, &rotated).unwrap();
    let mut count = 0;
    eventually("the new file has a line", || {
        count += 1;
        agent.send(&create(&count.to_string())).result();
        fs::metadata(&log).is_ok_and(|file| file.len() > 0)
    });
    let lines = |path| fs::read_to_string(path).unwrap().lines().count();
    eventually("no line is lost", || lines(&log) + lines(&rotated) == count + 1);
}

#[test]
fn standard_output_has_every_line_at_the_exit() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let mut agent = Launch::proxy(&sandbox, spdk.socket()).flag("--audit-log", "-").start();
    agent.send(&create("last")).result();
    agent.process.signal(Signal::SIGTERM);
    assert!(agent.process.wait().success());
    let line: Value = serde_json::from_str(&agent.process.stdout()).unwrap();
    assert_eq!(gist(&line), json!([USERNAME, "bdev_null_create", ["last"], "ok"]));
}
