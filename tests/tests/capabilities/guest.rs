//! The QEMU harness gives tests the machine that they ask for.

use spdk_agent_tests::qemu::{Disk, Kernel, Machine};

#[test]
fn a_guest_has_the_hardware_and_the_programs_that_drive_tests_need() {
    let machine = (Machine::new(Kernel::Linux6_12).two_numa_nodes().spare_ports(1))
        .disk(Disk::new("NEAR").numa_node(0).namespaces(2).multipath())
        .disk(Disk::new("FAR").numa_node(1).size_mib(32).block_size(4096));
    let Some(mut guest) = machine.boot() else { return };

    let finished = guest.run("sleep 1000 & echo out; echo err >&2; exit 3");
    assert_eq!((finished.code, &*finished.stdout, &*finished.stderr), (Some(3), "out\n", "err\n"));
    assert_eq!(guest.output("ls /sys/class/net"), "lo");

    let (far, address) = (guest.block_device("FAR", 1), guest.pci_address("FAR"));
    assert_eq!(guest.output(&format!("cat /sys/bus/pci/devices/{address}/numa_node")), "1");
    assert_eq!(guest.output(&format!("blockdev --getss --getsize64 {far}")), "4096\n33554432");

    let near = guest.block_device("NEAR", 2);
    let script = format!(
        "modprobe -a nbd dm-mod ext4 loop vfio-pci uio_pci_generic
         mkfs.ext4 -q {near}; mount {near} /mnt; mkswap {far}; wipefs -a {far}
         echo , | sfdisk -q {far}; dmsetup create --noudevsync held --table '0 8 linear {far}p1 0'
         nvme id-ctrl {far}"
    );
    assert!(guest.output(&script).contains("FAR"));

    for _ in 0..2 {
        guest.plug(&Disk::new("LATE"));
        let late = guest.block_device("LATE", 1);
        guest.unplug("LATE");
        guest.eventually(&format!("test ! -e {late}"));
    }
}
