//! What the guard refuses, and that a refusal writes nothing.

use serde_json::Value;
use spdk_agent_tests::checks::assert_fails;
use spdk_agent_tests::fake_host::FakeDisk;

use crate::rig::{ADDRESS, MIB, Rig, SIZE};

const GROUP: u32 = 100;

#[test]
fn no_command_and_no_flag_touches_a_drive_in_use() {
    type Use = fn(&Rig, &FakeDisk);
    fn part(disk: &FakeDisk) -> FakeDisk {
        disk.partition(3, MIB, MIB)
    }
    let uses: [(Use, &str); 8] = [
        (|_, disk| _ = disk.mount("/a"), "nvme0n1 is mounted on /a"),
        (|_, disk| _ = part(disk).mount("/b"), "nvme0n1p3 is mounted on /b"),
        (|_, disk| _ = part(disk).swap(), "nvme0n1p3 is swap"),
        (|_, disk| _ = part(disk).holder("dm-0"), "nvme0n1p3 is held by dm-0"),
        (|_, disk| _ = disk.holder("md0"), "nvme0n1 is held by md0"),
        (
            |rig, disk| {
                disk.persistent_link("by-label/x").node();
                let btrfs = "31 1 0:44 / /c rw - btrfs /dev/disk/by-label/x rw";
                rig.append("/proc/1/mountinfo", btrfs);
            },
            "nvme0n1 is mounted on /c",
        ),
        (
            |rig, _| _ = rig.write("/sys/block/loop0/loop/backing_file", "/dev/nvme0n1"),
            "nvme0n1 is held by loop0",
        ),
        (
            |rig, _| _ = rig.process(77, "qemu", "/dev/nvme0n1"),
            "process 77 (qemu) has nvme0n1 open for writing",
        ),
    ];
    for (start_using, reason) in uses {
        let (rig, _, disk) = Rig::with_drive();
        start_using(&rig, &disk);
        disk.node();
        assert_eq!(rig.report()["devices"][0]["in_use"], reason);
        rig.assert_refused("bind 01:00.0 --force", reason);
        for command in
            ["format 01:00.0", "delete-partitions 01:00.0", "partition nvme0n1", "wipe nvme0n1"]
        {
            rig.assert_refused(&format!("{command} --force --yes"), reason);
        }
    }
}

#[test]
fn a_mount_on_a_later_namespace_counts() {
    let (rig, controller, _) = Rig::with_drive();
    controller.namespace("nvme0n2", SIZE).mount("/data");
    rig.assert_refused("format 01:00.0 --force --yes", "nvme0n2 is mounted on /data");
}

#[test]
fn without_the_hosts_mount_table_we_cannot_tell_and_refuse() {
    let (rig, ..) = Rig::with_drive();
    rig.write("/proc/self/mountinfo", "1 0 0:1 / / rw - overlay overlay rw");
    let spoilers: [fn(&Rig); 3] = [
        |rig| _ = rig.write("/proc/1/mountinfo", "garbage"),
        |rig| _ = rig.remove("/proc/1/mountinfo"),
        |rig| _ = rig.folder("/proc/1/mountinfo"),
    ];
    for spoil in spoilers {
        spoil(&rig);
        let report = rig.report();
        let in_use = report["devices"][0]["in_use"].as_str().unwrap();
        assert!(in_use.starts_with("cannot tell: cannot read /proc/1/mountinfo"), "{in_use}");
        assert_eq!(report["block_devices"], Value::Null);
        rig.assert_refused("bind 01:00.0 --force", "cannot tell whether 0000:01:00.0 is in use");
    }
}

