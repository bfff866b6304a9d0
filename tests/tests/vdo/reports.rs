//! What needs no tool, on a folder that stands in for a host.

use std::process::Command;

use nix::sys::stat::Mode;
use serde_json::{Value, json};
use spdk_agent_tests::checks::{assert_fails, assert_has};
use spdk_agent_tests::fake_host::{FakeHost, FakeStack};
use spdk_agent_tests::{Agent, Launch, Sandbox, agent_binary, eventually, run};

fn enter() -> (Sandbox, FakeHost) {
    let sandbox = Sandbox::enter();
    let host = FakeHost::new(sandbox.path("host"));
    (sandbox, host)
}

fn command(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command(agent_binary());
    command
        .args(arguments.split(' '))
        .env("SPDK_AGENT_HOST_ROOT", "host")
        .env("SPDK_AGENT_RUN_DIR", "run");
    command.env("SPDK_AGENT_STATE_DIR", "state");
    command
}

fn probe_only(sandbox: &Sandbox, host: &FakeHost) -> Agent {
    Launch::daemon(sandbox).flag("--host-root", host.root()).switch("--probe-only").spawn()
}

pub fn list_status_and_metrics_agree_also_for_a_probe_only_agent() {
    let (sandbox, host) = enter();
    let [healthy, broken, waiting, lost] = [0, 1, 2, 3].map(|number| host.vdo_stack(number));
    broken.set_status("read-only", 1_500_000);
    waiting.lose_its_path();
    lost.lose_its_device();
    let stacks = run(&mut command(&sandbox, "vdo list --json")).json()["stacks"].take();
    let expected = json!({
        "volume": healthy.volume, "device": "/dev/nvme100n1", "mode": "normal", "saving": 0.75,
        "physical_used_bytes": 787_432 * 4096_u64, "physical_size_bytes": 6_u64 << 30,
        "compression": true, "deduplication": false, "orphaned": false,
    });
    assert_has(&stacks[0], expected);
    let backings = Vec::from_iter(stacks.as_array().unwrap().iter().map(|it| &it["backing"]));
    assert_eq!(backings, ["present", "present", "reconnecting", "gone"]);

    let agent = probe_only(&sandbox, &host);
    assert_eq!(agent.ops.get("/status").json()["vdo"], stacks);
    let table = run(&mut command(&sandbox, "vdo list")).success();
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    assert!(
        words.contains("/dev/nvme100n1 normal 3.00 GiB (50%) 6.00 GiB 75% compression -"),
        "{table}"
    );
    assert!(run(&mut command(&sandbox, "status")).success().contains(&table));
    let (page, of_broken) = (agent.metrics(), ("volume", &*broken.volume));
    assert_eq!(page.values("spdk_agent_vdo_saving_ratio", &[]), [0.75; 4]);
    assert_eq!(page.values("spdk_agent_vdo_mode", &[("mode", "read-only")]), [0.0, 1.0, 0.0, 0.0]);
    assert_eq!(page.values("spdk_agent_vdo_physical_used_bytes", &[of_broken]), [6_144_000_000.0]);
    assert_eq!(
        page.values("spdk_agent_vdo_device_state", &[("state", "gone")]),
        [0.0, 0.0, 0.0, 1.0]
    );
}

pub fn a_stack_that_does_not_answer_hangs_no_report() {
    let (sandbox, host) = enter();
    let [stuck, _healthy] = [0, 1].map(|number| host.vdo_stack(number));
    let status = stuck.answer("vdopool-vpool", "status");
    nix::unistd::mkfifo(&host.remove(&status).path(&status), Mode::S_IRWXU).unwrap();
    let agent = probe_only(&sandbox, &host);
    let is_stuck =
        || agent.metrics().values("spdk_agent_vdo_mode", &[("mode", "unknown")]) == [1.0, 0.0];
    eventually("only that one is unknown", is_stuck);
    let threads =
        || std::fs::read_dir(format!("/proc/{}/task", agent.process.pid())).unwrap().count();
    let before = threads();
    (0..20).for_each(|_| eventually("it is still unknown", is_stuck));
    assert!(threads() < before + 10, "each scrape leaves a thread behind");
    eventually("the command says so", || {
        let stacks = run(&mut command(&sandbox, "vdo list --json")).json()["stacks"].take();
        assert!(
            stacks[0]["error"] == "device-mapper does not answer" && stacks[0]["mode"].is_null()
        );
        stacks[1]["mode"] == "normal"
    });
}

