//! The routes that describe the worker and its network.

use serde_json::json;
use spdk_agent_tests::two_slots::{DRIVE_SIZE, FIRST, Rig, SECOND, local};

#[test]
fn info_describes_the_host() {
    let rig = Rig::enter();
    rig.host.write("/proc/sys/kernel/hostname", "worker-1.example.com");
    rig.host.write("/sys/class/dmi/id/product_uuid", "4c4c4544-0001");
    rig.host.nvme("0000:03:00.0", "nvme3", "S3").bind("uio_pci_generic");
    rig.drives[1].0.bind("vfio-pci");
    let (_agent, api) = rig.serve();

    let expected = json!({
        "hostname": "worker-1",
        "system_id": "4c4c4544-0001",
        "cluster_id": "",
        "cloud_instance": {},
        "cpu_count": 16,
        "cpu_hz": 1,
        "cpu_topology": {"0": Vec::from_iter(0..16)},
        "memory": 64_u64 << 30,
        "hugepages": 0,
        "memory_details": {"total": 64_u64 << 30, "free": 64_u64 << 30, "huge_total": 0, "huge_free": 0},
        "network_interface": {"eth1": {"name": "eth1", "ip": "", "status": "UP", "net_type": "ether"}},
        "nodes_config": rig.config(),
        "nvme_devices": [{
            "nqn": "",
            "size": DRIVE_SIZE,
            "sector_size": 512,
            "device_name": "nvme1n1",
            "device_path": "/dev/nvme1n1",
            "controller_name": "nvme1",
            "address": FIRST,
            "transport": "pcie",
            "model_id": "Example SSD",
            "serial_number": "S1",
        }],
        "nvme_pcie_list": [FIRST],
        "spdk_devices": [],
        "spdk_pcie_list": [SECOND, "0000:03:00.0"],
    });
    assert_eq!(api.get("info").results(), expected);
    assert_eq!(api.get("scan_devices").results()["spdk_pcie_list"], expected["spdk_pcie_list"]);
}

#[test]
fn info_gives_the_name_that_is_in_cluster_dns() {
    let _agent = Rig::enter().launch().flag("--hostname", "chosen").spawn();
    assert_eq!(local().get("info").results()["hostname"], "chosen");
}

#[test]
fn block_devices_are_listed_in_full_or_not_at_all() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    let listed = api.get("blockdevices").results();
    assert_eq!((&listed[0]["serial"], &listed[1]["name"]), (&json!("S1"), &json!("nvme2n1")));
    rig.drives[1].1.set("size", "garbage");
    api.get("blockdevices").assert_failed(500, "nvme2n1/size");
}

#[test]
fn interfaces_are_answered_for_truthfully() {
    let rig = Rig::enter();
    rig.host.interface("eth2", 0).interface("bond0", 0);
    rig.host.write("/sys/class/net/bond0/bonding/slaves", "eth2");
    rig.host.folder("/sys/class/infiniband/mlx5_0/device/net/eth2");
    let (agent, api) = rig.serve();
    for (nic, is_roce) in [("bond0", true), ("eth2", true), ("eth1", false), ("eth9", false)] {
        assert_eq!(api.get(&format!("ifc_is_roce?nic={nic}")).results(), is_roce, "{nic}");
    }
    assert_eq!(api.get("ifc_is_tcp?nic=eth1").results(), false);
    assert!(agent.process.log().contains("an IPv4 address; this has none"));
}

#[test]
fn a_ping_needs_a_reply_and_then_tells_of_the_carrier() {
    let rig = Rig::enter();
    rig.host.interface("eth2", 0).write("/sys/class/net/eth2/carrier", 0);
    let (_agent, api) = rig.serve();
    let ping = |ifname: &str| api.get(&format!("ping_ip?ip=127.0.0.1&ifname={ifname}"));
    // These settings belong to the sandbox's network.
    let set = |name, value| std::fs::write(format!("/proc/sys/net/ipv4/{name}"), value).unwrap();

    // A new network allows no ping sockets, so this takes a raw one, which sees its own echoes too.
    assert_eq!((ping("eth1").results(), ping("eth2").results()), (json!(true), json!(false)));
    set("icmp_echo_ignore_all", "1");
    ping("eth1").assert_failed(200, "no reply");

    set("icmp_echo_ignore_all", "0");
    set("ping_group_range", "0 0");
    assert_eq!(ping("eth1").results(), true);
}

#[test]
fn info_raises_for_what_it_cannot_read() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    std::fs::remove_file(rig.state("sn_config_file")).unwrap();
    let files = ["/etc/foundationdb/sbcli_cluster_id", "/sys/class/dmi/id/product_uuid"];
    for file in files.map(|it| rig.host.path(it)).into_iter().chain([rig.state("sn_config_file")]) {
        // Even root cannot read a folder.
        std::fs::create_dir_all(&file).unwrap();
        api.get("info").assert_failed(500, file.file_name().unwrap().to_str().unwrap());
        std::fs::remove_dir(&file).unwrap();
    }
    assert_eq!(api.get("info").results()["cluster_id"], "");
}
