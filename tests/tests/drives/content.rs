//! Signatures, wiping and partition tables, with plain files as the devices.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use spdk_agent_tests::checks::{assert_fails, assert_has};
use spdk_agent_tests::fake_host::FakeDisk;
use spdk_agent_tests::run;

use crate::rig::{MIB, Rig, SIZE};

const ZFS: &[u8] = &0x00ba_b10c_u64.to_le_bytes();
const MD: &[u8] = &0xa92b_4efc_u32.to_le_bytes();

fn foreign(rig: &Rig) -> Value {
    rig.report()["devices"][0]["foreign"].take()
}

/// Runs a program on the disk's node, with `input`.
fn apply(rig: &Rig, disk: &FakeDisk, program: &str, input: &str) {
    let mut command = rig.sandbox.command(program);
    command.arg("-q").arg(disk.node());
    let mut child = command.stdin(Stdio::piped()).spawn().expect("run `make setup`");
    child.stdin.take().expect("a pipe").write_all(input.as_bytes()).expect("feed a program");
    assert!(child.wait().expect("wait for a program").success());
}

fn sfdisk(rig: &Rig, disk: &FakeDisk) -> Value {
    let finished = run(rig.sandbox.command("sfdisk").arg("--json").arg(disk.node()));
    assert_eq!(finished.stderr, "");
    finished.json()["partitiontable"].take()
}

#[test]
fn someone_elses_signature_needs_force_and_is_gone_after_a_wipe() {
    let marks: [(&str, u64, &[u8]); 10] = [
        ("ZFS", 135 << 10, ZFS),
        ("ZFS", SIZE - 1024, ZFS),
        ("md RAID", 4096, MD),
        ("md RAID", SIZE - 8192, MD),
        ("md RAID", SIZE - 65536, MD),
        ("LVM", 512, b"LABELONE"),
        ("Ceph", 0, b"bluestore block device\n"),
        ("LUKS", 4 * MIB, b"SKUL\xba\xbe"),
        ("XFS", 0, b"XFSB"),
        ("btrfs", 65600, b"_BHRfS_M"),
    ];
    let (rig, _, disk) = Rig::with_drive();
    for (format, offset, magic) in marks {
        disk.content(offset, magic);
        let finding = format!("a signature of {format} on nvme0n1");
        rig.assert_refused("bind 01:00.0", &finding);
        rig.assert_refused("wipe nvme0n1 --yes", &finding);
        rig.devices("wipe /dev/nvme0n1 --yes --force").success();
        assert_eq!(foreign(&rig), json!([]));
    }
}

#[test]
fn what_real_tools_write_is_seen_and_wiped() {
    for (program, input, finding) in [
        ("mkfs.ext4", "", "a signature of ext4 on nvme0n1"),
        ("mkswap", "", "a signature of swap on nvme0n1"),
        ("sfdisk", "label: gpt\n,1M", "GPT partition 1 on nvme0n1"),
        ("sfdisk", "label: dos\n,1M", "MBR partition 1 on nvme0n1"),
    ] {
        let (rig, _, disk) = Rig::with_drive();
        apply(&rig, &disk, program, input);
        assert_eq!(foreign(&rig), json!([finding]));
        rig.devices("wipe nvme0n1 --yes --force").success();
        assert_eq!(run(rig.sandbox.command("wipefs").arg(disk.node())).success(), "");
    }
}

#[test]
fn a_gpt_counts_by_its_backup_alone() {
    let (rig, _, disk) = Rig::with_drive();
    apply(&rig, &disk, "sfdisk", "label: gpt\n,1M");
    disk.content(0, &[0; 32768]);
    assert_eq!(foreign(&rig), json!(["GPT partition 1 on nvme0n1"]));
}

