//! What counts as a drive.

use serde_json::json;

use crate::worker::{CONFIG, FIRST, SECOND, Worker, expect};

#[test]
fn a_drive_that_is_no_plain_block_device_is_skipped_with_the_reason() {
    let worker = Worker::bare();
    worker.drive(1);
    worker.drive(2).1.set("size", "0");
    worker.drive(3).1.set("queue/zoned", "host-managed");
    worker.drive(4).1.set("ro", "1");
    worker.drive(5).1.set("metadata_bytes", "8");
    worker.host.nvme("0000:06:00.0", "nvme6", "S6");
    worker.drive(7);
    worker.host.write("/sys/class/nvme/nvme7/state", "dead");
    let reasons = ["size is 0", "zoned", "read-only", "metadata", "no namespace", "dead"];
    expect(worker.configure("--max-lvol 10"), 0, &reasons);
    assert_eq!(worker.read(CONFIG)["nodes"][0]["ssd_pcis"], json!([FIRST]));
    expect(worker.configure("--max-lvol 10 --pci-allowed 03:00.0 --force --yes"), 1, &["zoned"]);
    expect(worker.configure("--max-lvol 10 --lblk"), 0, &reasons[..4]);
}

#[test]
fn a_drive_with_two_ports_is_in_one_slot_at_most() {
    let worker = Worker::bare();
    worker.host.cpus(1, 16, 1);
    (1..=3).for_each(|number| _ = worker.drive(number));
    let flags = "--max-lvol 10 --nodes-per-socket 2";
    worker.configure(flags).success();
    for port in ["nvme1", "nvme2"] {
        worker.host.write(format!("/sys/class/nvme/{port}/subsysnqn"), "nqn.2020-01.example:one");
    }
    expect(worker.slots(""), 1, &["two ports of one drive"]);
    expect(worker.configure("--upgrade"), 1, &["two ports of one drive"]);

    std::fs::remove_dir_all(worker.state("")).unwrap();
    let blocked = worker.plan("--pci-blocked 01:00.0");
    assert_eq!(blocked["nodes"][0]["ssd_pcis"], json!(["0000:03:00.0"]));
    expect(worker.configure(flags), 0, &[&format!("another port of {FIRST}")]);
    assert!(!worker.read(CONFIG).to_string().contains(SECOND));
}

#[test]
fn a_remote_disk_is_taken_only_when_named() {
    let worker = Worker::bare();
    ["A", "B", "C"].iter().for_each(|it| _ = worker.host.disk(&format!("sd{it}"), it, 100 << 30));
    let session = "/sys/devices/platform/host3/session1/target3:0:0/3:0:0:0";
    worker.host.write(format!("{session}/serial"), "C").link("/sys/block/sdC/device", session);
    worker.drive(1);
    worker.host.write("/sys/class/nvme/nvme1/transport", "tcp");
    let count = |flags| worker.plan(flags)["nodes"][0]["lblk_devices"].as_array().unwrap().len();
    assert_eq!([count("--lblk"), count("--lblk --blk-serials A,C,S1")], [2, 3]);
    expect(worker.configure("--max-lvol 10 --lblk"), 0, &["over iSCSI", "over NVMe/TCP"]);
}

#[test]
fn force_spares_another_spdks_store_and_unknown_data_is_warned_of_once() {
    let worker = Worker::bare();
    worker.drive(1).1.content(0, b"what some program wrote");
    worker.drive(2).1.set("queue/logical_block_size", "4096").content(0, b"SPDKBLOB");
    let forced = worker.configure("--max-lvol 10 --force --yes --dry-run").success();
    assert!(forced.contains("wipe 0000:01") && !forced.contains("wipe 0000:02"), "{forced}");

    expect(worker.configure("--max-lvol 10"), 0, &["nvme1n1 bears no known signature"]);
    assert!(!worker.configure("--max-lvol 20").stderr.contains("no known signature"));
}
