//! Which NVMe drives a plan takes, and what `--force` does to them.

use serde_json::{Value, json};
use spdk_agent_tests::run;

use crate::worker::{CONFIG, FIRST, SECOND, Worker, XFS, expect, has_xfs};

#[test]
fn each_skipped_drive_has_its_reason_and_naming_it_overrides_no_use() {
    let worker = Worker::bare();
    worker.drive(1);
    worker.drive(2).1.partition(1, 1 << 20, 1 << 30).mount("/data");
    worker.drive(3).1.holder("md0");
    worker.drive(4).1.content(0, XFS);
    worker.drive(5).0.numa_node(1);
    worker.drive(6).0.bind("vfio-pci");
    worker.host.nvme("10000:01:00.0", "nvme7", "S7").namespace("nvme7n1", 1 << 30);
    let reasons = [
        "mounted on /data",
        "held by md0",
        "signature of XFS",
        "socket 1",
        "bound it to vfio-pci",
        "VMD",
    ];
    expect(worker.configure("--max-lvol 10"), 0, &reasons);
    assert_eq!(worker.read(CONFIG)["nodes"][0]["ssd_pcis"], json!([FIRST]));

    for (flags, cause) in [
        ("--pci-allowed 01:00.0,02:00.0 --force --yes", "mounted on /data"),
        ("--nvme-devices nvme3n1 --force --yes", "held by md0"),
        ("--pci-allowed 04:00.0", "signature of XFS"),
        ("--size-range 3.5T-4.5T --force --yes", "signature of XFS"),
        ("--pci-allowed 01:00.0,09:00.0", "no NVMe drive 0000:09:00.0"),
        ("--nvme-devices nvme9n1", "no NVMe drive nvme9n1"),
    ] {
        expect(worker.configure(&format!("--max-lvol 10 {flags}")), 1, &[cause]);
    }
}

#[test]
fn the_strongest_filter_applies_and_a_blocked_drive_is_never_taken() {
    let worker = Worker::bare();
    worker.drive(1);
    worker.drive(2).0.model("Fast");
    worker.drive(3).0.model("Fast");
    for (flags, buses) in [
        ("--pci-blocked 2:00.0", &[1, 3][..]),
        ("--device-model Fast", &[2, 3]),
        ("--size-range 1T", &[2, 3]),
        ("--size-range 1T-3T", &[2]),
        ("--device-model Fast --size-range 2.5TB", &[3]),
        ("--nvme-devices /dev/nvme3n1,nvme1n1", &[1, 3]),
        ("--pci-allowed 01:00.0 --device-model Fast", &[1]),
        ("--device-model Fast --nvme-devices nvme1n1", &[2, 3]),
        ("--device-model Fast --pci-blocked 03:00.0", &[2]),
    ] {
        let expected = Value::from_iter(buses.iter().map(|bus| format!("0000:0{bus}:00.0")));
        assert_eq!(worker.plan(flags)["nodes"][0]["ssd_pcis"], expected, "{flags}");
    }
}

#[test]
fn force_asks_first_and_wipes_a_drive_only_when_it_is_new() {
    let worker = Worker::bare();
    let (_, disk) = worker.drive(1);
    disk.set("queue/logical_block_size", "4096").content(0, XFS);
    let flags = "--max-lvol 10 --pci-allowed 01:00.0 --force";
    expect(
        worker.configure(flags),
        1,
        &["wipe 0000:01:00.0 (S1)", "signature of XFS", "give --yes"],
    );
    expect(worker.configure(&format!("{flags} --yes --dry-run")), 0, &["DESTROYS DATA"]);
    let answering = |answer| worker.configure_answering(flags, answer);
    assert_eq!((answering("no\n"), has_xfs(&disk)), (Some(1), true));
    assert_eq!((answering("YES\r\n"), has_xfs(&disk)), (Some(0), false));

    // What is on it now is a volume's data.
    disk.content(0, XFS);
    expect(worker.configure(&format!("{flags} --yes")), 0, &["Keeping"]);
    expect(
        worker.configure(&format!("{flags} --yes --max-lvol 20")),
        0,
        &["is not formatted", "Wrote"],
    );
    assert!(has_xfs(&disk));
}

#[test]
fn a_kernel_name_keeps_the_drive_that_it_first_chose() {
    let worker = Worker::bare();
    let drives = [worker.drive_as(1, "nvme0", "S1").0, worker.drive_as(2, "nvme1", "S2").0];
    let configure = |lvols| {
        let mut command = worker.command("configure --json --nvme-devices nvme0n1");
        run(command.env("MAX_LVOL", lvols)).json()["nodes"][0]["ssd_pcis"].take()
    };
    assert_eq!(configure("10"), json!([FIRST]));

    drives.iter().for_each(|drive| drive.unplug());
    worker.drive_as(1, "nvme1", "S1");
    worker.drive_as(2, "nvme0", "S2");
    assert_eq!(
        worker.plan("--nvme-devices nvme0n1,nvme1n1")["nodes"][0]["ssd_pcis"],
        json!([FIRST, SECOND])
    );
    assert_eq!([configure("10"), configure("20")], [json!([FIRST]), json!([FIRST])]);
    let drive = &worker.slots("--json").json()["drives"][0];
    assert_eq!([&drive["serial"], &drive["name"]], ["S1", "nvme1n1"]);
}
