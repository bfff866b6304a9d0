//! The operations on a real kernel. Boots are dear, so each machine runs many scenarios.

mod binding;
mod configure;
mod content;

use serde_json::Value;
use spdk_agent_tests::qemu::{Disk, Guest, Kernel, Machine};

use crate::rig::{assert_fails, find};

/// Emulated CPUs spin while they wait for each other, so the rest start only for `configure`.
const ONE_CPU: &str = "maxcpus=1";

#[test]
fn a_worker_with_two_numa_nodes_and_an_iommu() {
    let machine = Machine::new(Kernel::Linux6_12).cpus(8).memory_mib(4096).two_numa_nodes();
    let machine = machine
        .disk(Disk::new("A").numa_node(0))
        .disk(Disk::new("B").numa_node(1))
        .disk(Disk::new("MOUNTED").numa_node(0).namespaces(2).multipath())
        .disk(Disk::new("SWAP").numa_node(1))
        .disk(Disk::new("MAPPED").numa_node(1));
    let Some(mut guest) = machine.kernel_argument(ONE_CPU).boot() else { return };
    guest.output("modprobe -a vfio-pci uio_pci_generic dm-mod ext4 crc32c_generic");

    binding::the_inventory_is_the_kernels(&mut guest);
    binding::drives_in_use_are_refused_and_stay_intact(&mut guest);
    binding::a_drive_moves_between_drivers_unless_a_process_holds_it(&mut guest);
    content::a_drive_is_formatted_partitioned_and_cleared(&mut guest);
    configure::hugepages_are_reserved_per_node_and_read_back(&mut guest);
}

#[test]
fn a_worker_is_configured_and_sees_drives_come_and_go() {
    let machine = Machine::new(Kernel::Linux6_12).cpus(8).memory_mib(2048).two_numa_nodes();
    let machine = machine
        .disk(Disk::new("A").numa_node(0))
        .disk(Disk::new("B").numa_node(1))
        .disk(Disk::new("SWAP").numa_node(1))
        .spare_ports(1);
    let Some(mut guest) = machine.kernel_argument(ONE_CPU).boot() else { return };
    guest.output("modprobe -a vfio-pci uio_pci_generic");

    start_all_cpus(&mut guest);
    configure::slots_are_planned_and_kept_once_spdk_has_the_drives(&mut guest);
    configure::hot_plug_is_seen(&mut guest);
}

#[test]
fn a_worker_with_an_older_kernel_and_no_iommu() {
    let machine = Machine::new(Kernel::Linux6_1).cpus(6).iommu(false);
    let machine =
        machine.disk(Disk::new("A").multipath()).disk(Disk::new("SHARED").size_mib(12 << 10));
    let Some(mut guest) = machine.kernel_argument(ONE_CPU).boot() else { return };
    guest.output("modprobe -a vfio-pci ext4 crc32c_generic");

    binding::without_an_iommu_a_failed_bind_is_undone_and_uio_serves(&mut guest);
    content::a_drive_is_formatted_partitioned_and_cleared(&mut guest);
    start_all_cpus(&mut guest);
    content::a_partition_is_split_beside_a_mounted_one(&mut guest);
}

fn start_all_cpus(guest: &mut Guest) {
    guest.output("for cpu in /sys/devices/system/cpu/cpu[1-9]; do echo 1 >$cpu/online; done");
}

fn devices(guest: &mut Guest, arguments: &str) -> String {
    guest.output(&format!("spdk-agent devices {arguments}"))
}

#[track_caller]
fn assert_refused(guest: &mut Guest, arguments: &str, cause: &str) {
    assert_fails(guest.run(&format!("spdk-agent devices {arguments}")), cause);
}

fn drive(guest: &mut Guest, serial: &str) -> Value {
    find(&guest.run("spdk-agent devices --json").json()["devices"], "serial", serial).clone()
}

/// The driver and the override, as sysfs has them.
fn binding_of(guest: &mut Guest, address: &str) -> String {
    guest.output(&format!(
        "cd -P /sys/bus/pci/devices/{address}; pin=$(<driver_override); cd -P driver; echo ${{PWD##*/}} $pin"
    ))
}
