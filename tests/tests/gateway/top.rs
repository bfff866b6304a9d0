//! `top` without a terminal.

use serde_json::{Value, json};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Process, Sandbox, ScriptedSpdk, run};

use crate::rig::*;
use crate::tool_rig::*;

/// Each read has 4 KiB and takes 1,000 ticks. Each write has twice that, and takes five times as long.
fn bdev(name: &str, reads: u64, writes: u64) -> Value {
    json!({
        "name": name, "num_read_ops": reads, "bytes_read": reads * 4096, "num_write_ops": writes,
        "bytes_written": writes * 8192, "read_latency_ticks": reads * 1000,
        "write_latency_ticks": writes * 5000, "num_unmap_ops": 0,
    })
}

/// What `top` prints of two samples that SPDK's clock puts 10 seconds apart.
fn report(flags: &[&str], before: Vec<Value>, after: Vec<Value>) -> String {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let mut command = as_user(&sandbox, "", &["top", "--interval=0.1", "--spdk-socket"]);
    let mut top = Process::spawn(command.arg(spdk.socket()).args(flags));
    let answer = |method: &str, result| {
        let request = spdk.next_request();
        assert_eq!(request.method, method);
        request.reply(result);
    };
    for (ticks, bdevs, busy) in [(7_000_000, before, 900), (17_000_000, after, 1150)] {
        answer("bdev_get_iostat", json!({"tick_rate": 1_000_000, "ticks": ticks, "bdevs": bdevs}));
        let reactors = [json!({"lcore": 3, "busy": busy, "idle": busy * 3 - 2000})];
        answer("framework_get_reactors", json!({"reactors": reactors}));
        let volume =
            json!({"uuid": "1234", "aliases": ["store/volume"], "driver_specific": {"lvol": {}}});
        let other = json!({"uuid": "reset", "aliases": ["no/volume"], "driver_specific": {}});
        answer("bdev_get_bdevs", json!([volume, other]));
    }
    assert!(top.wait().success());
    top.stdout()
}

fn eventful_report(flags: &[&str]) -> String {
    let evil = "a\u{1b}[2J\nb";
    let before = [("gone", 1, 1), (evil, 5, 5), ("reset", 900, 0), ("1234", 100, 50)];
    let after = [(evil, 5, 5), ("reset", 3, 9000), ("1234", 30_100, 10_050), ("new", 70, 0)];
    let [before, after] = [before, after].map(|all| all.map(|it| bdev(it.0, it.1, it.2)).into());
    report(flags, before, after)
}

#[test]
fn rates_come_from_spdks_own_clock_and_are_unknown_for_a_new_or_reset_bdev() {
    let report: Value = serde_json::from_str(&eventful_report(&["--json"])).unwrap();
    let flow = |iops, bytes: Value, latency: Value| json!({"iops": iops, "bytes_per_second": bytes, "latency_seconds": latency});
    let busiest = &report["bdevs"][0];
    assert_eq!(busiest["alias"], "store/volume");
    assert_eq!(busiest["read"], flow(3000.0, json!(12_288_000.0), json!(0.001)));
    assert_eq!(busiest["write"], flow(1000.0, json!(8_192_000.0), json!(0.005)));
    assert_eq!(busiest["unmap"], flow(0.0, Value::Null, Value::Null));
    let all = report["bdevs"].as_array().unwrap().iter().map(|it| json!([it["name"], it["iops"]]));
    assert_eq!(
        Value::from_iter(all),
        json!([["1234", 4000.0], ["a\u{1b}[2J\nb", 0.0], ["reset", null], ["new", null]])
    );
    assert_eq!(report["reactors"], json!([{"core": 3, "busy": 0.25}]));
    assert_eq!((&report["seconds"], &report["calls"]), (&json!(10.0), &Value::Null));
}

#[test]
fn the_table_says_the_same_and_escapes_names() {
    let expected = r"  bdevs: 4
Reactors  3: 25%
Calls     unknown: only an agent sees them

BDEV                 IOPS      READ/s     WRITE/s    READ LAT   WRITE LAT
store/volume        4,000   11.72 MiB    7.81 MiB      1.0 ms      5.0 ms
a\u{1b}[2J\nb           0         0 B         0 B           -           -
reset                   -           -           -           -           -
new                     -           -           -           -           -
";
    assert_eq!(eventful_report(&[]).split_once("spdk.sock").unwrap().1, expected);
}

#[test]
fn the_busiest_of_thousands_comes_first() {
    let bdevs =
        |count: u64, busy: u64| (0..count).map(move |it| bdev(&format!("b{it}"), it * busy, 0));
    let table = report(&[], bdevs(5000, 0).collect(), bdevs(5001, 10).collect());
    let rows = Vec::from_iter(table.lines().skip(5));
    assert!(rows.len() == 5001 && rows[0].starts_with("b4999       4,999"), "{}", rows[0]);
}

#[test]
fn a_read_only_user_sees_it_all_on_the_rpc_port_and_leaves_no_audit_line() {
    let (spdk, agent) = serving();
    spdk.create_bdev("idle");
    let waiting = Request::call("bdev_get_bdevs", json!({"name": "later", "timeout": 600_000}));
    let _caller = agent.begin(&waiting, "sent");
    let top =
        |user| as_user(&agent.sandbox, user, &["top", "--json", "--interval=0.1", "--url", URL]);

    let report = run(&mut top("viewer")).json();
    assert_eq!(report["bdevs"][0]["name"], "idle");
    assert!(
        report["bdevs"][0]["iops"] == 0.0 && report["reactors"][0]["busy"].is_f64(),
        "{report}"
    );
    assert!(
        report["calls"][0]["method"] == "bdev_get_bdevs" && report["calls"][0]["stage"] == "sent"
    );

    // One that may not ask for the reactors does without, and asks once.
    assert_eq!(run(&mut top("maker")).json()["reactors"], json!([]));
    let refused = run(&mut top("stranger"));
    assert!(refused.code == Some(1) && refused.stderr.contains("403"), "{refused:?}");
    let users = Vec::from_iter(audited(&agent, 2).into_iter().map(|mut line| line["user"].take()));
    assert_eq!(users, ["maker", "stranger"]);
}

#[test]
fn it_fails_without_spdk_or_with_a_bad_interval() {
    let sandbox = Sandbox::enter();
    for (flag, code, cause) in [
        ("--spdk-socket=missing.sock", 1, "cannot reach SPDK's socket"),
        ("--rpc-port=4422", 1, "Connection refused"),
        ("--interval=1ms", 2, "at least 100ms"),
    ] {
        let top = run(&mut as_user(&sandbox, "viewer", &["top", flag]));
        assert!(top.code == Some(code) && top.stderr.contains(cause), "{top:?}");
    }
}
