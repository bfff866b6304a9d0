//! Drives and hugepages on a real kernel. Boots are dear, so each machine runs many scenarios.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod binding;
mod configure;
mod content;
mod health;
mod replacement;
mod routes;
mod users;

use std::process::ExitCode;

use serde_json::Value;
use spdk_agent_tests::checks::{assert_fails, find};
use spdk_agent_tests::qemu::{Disk, Guest, Kernel, Machine};
use spdk_agent_tests::{Suite, scenarios};

/// Emulated CPUs spin while they wait for each other, so the rest start only for `configure`.
const ONE_CPU: &str = "maxcpus=1";

fn main() -> ExitCode {
    Suite::from_args()
        .in_sequence(
            "guest with an IOMMU",
            with_two_numa_nodes_and_an_iommu,
            scenarios![
                binding::the_inventory_is_the_kernels,
                binding::drives_in_use_are_refused_and_stay_intact,
                users::no_name_hides_a_user,
                binding::a_drive_moves_between_drivers_unless_a_process_holds_it,
                content::a_drive_is_formatted_partitioned_and_cleared,
                configure::hugepages_are_reserved_per_node_and_read_back,
            ],
        )
        .in_sequence(
            "guest with hot-plug",
            with_a_spare_port,
            scenarios![
                configure::slots_are_planned_and_kept_once_spdk_has_the_drives,
                configure::hot_plug_is_seen,
                replacement::a_drive_is_pulled_and_replaced_while_the_other_slot_serves,
            ],
        )
        .in_sequence(
            "guest of Linux 6.1",
            with_an_older_kernel_and_no_iommu,
            scenarios![
                binding::without_an_iommu_a_failed_bind_is_undone_and_uio_serves,
                content::a_drive_is_formatted_partitioned_and_cleared,
                content::a_partition_is_split_beside_a_mounted_one,
            ],
        )
        .in_sequence(
            "guest with the node API",
            routes::with_the_node_api,
            scenarios![
                routes::the_network_is_the_kernels,
                health::a_critical_warning_reaches_the_metric_and_fires_the_alert,
                health::a_reading_and_a_change_keep_out_of_each_others_way,
                routes::a_mounted_drive_is_left_alone,
                routes::a_drive_is_formatted_and_bound,
                routes::a_drive_is_given_back_and_cleared_once_nothing_holds_it,
                routes::a_new_drive_is_bound_but_never_erased,
                routes::an_nbd_device_is_partitioned,
                routes::a_block_device_is_wiped_in_lblk_mode,
            ],
        )
        .finish()
}

fn with_two_numa_nodes_and_an_iommu() -> Option<Guest> {
    let machine = Machine::new(Kernel::Linux6_12).cpus(8).memory_mib(4096).two_numa_nodes();
    let machine = machine
        .disk(Disk::new("A").numa_node(0))
        .disk(Disk::new("B").numa_node(1))
        .disk(Disk::new("MOUNTED").numa_node(0).namespaces(2).multipath())
        .disk(Disk::new("SWAP").numa_node(1))
        .disk(Disk::new("MAPPED").numa_node(1));
    boot(machine, "vfio-pci uio_pci_generic dm-mod ext4 crc32c_generic")
}

fn with_a_spare_port() -> Option<Guest> {
    let machine = Machine::new(Kernel::Linux6_12).cpus(8).memory_mib(2048).two_numa_nodes();
    let machine = machine
        .disk(Disk::new("A").numa_node(0))
        .disk(Disk::new("B").numa_node(1))
        .disk(Disk::new("SWAP").numa_node(1))
        .spare_ports(1);
    boot(machine, "vfio-pci uio_pci_generic")
}

fn with_an_older_kernel_and_no_iommu() -> Option<Guest> {
    let machine = Machine::new(Kernel::Linux6_1).cpus(6).iommu(false);
    let machine =
        machine.disk(Disk::new("A").multipath()).disk(Disk::new("SHARED").size_mib(12 << 10));
    boot(machine, "vfio-pci ext4 crc32c_generic")
}

fn boot(machine: Machine, modules: &str) -> Option<Guest> {
    let mut guest = machine.kernel_argument(ONE_CPU).boot()?;
    guest.output(&format!("modprobe -a {modules}"));
    Some(guest)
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
