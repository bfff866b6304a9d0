//! The health of drives that SPDK has, from a scripted SPDK with the real one's replies.

use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use spdk_agent_tests::checks::find;
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{
    Agent, Finished, Incoming, Launch, Sandbox, ScriptedSpdk, agent_binary, eventually, run,
};

use crate::fixtures::{Actor, NEVER};

const HEALTH: &str = "bdev_nvme_get_controller_health_info";
/// Its counters are above 64 bits, and its temperature is below zero.
const FAILING: &str = include_str!("../../fixtures/drives/spdk-health.json");
/// Its reading of S0 is current for decades.
const NOTES: &str = include_str!("../../fixtures/drives/health-v1.json");
const FOLDERS: [&str; 3] = ["--host-root=empty-host", "--state-dir=state", "--run-dir=run"];

/// The drives S0 and S1 are a slot's, and S2 is in none. SPDK's driver has all three.
fn worker(sandbox: &Sandbox) -> FakeHost {
    let host = FakeHost::new(sandbox.path("empty-host"));
    host.cpus(1, 8, 1).write("/sys/bus/pci/slots/7/address", "0000:01:00");
    let add = |number: usize| {
        let name = format!("nvme{number}");
        let drive = host.nvme(&format!("0000:0{}:00.0", number + 1), &name, &format!("S{number}"));
        drive.namespace(&format!("{name}n1"), 1 << 40);
        drive
    };
    let ours = [0, 1].map(add);
    command(sandbox, "configure --max-lvol=10").success();
    ours.iter().chain([&add(2)]).for_each(|drive| _ = drive.bind("vfio-pci"));
    host
}

fn command(sandbox: &Sandbox, words: &str) -> Finished {
    run(sandbox.command(agent_binary()).args(words.split(' ')).args(FOLDERS))
}

fn launch(sandbox: &Sandbox, spdk: &ScriptedSpdk, interval: &str) -> Launch {
    let launch = Launch::run(sandbox, spdk.socket()).without("SPDK_AGENT_DRIVE_HEALTH");
    launch.flags(&[("--drive-health-interval", interval), ("--stall-timeout", NEVER)])
}

/// Lists the three drives and a remote one, and hands `script` each call for a drive's health.
fn act(spdk: ScriptedSpdk, mut script: impl FnMut(&str, Incoming) + Send + 'static) -> Actor {
    let controller = |name, trtype, traddr| {
        let path = json!({"state": "enabled", "trid": {"trtype": trtype, "traddr": traddr}});
        json!({"name": name, "ctrlrs": [path]})
    };
    let listing = json!([
        controller("remote", "TCP", "192.0.2.1"),
        controller("S0", "PCIe", "0000:01:00.0"),
        controller("S1", "PCIe", "0000:02:00.0"),
        controller("S2", "PCIe", "0000:03:00.0"),
    ]);
    Actor::on(spdk, move |request| {
        if request.method == HEALTH {
            let call: Value = request.text.parse().unwrap();
            script(call["params"]["name"].as_str().unwrap(), request);
        } else {
            request.reply(listing.clone());
        }
        None
    })
}

/// Only S0 has faults.
fn answer(serial: &str, request: &Incoming) {
    let mut result = FAILING.trim().replace("S0", serial);
    if serial != "S0" {
        result = result.replace(":132,", ":0,").replace(":19,", ":99,").replace(":103,", ":3,");
    }
    request.write(&format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{result}}}\n"));
}

#[track_caller]
fn await_health(agent: &Agent, serial: &str, state: &str) {
    let labels = [("serial", serial), ("state", state)];
    eventually(&format!("{serial} is {state}"), || {
        agent.metrics().values("spdk_agent_drive_health", &labels) == [1.0]
    });
}

pub fn a_reading_shows_everywhere_and_outlasts_the_agent() {
    let sandbox = Sandbox::enter();
    let (_host, spdk) = (worker(&sandbox), ScriptedSpdk::listen(&sandbox));
    let (hasty, rare) = (launch(&sandbox, &spdk, "100ms"), launch(&sandbox, &spdk, NEVER));
    let spdk = act(spdk, |serial, request| answer(serial, &request));
    let agent = hasty.start();
    await_health(&agent, "S0", "failing");
    await_health(&agent, "S2", "ok");

    let status = agent.ops.get("/status").json();
    let trouble = find(&status["troubles"], "reason", "DriveFailing")["message"].to_string();
    assert!(trouble.contains("drive S0: critical warning"), "{status}");

    let page = agent.metrics();
    let labels = [("serial", "S0"), ("slot", "0"), ("physical_slot", "7")];
    let wide = |count: f64| count * 2f64.powi(64);
    for (name, value) in [
        ("critical_warning", 132.0),
        ("wear_ratio", 1.03),
        ("spare_ratio", 0.19),
        ("spare_threshold_ratio", 0.1),
        ("temperature_celsius", -5.0),
        ("written_bytes_total", wide(2.0) * 512_000.0),
        ("power_on_seconds_total", wide(7.0) * 3600.0),
        ("unsafe_shutdowns_total", wide(8.0)),
        ("media_errors_total", wide(9.0)),
    ] {
        assert_eq!(page.values(&format!("spdk_agent_drive_{name}"), &labels), [value], "{name}");
    }
    let of_no_slot = [("serial", "S2"), ("slot", "none"), ("physical_slot", "unknown")];
    assert_eq!(page.values("spdk_agent_drive_wear_ratio", &of_no_slot), [0.03]);

    drop((agent, spdk));
    await_health(&rare.spawn(), "S0", "failing");
    let media_errors = ((9u128 << 64) + 9).to_string();
    assert!(command(&sandbox, "devices --json").success().contains(&media_errors));
    let table = command(&sandbox, "devices").success();
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    assert!(words.contains(&format!("S0 0 7 failing 103% 19% -5 C {media_errors} ")), "{table}");
    let fault = "drive S0 (slot 0, physical slot 7): critical warning: reliability degraded";
    assert!(table.contains(fault), "{table}");
    let doctor = command(&sandbox, "doctor").stdout;
    assert!(doctor.contains(&format!("FAIL  drive-health  {fault}")), "{doctor}");
}