#[test]
fn our_layout_is_not_foreign_unless_someone_put_a_file_system_in_it() {
    let (rig, _, disk) = Rig::with_drive();
    disk.node();
    rig.devices("partition nvme0n1 --jm-percent 25 --partitions 2 --partition-percent 25 --yes")
        .success();
    let table = sfdisk(&rig, &disk);
    let kind = "6527994E-2C5A-4EEC-9613-8F5944074E8B";
    for (index, (name, start, size)) in
        [("journal", 1, 15), ("part1", 16, 16), ("part2", 32, 16)].into_iter().enumerate()
    {
        let expected =
            json!({"name": name, "start": start * 2048, "size": size * 2048, "type": kind});
        assert_has(&table["partitions"][index], expected);
    }

    let journal = disk.partition(1, MIB, 15 * MIB);
    assert_eq!(foreign(&rig), json!([]));
    let partuuid = table["partitions"][0]["uuid"].as_str().unwrap().to_lowercase();
    assert_eq!(rig.report()["block_devices"][1]["serial"], format!("S0-part-{partuuid}"));
    rig.devices("partition nvme0n1 --jm-percent 25 --partitions 2 --partition-percent 25 --yes")
        .success();
    assert_eq!(sfdisk(&rig, &disk), table);

    journal.content(0, b"XFSB");
    disk.partition(4, 50 * MIB, MIB);
    assert_eq!(foreign(&rig), json!(["a signature of XFS on nvme0n1p1", "partition nvme0n1p4"]));
    rig.assert_refused("partition nvme0n1p1 --yes --force", "is a partition of nvme0n1");

    rig.devices("delete-partitions 01:00.0 --yes --force").success();
    let table = sfdisk(&rig, &disk);
    assert_eq!((&table["label"], &table["partitions"]), (&json!("gpt"), &Value::Null));
}

#[test]
fn the_nbd_device_that_spdk_serves_can_be_partitioned() {
    let rig = Rig::new();
    let disk = rig.disk("nbd0", "", SIZE);
    disk.node();
    rig.process(41, "reactor_0", "/dev/nbd0");
    rig.devices("partition /dev/nbd0 --yes").success();
    assert_eq!(sfdisk(&rig, &disk)["partitions"][1]["name"], "part1");
}

#[test]
fn nothing_is_destroyed_without_a_yes() {
    let (rig, _, disk) = Rig::with_drive();
    disk.content(0, b"XFSB");
    rig.assert_refused("wipe nvme0n1 --force", "give --yes");
    for (answer, start) in [("no\n", b"XFSB"), ("yes\n", &[0; 4])] {
        let input = fs::File::open(rig.sandbox.write("answer", answer)).unwrap();
        let output = rig.command("devices", "wipe nvme0n1 --force").stdin(input).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("nvme0n1, serial S0, 67.11 MB"));
        assert_eq!(output.status.success(), answer == "yes\n");
        assert_eq!(&fs::read(disk.node()).unwrap()[..4], start);
    }
}

#[test]
fn a_format_that_cannot_be_done_wipes_nothing() {
    let (rig, controller, disk) = Rig::with_drive();
    disk.content(0, b"XFSB");
    rig.assert_refused("format 01:00.0 --force --yes", "cannot format 0000:01:00.0");
    controller.namespace("nvme0n2", SIZE).node();
    rig.assert_refused("delete-partitions 01:00.0 --force --yes", "has 2 namespaces");
    disk.set("ro", "1");
    rig.assert_refused("wipe nvme0n1 --force --yes", "nvme0n1 is read-only");
}

#[test]
fn a_configured_drive_is_ours_whatever_is_on_it_but_another_in_its_place_is_not() {
    let (rig, controller, disk) = Rig::with_drive();
    rig.cpus(1, 8, 1);
    controller.numa_node(-1);
    run(&mut rig.command("configure", "--max-lvol 10")).success();
    disk.content(0, b"XFSB");
    assert_eq!(rig.report()["devices"][0]["configured"], true);
    rig.devices("wipe nvme0n1 --yes").success();

    disk.content(0, b"XFSB").set("device/serial", "OTHER");
    rig.assert_refused("wipe nvme0n1 --yes", "someone else's data");
}

#[test]
fn an_extended_partition_is_never_wiped() {
    let rig = Rig::new();
    let disk = rig.disk("sda", "A", SIZE);
    disk.partition(2, 2 * MIB, 1024).node();
    for kind in ["05", "0f", "85"] {
        apply(&rig, &disk, "sfdisk", &format!("label: dos\n,1M\n,8M,{kind}"));
        rig.assert_refused("wipe sda2 --yes --force", "sda2 is an extended partition");
    }
}

#[test]
fn a_table_inside_a_partition_and_a_pool_around_it_are_foreign() {
    let rig = Rig::new();
    let disk = rig.disk("sda", "A", SIZE);
    let partition = disk.partition(1, MIB, 8 * MIB);
    apply(&rig, &partition, "sfdisk", "label: dos\n,1M");
    rig.assert_refused("wipe sda1 --yes", "a partition table inside sda1");
    rig.devices("wipe sda1 --yes --force").success();

    disk.content(SIZE - 8192, MD);
    rig.assert_refused("wipe sda1 --yes", "a signature of md RAID on sda");
    // Now the mark is a neighbour's.
    disk.partition(2, SIZE / 2, SIZE / 2);
    rig.devices("wipe sda1 --yes").success();
}