#[test]
fn a_drive_that_a_process_holds_stays_with_it_and_binding_it_again_writes_nothing() {
    for (driver, node) in [("vfio-pci", "/dev/vfio/100"), ("uio_pci_generic", "/dev/uio3")] {
        let (rig, controller, _) = Rig::with_drive();
        controller.bind(driver);
        rig.folder("/sys/bus/pci/devices/0000:01:00.0/uio/uio3");
        rig.process(40, "other", &format!("{node}0"));
        assert_eq!(rig.report()["devices"][0]["in_use"], Value::Null);

        rig.process(41, "reactor_0", node);
        let reason = format!("process 41 (reactor_0) holds {node}");
        rig.assert_refused("unbind 01:00.0", &reason);
        rig.assert_refused("format 01:00.0 --force --yes", &reason);
        let before = rig.snapshot();
        assert_eq!(
            rig.devices("bind 01:00.0").success(),
            format!("{ADDRESS} is bound to {driver}\n")
        );
        assert!(before == rig.snapshot());
    }
}

#[test]
fn a_device_that_shares_the_iommu_group_is_named_but_a_bridge_is_no_conflict() {
    let (rig, ..) = Rig::with_drive();
    rig.pci_function("0000:00:1c.0", "0x060400", "pcieport", GROUP);
    rig.pci_function("0000:01:00.1", "0x020000", "ixgbe", GROUP);
    rig.assert_refused("bind 01:00.0", "group 100 with 0000:01:00.1 (bound to ixgbe), so");

    rig.remove("/sys/kernel/iommu_groups/100/devices/0000:01:00.1");
    assert_fails(rig.devices("bind 01:00.0"), "afterwards it was bound to nvme");
}

#[test]
fn a_bind_that_does_not_read_back_fails_and_is_undone() {
    let (rig, ..) = Rig::with_drive();
    assert_fails(rig.devices("bind 01:00.0"), "cannot bind 0000:01:00.0 to vfio-pci");
    assert_eq!(rig.read("/sys/bus/pci/drivers/vfio-pci/bind"), ADDRESS);
    assert_eq!(rig.read("/sys/bus/pci/devices/0000:01:00.0/driver_override"), "");
}

#[test]
fn without_an_iommu_the_unsafe_mode_needs_asking_for() {
    let (rig, ..) = Rig::with_drive();
    let mode = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode";
    rig.remove("/sys/bus/pci/devices/0000:01:00.0/iommu_group").write(mode, "N");
    rig.assert_refused("bind 01:00.0", "has no IOMMU group");
    rig.pci_driver("uio_pci_generic");
    rig.assert_refused("bind 01:00.0 --driver vfio-pci", "has no IOMMU group");

    assert_fails(rig.devices("bind 01:00.0 --allow-no-iommu"), "to uio_pci_generic");
    assert_fails(rig.devices("bind 01:00.0 --allow-no-iommu --driver vfio-pci"), "to vfio-pci");
    assert_eq!(rig.read(mode), "N");
}

#[test]
fn only_nvme_controllers_and_known_block_devices_are_taken() {
    let (rig, ..) = Rig::with_drive();
    rig.pci_function("0000:02:00.0", "0x020000", "ixgbe", 2);
    rig.assert_refused("bind 01:00.0 02:00.0", "there is no NVMe controller at 0000:02:00.0");
    rig.assert_refused("unbind 03:00.0", "there is no NVMe controller at 0000:03:00.0");
    rig.assert_refused("wipe sdz --yes", "there is no block device sdz");
    rig.remove("/sys/bus/pci/drivers/vfio-pci");
    rig.assert_refused("bind 01:00.0", "load the module vfio-pci or uio_pci_generic");
    for usage in ["bind 01:00.0x", "wipe /etc/passwd", "partition nvme0n1 --partition-percent 98"] {
        assert_eq!(rig.devices(usage).code, Some(2), "{usage}");
    }
}

#[test]
fn uio_needs_the_iommu_off_or_in_passthrough() {
    let (rig, ..) = Rig::with_drive();
    rig.remove("/sys/bus/pci/drivers/vfio-pci").pci_driver("uio_pci_generic");
    for domain in ["DMA", "DMA-FQ"] {
        rig.write("/sys/kernel/iommu_groups/100/type", domain);
        rig.assert_refused("bind 01:00.0", "needs the IOMMU off or in passthrough");
    }
    rig.write("/sys/kernel/iommu_groups/100/type", "identity");
    assert_fails(rig.devices("bind 01:00.0"), "cannot bind 0000:01:00.0 to uio_pci_generic");
}
