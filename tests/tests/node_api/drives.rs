//! Which drives the routes leave alone, and how they say so. `guest` has them on a real kernel.

use std::fs;

use serde_json::json;
use spdk_agent_tests::eventually;
use spdk_agent_tests::snode::Snode;

use crate::rig::{DRIVE_SIZE, FIRST, Rig, SECOND, XFS, audit, local, waits_for_a_lock};

#[test]
fn a_refusal_raises_wherever_the_control_plane_would_ignore_an_envelope() {
    let rig = Rig::new();
    rig.drives[0].1.mount("/data");
    rig.drives[1].0.bind("vfio-pci");
    rig.host.process(77, "qemu", &rig.drives[1].0.vfio_node());
    rig.host.pci_function("0000:05:00.0", "0x020000", "ixgbe", 5);
    let (_agent, api) = rig.serve();
    let before = rig.host.snapshot();
    for (route, address, status, cause) in [
        ("bind_device_to_spdk", FIRST, 500, "/data"),
        ("format_device_with_4k", FIRST, 500, "/data"),
        ("delete_dev_gpt_partitions", FIRST, 200, "/data"),
        ("bind_device_to_nvme", SECOND, 500, "qemu"),
        ("format_device_with_4k", SECOND, 500, "qemu"),
        ("bind_device_to_spdk", "0000:05:00.0", 500, "no NVMe controller"),
        ("bind_device_to_nvme", "0000:05:00.0", 500, "no NVMe controller"),
    ] {
        api.post(route, json!({"device_pci": address})).assert_failed(status, cause);
    }
    // A device restart asks this for a drive that a live SPDK has open.
    assert_eq!(api.post("bind_device_to_spdk", json!({"device_pci": SECOND})).results(), true);
    assert_eq!(rig.host.snapshot(), before);
}

#[test]
fn only_the_very_drives_of_the_config_are_erased() {
    let rig = Rig::new();
    rig.drives[0].0.unplug();
    for (address, name) in [(FIRST, "nvme7"), ("0000:08:00.0", "nvme8")] {
        let stranger = rig.host.nvme(address, name, &format!("OTHER-{name}"));
        stranger.namespace(&format!("{name}n1"), DRIVE_SIZE).content(0, XFS);
    }
    let (_agent, api) = rig.serve();
    let before = rig.host.snapshot();
    for drive in [FIRST, "0000:08:00.0"].map(|address| json!({"device_pci": address})) {
        api.post("format_device_with_4k", drive.clone()).assert_failed(500, "in no slot");
        api.post("delete_dev_gpt_partitions", drive.clone()).assert_failed(200, "in no slot");
        api.post("bind_device_to_spdk", drive).assert_failed(500, "someone else's data");
    }
    api.post("wipe_block_device", json!({"device_name": "nvme8n1"}))
        .assert_failed(200, "in no slot");
    assert_eq!(rig.host.snapshot(), before);
}

#[test]
fn a_slow_drive_holds_up_only_itself_and_its_work_outlives_the_caller() {
    let rig = Rig::new();
    let node = rig.drives[0].1.node();
    let agent = rig.launch().flag("--log-format", "json").spawn();
    let (api, route) = (local(), "delete_dev_gpt_partitions");

    let busy = rig.lock(&format!("/sys/bus/pci/devices/{FIRST}"));
    let caller = api.0.begin(&Snode::posting(route, json!({"device_pci": FIRST}).to_string()));
    eventually("the agent waits for the drive", || waits_for_a_lock(&agent));
    drop(caller);

    rig.drives[1].1.node();
    for reply in [api.get("check"), api.get("info"), api.post(route, json!({"device_pci": SECOND}))]
    {
        reply.results();
    }
    assert_eq!(audit(&agent.process).len(), 1);
    drop(busy);
    eventually("the work is done", || audit(&agent.process).len() == 2);
    assert_eq!(&fs::read(node).unwrap()[512..520], b"EFI PART");
}
