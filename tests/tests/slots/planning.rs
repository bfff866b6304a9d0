//! A first run: its settings, and the files that it writes.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use spdk_agent_tests::run;

use crate::worker::{CONFIG, FIRST, RECORD, SECOND, TWIN, Worker, expect, fixture};

#[test]
fn it_writes_what_the_dry_run_printed_and_leaves_the_host_alone() {
    let worker = Worker::bare();
    worker.drive(1);
    worker.drive(2);
    let host = worker.host.snapshot();
    let planned = worker.plan("");
    assert!(!worker.state("").exists() && !worker.sandbox.path("run").exists());
    let expected = json!({"nodes": [{"socket": 0, "cpu_mask": "0xf6", "isolated": [1, 2, 4, 5, 6, 7],
        "l-cores": "0@1,1@2,2@4,3@5,4@6,5@7",
        "distribution": {"app_thread_core": [0], "jm_cpu_core": [1], "jc_singleton_core": [2],
            "alceml_cpu_cores": [3], "distrib_cpu_cores": [4], "poller_cpu_cores": [5],
            "lvol_poller_core": [5], "alceml_worker_cpu_cores": [], "compression_core": []},
        "ssd_pcis": [FIRST, SECOND], "nic_ports": ["eth1"], "number_of_alcemls": 2,
        "number_of_distribs": 2, "small_pool_count": 120480, "large_pool_count": 3866, "max_lvol": 10,
        "max_size": 0, "huge_page_memory": 5120144179u64, "sys_memory": 2147483648u64}],
        "isolated_cores": [1, 2, 4, 5, 6, 7], "host_cpu_mask": "0xF6"});
    assert_eq!(planned, expected);

    expect(worker.configure("--max-lvol 10 --owner blue"), 0, &["1-2,4-7", SECOND, "Wrote"]);
    assert_eq!([worker.read(CONFIG), worker.read(TWIN)], [expected.clone(), expected]);
    assert_eq!(worker.state(TWIN).metadata().unwrap().permissions().mode() & 0o777, 0o444);
    assert_eq!(
        worker.read(RECORD),
        serde_json::from_str::<Value>(&fixture("record-v1.json")).unwrap()
    );
    assert_eq!(worker.read("system_info")["0"]["nvmes"], json!([FIRST, SECOND]));
    assert_eq!(worker.host.snapshot(), host);
}

#[test]
fn the_operators_variables_work_as_people_type_them() {
    let worker = Worker::bare();
    (9..=11).for_each(|number| _ = worker.drive(number));
    let variables = [
        ("MAX_SUBSYS_COUNT", " 20 "),
        ("MAX_SIZE", "1.5T"),
        ("PCI_ALLOWED", "0B:00.0, 0000:9:0.0,"),
        ("PCI_BLOCKED", ""),
        ("DEVICE_MODEL", ""),
        ("SIZE_RANGE", ""),
    ];
    let finished = run(worker.command("configure --json --nvme-devices=").envs(variables));
    assert!(finished.stderr.contains("of memory, and only 64.00 GiB"), "{finished:?}");
    let slot = &finished.json()["nodes"][0];
    assert_eq!(slot["ssd_pcis"], json!(["0000:09:00.0", "0000:0b:00.0"]));
    assert_eq!([&slot["max_lvol"], &slot["max_size"]], [20, 1_500_000_000_000u64]);

    let respelled = "--max-lvol 20 --max-size 1500 --pci-allowed 0000:09:00.0,0000:0b:00.0";
    expect(worker.configure(respelled), 0, &["Keeping"]);
}

#[test]
fn all_bad_settings_come_in_one_go_and_change_nothing() {
    let (worker, _) = Worker::configured();
    let files = worker.files();
    let flags = "--max-lvol 76 --max-size 1X --nodes-per-socket 3 --sockets-to-use 0,0 \
                 --size-range 2T-1T --pci-allowed 01:00.0 --pci-blocked 02:00.0 --blk-serials A";
    let complaints = [
        "1 to 75",
        "--max-size",
        "1 to 2",
        "each socket once",
        "MIN below MAX",
        "each other",
        "need --lblk",
    ];
    expect(worker.configure(flags), 2, &complaints);
    expect(worker.configure("--pci-allowed 01:00"), 2, &["--max-lvol", "expected a PCI address"]);
    assert_eq!(worker.files(), files);
}

#[test]
fn a_host_that_cannot_hold_the_slots_is_a_failure() {
    let worker = Worker::bare();
    expect(worker.configure("--max-lvol 10"), 1, &["no drive that can be used"]);
    worker.drive(1);
    expect(worker.configure("--max-lvol 10 --sockets-to-use 0,1"), 1, &["no socket 1, only 0"]);
    expect(
        worker.configure("--max-lvol 10 --nodes-per-socket 2"),
        1,
        &["no drive is left for slot 1"],
    );
    worker.host.cpus(1, 5, 1);
    expect(worker.configure("--max-lvol 10"), 1, &["needs 6 CPUs, and this has 5"]);
    assert_eq!(worker.files().len(), 0);
}

#[test]
fn a_drive_of_unknown_affinity_is_still_placed() {
    let worker = Worker::bare();
    worker.drive(1).0.numa_node(-1);
    worker.drive(2);
    worker.host.remove(format!("/sys/bus/pci/devices/{SECOND}/numa_node"));
    let slot = &worker.plan("")["nodes"][0];
    assert_eq!((&slot["socket"], &slot["ssd_pcis"]), (&json!(0), &json!([FIRST, SECOND])));
}

#[test]
fn offline_cpus_are_in_no_slot() {
    let worker = Worker::bare();
    worker.drive(1);
    worker.host.cpus(1, 16, 1).write("/sys/devices/system/cpu/online", "0,2,4,6,8,10,12,14");
    let config = worker.configure("--max-lvol 10 --json").json();
    assert_eq!(config["nodes"][0]["isolated"], json!([2, 4, 8, 10, 12, 14]));

    worker.host.write("/sys/devices/system/cpu/online", "0,2,4,6");
    let both_sets = "CPUs 2,4,8,10,12,14 are asked for, but only 0,2,4,6 are available";
    expect(worker.slots("--json"), 1, &[both_sets, "\"online_cpu_mask\": \"0x55\""]);
}

#[test]
fn siblings_that_are_numbered_side_by_side_draw_a_warning() {
    let worker = Worker::bare();
    worker.drive(1);
    worker.host.cpus(1, 4, 2);
    assert_eq!(worker.configure("--max-lvol 10 --dry-run").stderr, "");
    worker.host.write("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0-1");
    expect(worker.configure("--max-lvol 10"), 0, &["takes CPUs 0 and 4 for threads of one core"]);
}

#[test]
fn an_empty_flag_is_unset() {
    let worker = Worker::bare();
    worker.drive(1);
    let mut command = worker.command("configure --dry-run --json");
    for flag in
        ["max-lvol", "max-size", "sockets-to-use", "nodes-per-socket", "jm-percent", "owner"]
    {
        command.arg(format!("--{flag}")).arg("");
    }
    assert_eq!(run(command.env("MAX_LVOL", "10")).json(), worker.plan(""));
}