/// A line of LVM's devices file, and the note that ties it to a `group`.
fn add_entry(host: &FakeHost, device: &str, group: &str) {
    let id = format!("{device:0>32}");
    host.write(format!("/run/lvm/pvs_online/{id}"), format!("259:1\nvg:{group}"));
    let line = format!("IDTYPE=devname IDNAME=/dev/{device} DEVNAME=/dev/{device} PVID={id}");
    host.append("/etc/lvm/devices/system.devices", line);
}

pub fn prune_takes_only_what_is_gone_closed_and_ours() {
    let (sandbox, host) = enter();
    let [lost, open, waiting, foreign, reused] =
        [0, 1, 2, 3, 4].map(|number| host.vdo_stack(number));
    [&lost, &open, &foreign, &reused].into_iter().for_each(|stack| stack.lose_its_device());
    waiting.lose_its_path();
    host.write(open.answer("vdopool-vpool", "open"), 2);
    for node in 9..12 {
        host.write(format!("/sys/class/block/dm-{node}/dm/name"), format!("data-vdopool{node}"));
    }
    host.write(format!("/sys/class/block/{}/device/state", reused.device), "live");
    host.write("/etc/lvm/devices/system.devices", "# LVM uses devices listed in this file.");
    host.write(format!("/dev/{}", reused.device), "");
    for stack in [&lost, &waiting, &reused] {
        add_entry(&host, &stack.device, &format!("vol-{}", stack.volume));
    }
    add_entry(&host, "sdz", "data");

    let plan = run(&mut command(&sandbox, "vdo prune --dry-run")).success();
    let top = |volume: &str| format!("lv--{}", volume.replace('-', "--"));
    let nodes = |it: &FakeStack| {
        [&*top(&it.volume), "vdopool-vpool", "vdopool_vdata"]
            .map(|name| format!("would remove {}\n", it.node(name)))
            .concat()
    };
    let kept = format!(
        "keeping {}: /dev/mapper/{} is open: unmount it, and stop what uses it\n",
        open.volume,
        open.node("vdopool-vpool")
    );
    let entry =
        |it: &FakeStack| format!("would remove /dev/{} from LVM's devices file\n", it.device);
    assert_eq!(plan, [nodes(&lost), entry(&lost), kept, nodes(&reused), entry(&reused)].concat());
    assert_fails(run(&mut command(&sandbox, "vdo prune")), "--host-root is only a folder");
}

pub fn the_doctor_names_each_trouble() {
    let (sandbox, host) = enter();
    let [broken, full, lost] = [0, 1, 2].map(|number| host.vdo_stack(number));
    broken.set_status("read-only", 787_432);
    full.set_status("normal", 1_500_000);
    lost.lose_its_device();
    host.memory(400 << 20).write("/etc/lvm/devices/system.devices", "#");
    add_entry(&host, &lost.device, &format!("vol-{}", lost.volume));
    let expected = [
        ("failure", "is read-only"),
        ("warning", "95% full"),
        ("warning", "is orphaned"),
        ("warning", "devices file still has /dev/nvme102n1"),
        ("warning", "needs 450.00 MiB, and 400.00 MiB are available"),
    ];
    assert_findings(&mut command(&sandbox, "doctor --probe-only"), &expected);
}

/// The findings on VDO must be these: each a level, and a part of its summary.
#[track_caller]
pub fn assert_findings(doctor: &mut Command, expected: &[(&str, &str)]) {
    let report: Value = serde_json::from_str(&run(doctor.arg("--json")).stdout).unwrap();
    let found = Vec::from_iter(
        report["findings"].as_array().unwrap().iter().filter(|it| it["check"] == "vdo"),
    );
    let is_right = |(finding, (level, text)): (&&Value, &(&str, &str))| {
        finding["level"] == *level && finding["summary"].as_str().unwrap().contains(text)
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_right),
        "{found:#?}"
    );
}
