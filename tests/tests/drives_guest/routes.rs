//! The node API's drive routes.

use serde_json::{Value, json};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::qemu::{Disk, Guest, Kernel, Machine};
use spdk_agent_tests::snode::{NODE_API_PORT, Reply, Snode};

const PARTITION_TYPE: &str = "6527994E-2C5A-4EEC-9613-8F5944074E8B";

pub fn with_the_node_api() -> Option<Guest> {
    let disks = ["OURS", "NEW", "MOUNTED"].map(Disk::new);
    let machine = disks.into_iter().fold(Machine::new(Kernel::Linux6_12), Machine::disk);
    let mut guest = machine.boot()?;
    let [ours, mounted] = ["OURS", "MOUNTED"].map(|serial| guest.pci_address(serial));
    guest.output("modprobe -a vfio-pci nbd ext4 crc32c_generic");
    configure(&mut guest, &format!("--pci-allowed {ours},{mounted}"));
    guest.output(
        "RPC_SOCK_PATH=/run/spdk.sock RPC_PORT=4420 RPC_USERNAME=user RPC_PASSWORD=password \
         spdk-agent run --drive-health-interval 5 >/share/agent.log 2>&1 &",
    );
    guest.eventually(": <>/dev/tcp/127.0.0.1/5000");
    Some(guest)
}

pub fn the_network_is_the_kernels(guest: &mut Guest) {
    assert_eq!(call(guest, "ifc_is_tcp?nic=lo", None).results(), true);
    assert_eq!(call(guest, "ping_ip?ip=127.0.0.1&ifname=lo", None).results(), true);
    let lo = json!({"name": "lo", "ip": "127.0.0.1", "status": "UNKNOWN", "net_type": "loopback"});
    assert_eq!(call(guest, "info", None).results()["network_interface"]["lo"], lo);
}

pub fn a_mounted_drive_is_left_alone(guest: &mut Guest) {
    let address = &guest.pci_address("MOUNTED");
    let node = guest.block_device("MOUNTED", 1);
    guest.output(&format!("mkfs.ext4 -q {node}; mount {node} /mnt; echo kept >/mnt/file"));
    on_drive(guest, "bind_device_to_spdk", address).assert_failed(500, "/mnt");
    on_drive(guest, "format_device_with_4k", address).assert_failed(500, "/mnt");
    on_drive(guest, "delete_dev_gpt_partitions", address).assert_failed(200, "/mnt");
    assert_eq!(guest.output(&format!("umount /mnt; mount {node} /mnt; cat /mnt/file")), "kept");
}

pub fn a_drive_is_formatted_and_bound(guest: &mut Guest) {
    let address = &guest.pci_address("OURS");
    on_drive(guest, "bind_device_to_spdk", address).results();
    on_drive(guest, "format_device_with_4k", address).results();
    let node = guest.block_device("OURS", 1);
    assert_eq!(guest.output(&format!("blockdev --getss {node}")), "4096");
    guest.output(&format!("printf 'label: gpt\\n,\\n' | sfdisk -q {node}"));
    for _ in 0..2 {
        on_drive(guest, "bind_device_to_spdk", address).results();
        assert_eq!(driver(guest, address), "vfio-pci");
    }
    assert_eq!(call(guest, "info", None).results()["spdk_pcie_list"], json!([address]));
}

