//! Which drives the routes leave alone, and how they say so. `guest` has them on a real kernel.

use std::fs;

use serde_json::json;
use spdk_agent_tests::ScriptedSpdk;
use spdk_agent_tests::eventually;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::two_slots::{
    DRIVE_SIZE, FIRST, Rig, SECOND, XFS, audit, local, waits_for_a_lock,
};

#[test]
fn a_refusal_raises_wherever_the_control_plane_would_ignore_an_envelope() {
    let rig = Rig::enter();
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
    let rig = Rig::enter();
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
    let rig = Rig::enter();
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

#[test]
fn a_slots_drive_is_cleared_at_its_new_address() {
    let rig = Rig::enter();
    rig.drives[0].0.unplug();
    let disk = rig.host.nvme("0000:08:00.0", "nvme1", "S1").namespace("nvme1n1", DRIVE_SIZE);
    disk.content(0, XFS);
    let (_agent, api) = rig.serve();
    api.post("delete_dev_gpt_partitions", json!({"device_pci": "0000:08:00.0"})).results();
    assert_eq!(&fs::read(disk.node()).unwrap()[512..520], b"EFI PART");
}

#[test]
fn only_an_nbd_device_that_our_spdk_exports_is_partitioned() {
    let rig = Rig::enter();
    let [strangers, ours] = ["nbd0", "nbd1"].map(|name| rig.host.disk(name, "", DRIVE_SIZE));
    strangers.set("pid", "70").content(0, XFS);
    ours.set("pid", "71").node();
    let (alone, api) = rig.serve();
    api.post("make_gpt_partitions", json!({})).assert_failed(200, "no instance of ours exports");
    drop(alone);

    let spdk = ScriptedSpdk::listen(&rig.sandbox);
    let agent = rig.launch().instance(spdk.socket()).spawn();
    agent.await_state("up");
    let partition = |device: &'static str| {
        std::thread::scope(|scope| {
            let call = scope
                .spawn(move || local().post("make_gpt_partitions", json!({"nbd_device": device})));
            spdk.next_request().reply(json!([{"nbd_device": "/dev/nbd1"}]));
            call.join().unwrap()
        })
    };
    partition("/dev/nbd0").assert_failed(200, "no instance of ours exports /dev/nbd0");
    assert!(fs::read(strangers.node()).unwrap().starts_with(XFS));
    partition("/dev/nbd1").results();
    assert_eq!(&fs::read(ours.node()).unwrap()[512..520], b"EFI PART");
}

#[test]
fn a_kill_fails_while_a_process_cannot_be_seen() {
    let rig = Rig::enter();
    let _agent = rig.launch().flag("--kill-timeout", "1").spawn();
    let kill = || local().get("spdk_process_kill?rpc_port=4420");
    for file in ["/proc/70/cmdline", "/proc/70/environ"] {
        rig.host.folder(file);
        kill().assert_failed(500, file);
        rig.host.remove("/proc/70");
    }
    assert_eq!(kill().results(), true);
    rig.host.remove("/proc");
    kill().assert_failed(500, "it shows no processes");
}
