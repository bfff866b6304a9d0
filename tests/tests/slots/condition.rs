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

#[test]
fn a_drive_that_the_host_has_taken_is_a_problem_but_spdks_own_use_is_not() {
    let (worker, drives) = Worker::configured();
    worker.host.process(4242, "reactor_1", &drives[0].0.bind("vfio-pci").vfio_node());
    worker.host.process(4243, "reactor_2", "/dev/nvme2n1");
    worker.slots("").success();

    drives[1].1.partition(1, 1 << 20, 1 << 30).mount("/data");
    let problem = "(S2) of slot 0 is in use by the host: nvme2n1p1 is mounted on /data";
    expect(worker.slots("--json"), 1, &["DriveInUse", problem]);
    expect(worker.configure("--max-lvol 10"), 0, &["Keeping", problem]);
}

#[test]
fn cpus_outside_the_pods_cpuset_are_refused_showing_both_sets() {
    for file in ["kubepods.slice/cpuset.cpus.effective", "cpuset/kubepods/cpuset.effective_cpus"] {
        let (worker, _) = Worker::configured();
        let file = format!("/sys/fs/cgroup/{file}");
        worker.host.write(&file, "1-7");
        worker.slots("").success();

        worker.host.write(&file, "4-7");
        let both_sets = "CPUs 1-2,4-7 are asked for, but only 4-7 are available";
        expect(worker.slots("--json"), 1, &["LayoutInvalid", both_sets]);
        expect(worker.configure("--upgrade"), 1, &[both_sets]);
        expect(worker.configure("--max-lvol 20"), 1, &[both_sets]);
    }
}
