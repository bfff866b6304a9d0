//! Users that go by another name or leave no holder, and users that cannot be seen.

use std::fs;

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::Value;
use spdk_agent_tests::fake_host::FakeDisk;

use crate::rig::{ADDRESS, MIB, Rig, SIZE};

const VOLUME: &str = "/var/lib/kubelet/plugins/volumeDevices/pv/dev/pod";
const NVMET: &str = "/sys/kernel/config/nvmet/subsystems/nqn.a";
const CONTROLLER: &str = "/sys/class/nvme/nvme0";

type Use = fn(&Rig, &FakeDisk);

fn assert_each_is_refused(uses: &[(Use, &str)]) {
    for (start_using, reason) in uses {
        let (rig, _, disk) = Rig::with_drive();
        disk.node();
        start_using(&rig, &disk);
        let in_use = rig.report()["devices"][0]["in_use"].take();
        assert!(in_use.as_str().is_some_and(|it| it.contains(reason)), "{reason}: {in_use}");
        rig.assert_refused("wipe nvme0n1 --force --yes", reason);
        rig.assert_refused("bind 01:00.0 --force", reason);
    }
}

fn mount(rig: &Rig, line: &str) {
    rig.append("/proc/1/mountinfo", format!("40 1 {line}"));
}

#[test]
fn each_sign_of_a_raw_block_volume_is_enough() {
    assert_each_is_refused(&[
        (
            |rig, _| mount(rig, &format!("0:5 /nvme0n1 {VOLUME} rw - devtmpfs udev rw")),
            "nvme0n1 is mounted on /var/lib/kubelet/",
        ),
        (
            |rig, disk| {
                disk.partition(1, MIB, MIB);
                let line = "9 8 0:5 /nvme0n1p1//deleted /dev/data0 rw - devtmpfs udev rw";
                rig.write("/proc/70/mountinfo", line);
            },
            "nvme0n1p1 is mounted on /dev/data0 for process 70",
        ),
        (
            |rig, _| {
                rig.link(VOLUME, "/dev/nvme0n1")
                    .write("/sys/block/loop0/loop/backing_file", VOLUME);
            },
            "nvme0n1 is held by loop0",
        ),
        (
            |rig, _| _ = rig.link("/dev/data0", "/dev/nvme0n1").process(70, "db", "/dev/data0"),
            "process 70 (db) has nvme0n1 open",
        ),
        (
            |rig, disk| {
                rig.folder("/proc/70/root/data").process(70, "db", "/data/disk");
                fs::hard_link(disk.node(), rig.path("/proc/70/root/data/disk")).unwrap();
            },
            "process 70 (db) has nvme0n1 open",
        ),
        (|rig, _| _ = rig.process(70, "db", "/dev/nvme0n1 (deleted)"), "process 70 (db)"),
        (|rig, _| _ = rig.link("/proc/70/task/71/fd/3", "/dev/nvme0n1"), "process 70 has"),
        (
            |rig, _| {
                let maps = b"1000-2000 rw-s 00000000 00:05 7    /tmp/\xff\n\
                             2000-3000 rw-s 00000000 00:05 9    /dev/nvme0n1\n";
                fs::write(rig.folder("/proc/70").path("/proc/70/maps"), maps).unwrap();
            },
            "process 70 has nvme0n1 open",
        ),
    ]);
}

#[test]
fn a_real_node_counts_by_its_number_and_not_by_its_name() {
    let (rig, _, disk) = Rig::with_drive();
    disk.set("dev", "240:7").node();
    rig.folder("/proc/70/root/dev");
    for (name, minor) in [("nvme0n1", 8), ("data0", 7)] {
        let node = rig.path(format!("/proc/70/root/dev/{name}"));
        // The nodes are never opened, and their major number is for local experiments.
        match mknod(&node, SFlag::S_IFBLK, Mode::empty(), makedev(240, minor)) {
            Err(nix::errno::Errno::EPERM) => return eprintln!("warning: only root can make nodes"),
            made => made.unwrap(),
        }
    }
    rig.process(70, "db", "/dev/nvme0n1");
    assert_eq!(rig.report()["devices"][0]["in_use"], Value::Null);
    rig.process(70, "db", "/dev/data0");
    rig.assert_refused("wipe nvme0n1 --force --yes", "process 70 (db) has nvme0n1 open");
}