pub fn a_hung_drive_is_asked_once_goes_stale_and_holds_up_no_other() {
    let sandbox = Sandbox::enter();
    let (_host, spdk) = (worker(&sandbox), ScriptedSpdk::listen(&sandbox));
    let (launch, held) = (launch(&sandbox, &spdk, "100ms"), Arc::new(Mutex::new(None::<Vec<_>>)));
    let hung = Arc::clone(&held);
    let _spdk = act(spdk, move |serial, request| match &mut *hung.lock().unwrap() {
        Some(held) if serial == "S1" => held.push(request),
        _ => answer(serial, &request),
    });
    let agent = launch.start();
    await_health(&agent, "S1", "ok");

    *held.lock().unwrap() = Some(Vec::new());
    await_health(&agent, "S1", "stale");
    find(&agent.ops.get("/status").json()["troubles"], "reason", "DriveHealthUnknown");
    let figure = |name: &str, serial| {
        agent.metrics().values(&format!("spdk_agent_drive_{name}"), &[("serial", serial)])
    };
    assert!(figure("critical_warning", "S1").is_empty());
    let read_at = |serial| figure("reading_timestamp_seconds", serial)[0];
    eventually("the next drive is still read", || read_at("S2") > read_at("S1") + 3.0);
    let report = command(&sandbox, "devices --json").json();
    let drive = find(&report["health"], "serial", "S1");
    assert_eq!([&drive["state"], &drive["unread"]], ["stale", "it does not answer SPDK"]);

    let calls = held.lock().unwrap().take().unwrap();
    assert_eq!(calls.len(), 1);
    answer("S1", &calls[0]);
    await_health(&agent, "S1", "ok");
}

pub fn a_recent_reading_does_not_vouch_for_a_drive_that_has_failed_since() {
    let sandbox = Sandbox::enter();
    let (host, spdk) = (worker(&sandbox), ScriptedSpdk::listen(&sandbox));
    fs::create_dir_all(sandbox.path("run")).unwrap();
    let note_health = || sandbox.write("run/drive-health.json", NOTES);
    let health = || {
        let report = command(&sandbox, "devices --json").json();
        let drive = find(&report["health"], "serial", "S0");
        format!("{} {}", drive["state"], drive["unread"])
    };
    note_health();
    assert_eq!(health(), r#""ok" null"#);

    let launch = launch(&sandbox, &spdk, "100ms");
    let _spdk = Actor::on(spdk, |request| {
        let path = json!({"state": "failed", "trid": {"trtype": "PCIe", "traddr": "0000:01:00.0"}});
        request.reply(json!([{"name": "S0", "ctrlrs": [path]}]));
        None
    });
    let agent = launch.start();
    await_health(&agent, "S0", "stale");
    assert!(health().starts_with(r#""stale" "its state in SPDK is"#), "{}", health());
    drop(agent);

    note_health();
    host.nvme("0000:01:00.0", "nvme0", "S0");
    assert_eq!(health(), r#""ok" null"#);
    host.write("/sys/class/nvme/nvme0/state", "dead");
    assert_eq!(health(), r#""stale" "the kernel has given it up for dead""#);
}

pub fn no_drive_is_asked_while_a_caller_waits() {
    let sandbox = Sandbox::enter();
    let (host, spdk) = (worker(&sandbox), ScriptedSpdk::listen(&sandbox));
    // Until the listings have filled their lane, there is no drive to ask about.
    let (devices, aside) = (host.path("/sys/bus/pci/devices"), sandbox.path("aside"));
    fs::rename(&devices, &aside).unwrap();
    let flags = [("--bulk-calls", "1"), ("--bulk-patience", NEVER)];
    let agent = launch(&sandbox, &spdk, "100ms").flags(&flags).start();
    await_health(&agent, "S0", "unknown");
    let listing = Request::call("bdev_get_bdevs", Value::Null);
    let _callers = ["sent", "waiting"].map(|stage| agent.begin(&listing, stage));
    fs::rename(&aside, &devices).unwrap();

    eventually("the round has yielded", || {
        let report = command(&sandbox, "devices --json").json();
        let cause = find(&report["health"], "serial", "S0")["unread"].to_string();
        cause.contains("the SPDK on port 4422 is busy")
    });
    assert!(!agent.instance()["calls"].to_string().contains("bdev_nvme"));
}