pub fn a_drive_is_given_back_and_cleared_once_nothing_holds_it(guest: &mut Guest) {
    // On vfio, the kernel does not tell its serial.
    let bound = call(guest, "info", None).results()["spdk_pcie_list"][0].take();
    let address = bound.as_str().expect("a drive is bound");
    let holder = guest.output(&format!(
        "cd -P /sys/bus/pci/devices/{address}/iommu_group
         exec 9<>/dev/vfio/${{PWD##*/}}; sleep 1000 & echo $!"
    ));
    on_drive(guest, "bind_device_to_spdk", address).results();
    on_drive(guest, "bind_device_to_nvme", address).assert_failed(500, "in use");
    on_drive(guest, "delete_dev_gpt_partitions", address).assert_failed(200, "in use");
    guest.output(&format!("kill {holder}"));
    guest.eventually(&format!("test ! -e /proc/{holder}/fd/9"));

    on_drive(guest, "bind_device_to_nvme", address).results();
    let node = guest.block_device("OURS", 1);
    assert!(table(guest, &node)["partitions"].is_array());
    on_drive(guest, "bind_device_to_spdk", address).results();
    on_drive(guest, "delete_dev_gpt_partitions", address).results();
    let node = guest.block_device("OURS", 1);
    let table = table(guest, &node);
    assert_eq!((&table["label"], &table["partitions"]), (&json!("gpt"), &Value::Null));
}

pub fn a_new_drive_is_bound_but_never_erased(guest: &mut Guest) {
    let address = guest.pci_address("NEW");
    on_drive(guest, "bind_device_to_spdk", &address).results();
    on_drive(guest, "format_device_with_4k", &address).assert_failed(500, "in no slot");
    assert_eq!(driver(guest, &address), "vfio-pci");
    on_drive(guest, "bind_device_to_nvme", &address).results();
    assert_eq!(driver(guest, &address), "nvme");
}

pub fn an_nbd_device_is_partitioned(guest: &mut Guest) {
    let server = include_str!("../../python/nbd_server.py");
    std::fs::write(guest.shared("nbd_server.py"), server).expect("share the server");
    guest.output(
        "truncate -s 100M /tmp/bdev
         RPC_PORT=4420 SSD_PCIE=none python3 /share/nbd_server.py /tmp/bdev /dev/nbd0 &",
    );
    guest.eventually("test -e /sys/block/nbd0/pid");
    let layout = json!({"jm_percent": 10, "num_partitions": 2, "partition_percent": 20});
    call(guest, "make_gpt_partitions", Some(layout)).results();

    // SPDK reads the table from its bdev, so it must have left the kernel's cache.
    assert_eq!(guest.output("dd if=/tmp/bdev bs=8 skip=512 count=1 status=none"), "EFI PART");
    let table = table(guest, "/dev/nbd0");
    let partitions = table["partitions"].as_array().expect("a list of partitions").iter();
    let found = partitions.map(|it| json!([it["name"], it["size"], it["type"]]));
    let expected = [("journal", 9), ("part1", 20), ("part2", 20)]
        .map(|(name, mebibytes)| json!([name, mebibytes * 256, PARTITION_TYPE]));
    assert_eq!(Vec::from_iter(found), expected);
}

pub fn a_block_device_is_wiped_in_lblk_mode(guest: &mut Guest) {
    guest.output("umount /mnt; rm /etc/simplyblock/sn_config*");
    configure(guest, "--lblk --force --yes --blk-serials NEW,MOUNTED");
    let listed = call(guest, "blockdevices", None).results();
    let mut listed = listed.as_array().expect("a list of devices").iter();
    let name =
        &listed.find(|device| device["serial"] == "MOUNTED").expect("the drive is listed")["name"];
    let (node, device) = (guest.block_device("MOUNTED", 1), json!({"device_name": name}));

    guest.output(&format!("mkfs.ext4 -qF {node}; mount {node} /mnt"));
    call(guest, "wipe_block_device", Some(device.clone())).assert_failed(200, "/mnt");
    guest.output("umount /mnt");
    call(guest, "wipe_block_device", Some(device)).results();
    assert_eq!(guest.output(&format!("wipefs {node}")), "");
}

/// It is shown the six CPUs that it insists on. Emulating them would slow everything down.
fn configure(guest: &mut Guest, flags: &str) {
    guest.output(&format!(
        "echo 0-5 >/run/cpus
         lists=(/sys/devices/system/{{cpu/online,node/node0/cpulist}})
         for list in ${{lists[@]}}; do mount --bind /run/cpus $list; done
         spdk-agent configure --max-lvol 1 {flags}
         umount ${{lists[@]}}"
    ));
}

fn call(guest: &mut Guest, route: &str, body: Option<Value>) -> Reply {
    let request = match body {
        Some(body) => Snode::posting(route, body.to_string()),
        None => Request::get(&format!("/snode/{route}")),
    };
    guest.send(NODE_API_PORT, request)
}

fn on_drive(guest: &mut Guest, route: &str, address: &str) -> Reply {
    call(guest, route, Some(json!({"device_pci": address})))
}

fn driver(guest: &mut Guest, address: &str) -> String {
    guest.output(&format!("cd -P /sys/bus/pci/devices/{address}/driver; echo ${{PWD##*/}}"))
}

fn table(guest: &mut Guest, node: &str) -> Value {
    guest.run(&format!("sfdisk --json {node}")).json()["partitiontable"].take()
}
