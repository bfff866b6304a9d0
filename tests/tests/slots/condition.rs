//! `spdk-agent slots`, and the gauges of the running agent.

use serde_json::json;
use spdk_agent_tests::{Launch, eventually};

use crate::worker::{CONFIG, FIRST, SECOND, Worker, expect};

#[test]
fn slots_tells_absent_from_corrupt() {
    let worker = Worker::bare();
    expect(worker.slots(""), 0, &["No slots"]);
    assert_eq!(worker.slots("--json").json()["problems"], json!([]));
    worker.write(CONFIG, "[]");
    expect(worker.slots("--json"), 1, &["ConfigCorrupt"]);
}

#[test]
fn slots_shows_drives_and_hugepages() {
    let (worker, drives) = Worker::configured();
    worker.host.hugepages(0, 3584, 100);
    drives[0].0.bind("vfio-pci");
    let report = worker.slots("--json").json();
    assert_eq!(
        report["hugepages"],
        json!([{"socket": 0, "needed": 3060, "total": 3584, "free": 100}])
    );
    let first = json!({"slot": 0, "id": FIRST, "serial": "S1", "size": 1_000_000_000_000u64,
        "name": null, "driver": "vfio-pci", "state": "present", "problem": null});
    assert_eq!(report["drives"][0], first);

    drives[1].0.unplug();
    worker.drive_as(5, "nvme2", "S2");
    expect(worker.slots(""), 1, &["1-2,4-7", "is missing, and is now at 0000:05:00.0"]);
}

#[test]
fn the_running_agent_follows_the_drives_and_the_file() {
    let (worker, drives) = Worker::configured();
    let launch = Launch::daemon(&worker.sandbox).flag("--host-root", worker.host.root());
    let agent = launch.flag("--state-dir", worker.state("")).spawn();
    let await_lines = |lines: &[&str]| {
        eventually(&format!("the metrics have {lines:?}"), || {
            let page = agent.metrics().text;
            lines
                .iter()
                .all(|wanted| page.lines().any(|line| line.trim_end_matches(".0") == *wanted))
        });
    };
    let state = |state| {
        format!("spdk_agent_drive_state{{slot=\"0\",drive=\"{SECOND}\",state=\"{state}\"}} 1")
    };
    let needed = "spdk_agent_hugepages_needed{socket=\"0\"} 3060";
    await_lines(&["spdk_agent_config_invalid 0", "spdk_agent_slots 1", &state("present"), needed]);

    drives[1].0.unplug();
    worker.drive_as(2, "nvme2", "S9");
    await_lines(&["spdk_agent_config_invalid 1", &state("replaced")]);

    std::fs::remove_file(worker.state(CONFIG)).unwrap();
    await_lines(&["spdk_agent_config_invalid 0", "spdk_agent_slots 0"]);
}