#[test]
fn what_spdk_writes_and_what_libblkid_knows_is_foreign_on_partitions_too() {
    let marks: [(&str, u64, &[u8]); 9] = [
        ("SPDK blobstore", 0, b"SPDKBLOB"),
        ("SPDK RAID", 0, b"SPDKRAID"),
        ("SPDK compressed volume", 0, b"SPDKREDU"),
        ("SPDK FTL", 0, b"\x89\x19\x20\x19\x83\x16\x10\x14"),
        ("OCF cache", 4, b"\xa6\x1c\x7e\x18"),
        ("zonefs", 0, b"SFOZ"),
        ("vxfs", 1024, b"\xf5\xfc\x01\xa5"),
        ("swap", 4086, b"SWAP-SPACE"),
        ("lsi_mega_raid_member", SIZE / 2 - 512, b"$XIDE$"),
    ];
    let rig = Rig::new();
    let whole = rig.disk("sda", "A", SIZE / 2);
    let partition = rig.disk("sdb", "B", SIZE).partition(1, MIB, SIZE / 2);
    for (format, offset, magic) in marks {
        for (device, name) in [(&whole, "sda"), (&partition, "sdb1")] {
            device.content(offset, magic);
            let finding = format!("a signature of {format} on {name}");
            rig.assert_refused(&format!("wipe {name} --yes"), &finding);
            rig.devices(&format!("wipe {name} --yes --force")).success();
            assert_eq!(run(rig.sandbox.command("wipefs").arg(device.node())).success(), "");
        }
    }
}

#[test]
fn spdks_partition_types_are_foreign_unless_we_wrote_the_partition() {
    for kind in ["6527994e-2c5a-4eec-9613-8f5944074e8b", "7c5222bd-8f5d-4087-9c00-bf9843c7b58c"] {
        let (rig, _, disk) = Rig::with_drive();
        apply(&rig, &disk, "sfdisk", &format!("label: gpt\nsize=1M,type={kind},name=journal"));
        rig.assert_refused("wipe nvme0n1 --yes", "partition 1 on nvme0n1");
    }

    let (rig, _, disk) = Rig::with_drive();
    let id = "0b0c7d0e-52a1-4c7e-9d55-3f1f6f0a8b11";
    let entry = format!("size=1M,type=6527994e-2c5a-4eec-9613-8f5944074e8b,uuid={id}");
    apply(&rig, &disk, "sfdisk", &format!("label: gpt\n{entry}"));
    fs::create_dir_all(rig.sandbox.path("state/partitions")).unwrap();
    let note = include_str!("../../fixtures/partition-note-v1.json");
    rig.sandbox.write(format!("state/partitions/{id}.json"), note);
    assert_eq!(foreign(&rig), json!([]));
}

#[test]
fn data_with_no_known_signature_is_warned_of() {
    let (rig, _, disk) = Rig::with_drive();
    disk.content(0, &[0xff; 4096]);
    assert_eq!(rig.report()["devices"][0]["warning"], Value::Null);
    for offset in [0, SIZE - 512, SIZE / 2] {
        disk.content(offset, b"a database's own format");
        assert!(rig.devices("").success().contains("idle, not blank"));
        assert!(rig.devices("bind 01:00.0").stderr.contains("nvme0n1 bears no known signature"));
        assert!(rig.devices("wipe nvme0n1 --yes").stderr.contains("but is not blank"));
    }
}

#[test]
fn content_that_cannot_be_examined_is_unknown() {
    let (rig, _, disk) = Rig::with_drive();
    disk.content(0, b"data");
    rig.sandbox.write_program("wipefs", "#!/bin/sh\necho out of order >&2; exit 1");
    for arguments in ["wipe nvme0n1 --yes", "wipe nvme0n1 --yes --force", "bind 01:00.0"] {
        let mut command = rig.command("devices", arguments);
        assert_fails(run(command.env("PATH", rig.sandbox.path(""))), "out of order");
    }
    assert_eq!(&fs::read(disk.node()).unwrap()[..4], b"data");

    disk.set("size", "0");
    assert_eq!(foreign(&rig), Value::Null);
    rig.assert_refused("bind 01:00.0", "its size is 0, so its content is unknown");
}

#[test]
fn a_node_that_cannot_be_read_is_not_blank() {
    let (rig, ..) = Rig::with_drive();
    rig.folder("/dev/nvme0n1");
    rig.assert_refused("bind 01:00.0", "cannot read /dev/nvme0n1");
}
