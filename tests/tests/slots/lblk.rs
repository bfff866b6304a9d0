//! lblk mode. The split of a real partition is tested where there is a real kernel.

use serde_json::{Value, json};
use spdk_agent_tests::fake_host::FakeDisk;

use crate::oracle::assert_sbctl_accepts;
use crate::worker::{CONFIG, Worker, XFS, expect};

const GIB: u64 = 1 << 30;

fn disk(worker: &Worker, name: &str, serial: &str) -> FakeDisk {
    let disk = worker.host.disk(name, serial, 100 * GIB);
    disk.persistent_link(&format!("by-id/wwn-{serial}"));
    disk
}

fn column(config: &Value, field: &str) -> Value {
    let entries = config["nodes"][0]["lblk_devices"].as_array().expect("a list of devices");
    entries.iter().map(|entry| entry[field].clone()).collect()
}

#[test]
fn every_eligible_whole_disk_is_taken() {
    let worker = Worker::bare();
    disk(&worker, "sda", "A");
    disk(&worker, "sdb", "B");
    disk(&worker, "sdc", "C").partition(1, 1 << 20, GIB);
    disk(&worker, "sdd", "D").set("ro", "1");
    disk(&worker, "sde", "E").swap();
    disk(&worker, "loop0", "L");
    expect(
        worker.configure("--max-lvol 10 --lblk"),
        0,
        &["partition sdc1", "read-only", "is swap"],
    );
    let slot = &worker.read(CONFIG)["nodes"][0];
    let entry = |name, serial| {
        json!({"name": name, "serial": serial, "by_id": format!("/dev/disk/by-id/wwn-{serial}"),
            "size": 100 * GIB, "numa": -1})
    };
    assert_eq!(slot["lblk_devices"], json!([entry("sda", "A"), entry("sdb", "B")]));
    assert_eq!(
        (&slot["ssd_pcis"], &slot["sys_memory"]),
        (&json!([]), &json!(2 * GIB + 429_496_729))
    );
    assert_sbctl_accepts(&worker);
}

#[test]
fn disks_are_named_by_link_or_serial() {
    let worker = Worker::bare();
    disk(&worker, "sda", "A");
    disk(&worker, "sdb", "B");
    disk(&worker, "sdc", "C").content(0, XFS);
    disk(&worker, "sdd", "D").partition(1, 1 << 20, 50 * GIB).persistent_link("by-partuuid/d1");
    disk(&worker, "sde", "E");
    for (flags, serials) in [
        ("--blk-names /dev/disk/by-id/wwn-E,wwn-A", ["A", "E"]),
        ("--blk-names-exclude /dev/disk/by-id/wwn-A", ["B", "E"]),
        ("--blk-serials C,D --force", ["C", "D"]),
    ] {
        assert_eq!(column(&worker.plan(&format!("--lblk {flags}")), "serial"), json!(serials));
    }
    disk(&worker, "sdf", "E");
    for (flags, cause) in [
        ("--blk-names sda,wwn-B", "sda is a kernel name"),
        ("--blk-names-exclude /dev/sda", "use /dev/disk/by-id/wwn-A"),
        ("--blk-serials A,Z", "no block device Z"),
        ("--blk-serials A,C", "signature of XFS"),
        ("--blk-serials A", "at least 2 devices"),
        ("--blk-names wwn-D,by-partuuid/d1 --force", "either sdd or its partition sdd1"),
        ("", "sde and sdf have the same serial"),
    ] {
        expect(worker.configure(&format!("--max-lvol 10 --lblk {flags}")), 1, &[cause]);
    }
}

#[test]
fn the_journal_is_planned_on_the_smallest_partition() {
    let worker = Worker::bare();
    let parent = disk(&worker, "sda", "A");
    parent.partition(1, GIB, 80 * GIB).persistent_link("by-partuuid/a1");
    parent.partition(2, 81 * GIB, 10 * GIB).persistent_link("by-partuuid/a2");
    let flags = "--lblk --blk-serials A-part-a1,A-part-a2";
    for (percent, journal) in [(1, 2 * GIB), (3, 2765 << 20)] {
        let config = worker.plan(&format!("{flags} --jm-percent {percent}"));
        assert_eq!(column(&config, "size"), json!([80 * GIB, journal, 10 * GIB - journal]));
        assert_eq!(column(&config, "journal"), json!([null, true, null]));
        assert_eq!(column(&config, "parent_serial"), json!(["A", "A", "A"]));
    }
    expect(
        worker.configure(&format!("--max-lvol 10 {flags} --jm-percent 6")),
        1,
        &["more than half of sda2"],
    );
    expect(worker.configure(&format!("--max-lvol 10 {flags}")), 1, &["wipe sda2", "give --yes"]);
}

#[test]
fn a_slot_follows_its_serials_and_not_their_kernel_names() {
    let worker = Worker::bare();
    for (name, serial) in [("sda", "S1"), ("sdb", "S2"), ("sdc", "S3")] {
        disk(&worker, name, serial);
    }
    let flags = "--lblk --blk-names wwn-S1,wwn-S3";
    worker.configure(&format!("--max-lvol 20 {flags}")).success();
    disk(&worker, "sda", "S2");
    disk(&worker, "sdb", "S1").content(0, XFS);
    assert_eq!(worker.slots("--json").json()["drives"][0]["name"], "sdb");
    let replanned = worker.plan(flags);
    assert_eq!(column(&replanned, "serial"), json!(["S1", "S3"]));
    assert_eq!(column(&replanned, "name"), json!(["sdb", "sdc"]));

    disk(&worker, "sdb", "S4");
    expect(worker.slots(""), 1, &["drive S1 (once sda) of slot 0 is missing"]);
}

#[test]
fn a_serial_that_another_disk_shares_names_no_device() {
    let worker = Worker::bare();
    disk(&worker, "sda", "A");
    let controller = worker.host.nvme("0000:01:00.0", "nvme1", "N");
    controller.namespace("nvme1n2", 100 * GIB);
    worker.configure("--max-lvol 10 --lblk").success();

    controller.namespace("nvme1n1", 100 * GIB).mount("/data");
    let shared = "nvme1n1 and nvme1n2 have the same serial, N";
    expect(worker.slots("--json"), 1, &[shared, "\"name\": null"]);
    expect(worker.configure("--upgrade"), 1, &[shared]);
    expect(worker.configure("--max-lvol 20 --lblk"), 1, &[shared]);
}
