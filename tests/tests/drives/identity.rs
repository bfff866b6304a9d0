//! A slot's drive is known by its serial, wherever it is plugged in.

use spdk_agent_tests::checks::find;
use spdk_agent_tests::run;

use crate::rig::{ADDRESS, Rig, SIZE};

const NEW_ADDRESS: &str = "0000:05:00.0";

#[test]
fn a_drive_that_has_moved_is_still_its_slots_and_a_stranger_in_its_place_is_not() {
    let (rig, controller, _) = Rig::with_drive();
    rig.cpus(1, 8, 1);
    run(&mut rig.command("configure", "--max-lvol 10")).success();
    controller.unplug();
    let disk = rig.nvme(NEW_ADDRESS, "nvme0", "S0").namespace("nvme0n1", SIZE);
    disk.content(0, b"SPDKBLOB");
    let stranger = rig.nvme(ADDRESS, "nvme1", "OTHER");
    let configured = |address| find(&rig.report()["devices"], "pci", address)["configured"].clone();
    assert_eq!([configured(NEW_ADDRESS), configured(ADDRESS)], [true, false]);
    assert_eq!(find(&rig.report()["block_devices"], "name", "nvme0n1")["configured"], true);
    for command in
        ["wipe nvme0n1", "partition nvme0n1", "format 05:00.0", "delete-partitions 05:00.0"]
    {
        rig.assert_refused(&format!("{command} --yes"), "which the config has at 0000:01:00.0");
    }

    // What hides its serial at the old address may be the drive's other port.
    stranger.bind("vfio-pci");
    assert_eq!(configured(ADDRESS), false);
    rig.process(70, "reactor_0", &stranger.vfio_node());
    rig.assert_refused("wipe nvme0n1 --yes --force", "process 70 (reactor_0)");
    rig.remove("/proc/70");
    rig.devices("wipe nvme0n1 --yes --force").success();
}

#[test]
fn a_damaged_config_makes_no_spare_of_a_slots_drive() {
    let (rig, _, disk) = Rig::with_drive();
    rig.cpus(1, 8, 1);
    run(&mut rig.command("configure", "--max-lvol 10")).success();
    disk.content(0, b"volumes");
    rig.nvme(NEW_ADDRESS, "nvme1", "SPARE").namespace("nvme1n1", SIZE).node();
    let doubt = "may be a slot's drive";

    rig.sandbox.write("state/sn_config_file", "{");
    rig.assert_refused("wipe nvme0n1 --yes", doubt);
    std::fs::remove_file(rig.sandbox.path("state/sn_config_file")).unwrap();
    rig.assert_refused("delete-partitions 01:00.0 --yes", doubt);
    rig.devices("wipe nvme1n1 --yes").success();

    for file in ["sn_config_file", "sn_config_file_read_only"] {
        rig.sandbox.write(format!("state/{file}"), "{");
    }
    rig.assert_refused("wipe nvme1n1 --yes", doubt);
    rig.devices("wipe nvme0n1 --yes --force").success();
}

#[test]
fn a_config_with_a_wrong_value_names_the_field() {
    let (rig, ..) = Rig::with_drive();
    std::fs::create_dir(rig.sandbox.path("state")).unwrap();
    for file in ["sn_config_file", "sn_config_file_read_only"] {
        rig.sandbox.write(format!("state/{file}"), r#"{"nodes": [{"socket": "zero"}]}"#);
    }
    rig.assert_refused("wipe nvme0n1 --yes", "nodes[0].socket");
}