#[test]
fn the_kernels_users_that_leave_no_holder_count() {
    assert_each_is_refused(&[
        (
            |rig, disk| {
                disk.persistent_link("by-id/nvme-S0");
                rig.write(format!("{NVMET}/namespaces/1/device_path"), "/dev/disk/by-id/nvme-S0")
                    .write(format!("{NVMET}/namespaces/1/enable"), 1);
            },
            "nvme0n1 is exported by the NVMe target nqn.a",
        ),
        (
            |rig, _| {
                rig.write(format!("{NVMET}/passthru/device_path"), "/dev/nvme0")
                    .write(format!("{NVMET}/passthru/enable"), 1);
            },
            "/dev/nvme0 is exported by the NVMe target nqn.a",
        ),
        (
            |rig, _| {
                let info = "Status: ACTIVATED\n  TCM FILEIO ID: 0  File: /dev/nvme0n1  Size: 1";
                rig.write("/sys/kernel/config/target/core/fileio_0/hba_info", "")
                    .write("/sys/kernel/config/target/core/fileio_0/lun/info", info);
            },
            "nvme0n1 is exported by the SCSI target lun",
        ),
        (|rig, _| _ = rig.folder("/sys/fs/btrfs/1234/devices/nvme0n1"), "part of a mounted btrfs"),
        (|rig, _| _ = rig.folder("/proc/fs/jbd2/nvme0n1"), "is the journal of"),
        (|rig, _| mount(rig, "8:0 / /x rw - xfs /dev/sda rw,logdev=/dev/nvme0n1"), "mounted on /x"),
        (|rig, _| mount(rig, "8:0 / /x rw - xfs /dev/sda rw,rtdev=/dev/nvme0n1"), "mounted on /x"),
        (|rig, _| mount(rig, "8:0 / /x rw - bcachefs /dev/sda:/dev/nvme0n1 rw"), "mounted on /x"),
        (|rig, _| _ = rig.write("/sys/block/zram0/backing_dev", "/dev/nvme0n1"), "held by zram0"),
        (|_, disk| _ = disk.set("bcache/set", ""), "belongs to bcache"),
    ]);

    let (rig, ..) = Rig::with_drive();
    rig.write(format!("{NVMET}/namespaces/1/device_path"), "/dev/nvme0n1")
        .write(format!("{NVMET}/namespaces/1/enable"), 0);
    mount(&rig, "0:5 / /host/dev rw - devtmpfs udev rw");
    mount(&rig, "0:5 /nvme0n10 /dev/nvme0n1 rw - devtmpfs udev rw");
    assert_eq!(rig.report()["devices"][0]["in_use"], Value::Null);
}

#[test]
fn every_node_that_takes_commands_counts() {
    assert_each_is_refused(&[
        (|rig, _| _ = rig.process(70, "fio", "/dev/ng0n1"), "process 70 (fio) holds /dev/ng0n1"),
        (|rig, _| _ = rig.process(70, "fio", "/dev/nvme0"), "process 70 (fio) holds /dev/nvme0"),
    ]);
    for (folder, node) in [("scsi_generic/sg3", "/dev/sg3"), ("bsg/0:0:0:0", "/dev/bsg/0:0:0:0")] {
        let rig = Rig::new();
        rig.disk("sda", "A", SIZE).set(&format!("device/{folder}/dev"), "21:3").node();
        rig.process(70, "qemu", node);
        rig.assert_refused("wipe sda --force --yes", &format!("holds {node}"));
    }
}

#[test]
fn a_use_through_either_port_guards_both() {
    let (rig, _, disk) = Rig::with_drive();
    let other = rig.nvme("0000:02:00.0", "nvme1", "S0").namespace("nvme1n1", SIZE);
    rig.write(format!("{CONTROLLER}/subsysnqn"), "nqn.a");
    rig.write("/sys/class/nvme/nvme1/subsysnqn", "nqn.b");
    disk.node();
    other.mount("/data");
    assert_eq!(rig.report()["devices"][0]["in_use"], Value::Null);

    rig.write("/sys/class/nvme/nvme1/subsysnqn", "nqn.a");
    rig.assert_refused(&format!("bind {ADDRESS} --force"), "nvme1n1 is mounted on /data");
    rig.assert_refused("wipe nvme0n1 --force --yes", "nvme1n1 is mounted on /data");
}

#[test]
fn a_use_through_another_path_to_a_lun_counts() {
    let rig = Rig::new();
    let [first, second] = ["sda", "sdb"].map(|name| rig.disk(name, "A", SIZE));
    first.set("device/wwid", "naa.1").node();
    second.set("device/wwid", "naa.1").swap();
    rig.assert_refused("wipe sda --force --yes", "sdb is swap");
}

#[test]
fn what_cannot_be_seen_is_named_and_permits_nothing() {
    assert_each_is_refused(&[
        (|rig, _| _ = rig.write("/proc/70/fd", ""), "cannot read /proc/70/fd"),
        (|rig, _| _ = rig.write("/proc/70/fd/3", ""), "cannot read /proc/70/fd/3"),
        (|rig, _| _ = rig.folder("/proc/70/maps"), "cannot read /proc/70/maps"),
        (|rig, _| _ = rig.write("/proc/70/mountinfo", "?"), "cannot read /proc/70/mountinfo"),
        (|rig, _| _ = rig.write("/proc/2/comm", "sh"), "processes and mounts are not visible"),
        (|rig, _| _ = rig.folder("/sys/module/nvmet"), "configfs is not mounted"),
        (|rig, _| _ = rig.folder(format!("{NVMET}/namespaces/1/device_path")), "device_path"),
    ]);
}

#[test]
fn a_reader_counts_unless_it_only_scans_drives() {
    let (rig, _, disk) = Rig::with_drive();
    disk.node();
    rig.write("/proc/70/maps", "1000-2000 r--s 00000000 00:05 9    /dev/nvme0n1")
        .write("/proc/70/comm", "backup");
    rig.assert_refused("wipe nvme0n1 --force --yes", "70 (backup) has nvme0n1 open for reading");
    rig.write("/proc/70/comm", "multipathd");
    rig.devices("wipe nvme0n1 --yes").success();
}

#[test]
fn a_path_that_spells_the_number_needs_no_link() {
    let (rig, _, disk) = Rig::with_drive();
    disk.set("dev", "259:7").node();
    rig.write(format!("{NVMET}/namespaces/1/enable"), 1)
        .write(format!("{NVMET}/namespaces/1/device_path"), "/dev/block/259:7");
    rig.assert_refused("wipe nvme0n1 --force --yes", "is exported by the NVMe target");
    rig.write(format!("{NVMET}/namespaces/1/device_path"), "/dev/block/259:70");
    rig.devices("wipe nvme0n1 --yes").success();
}
