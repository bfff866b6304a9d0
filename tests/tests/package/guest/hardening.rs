//! The agent's real work, inside the unit's confinement.

use serde_json::json;
use spdk_agent_tests::RPC_PORT;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::qemu::Guest;
use spdk_agent_tests::snode::{NODE_API_PORT, Reply, Snode};

use super::{CONFIG, property};

pub fn the_confined_agent_does_its_work(guest: &mut Guest) {
    let [free, used] = ["FREE", "USED"].map(|serial| guest.pci_address(serial));
    // One module is proof enough, and each takes an emulated CPU long.
    guest.output(&format!(
        "test ! -e /sys/module/vfio_pci
         mkdir /etc/modprobe.d
         printf 'blacklist %s\\n' dm_vdo nvme_tcp nvme_rdma nvme_fabrics nbd uio_pci_generic \
           >/etc/modprobe.d/few.conf
         sed -i '/^no_node_api/d; s/^#load_modules/load_modules/' {CONFIG}
         systemctl restart spdk-agent"
    ));
    it_is_confined(guest);
    guest.eventually("test -e /sys/bus/pci/drivers/vfio-pci");
    guest.output(&format!("sed -i '/^load_modules/d' {CONFIG}"));

    let mut listed = get(guest, "scan_devices").results()["nvme_pcie_list"].take();
    listed.as_array_mut().expect("a list of drives").sort_by_key(ToString::to_string);
    assert_eq!(listed, json!([free, used]));
    it_follows_the_hosts_mounts(guest, &used);
    it_binds_a_drive_and_sees_who_holds_it(guest, &free);

    let key = Snode::posting("write_key_file", r#"{"name": "pool", "content": "secret"}"#);
    assert_eq!(guest.send(NODE_API_PORT, key).results(), "/etc/simplyblock/dhchap_keys/pool");
    assert_eq!(guest.output("cat /etc/simplyblock/dhchap_keys/pool"), "secret");

    assert_eq!(get(guest, "ping_ip?ip=127.0.0.1&ifname=lo").results(), true);
    assert_eq!(get(guest, "info").results()["network_interface"]["lo"]["ip"], "127.0.0.1");
    let spdk = get(guest, &format!("spdk_thread_state?rpc_port={RPC_PORT}")).results();
    assert_eq!(spdk["pid"].to_string(), property(guest, "spdk@4422", "MainPID"));
}

/// Otherwise the rest would prove nothing: systemd skips what a kernel cannot do.
fn it_is_confined(guest: &mut Guest) {
    let agent = format!("/proc/{}", property(guest, "spdk-agent", "MainPID"));
    assert_eq!(guest.output(&format!("grep Seccomp: {agent}/status")), "Seccomp:\t2");
    let written = guest.run(&format!(": >{agent}/root/etc/stray"));
    assert!(written.stderr.contains("Read-only file system"), "{written:?}");
}

/// The mount comes after the agent has got a mount namespace, and where it may not look.
fn it_follows_the_hosts_mounts(guest: &mut Guest, address: &str) {
    let node = guest.block_device("USED", 1);
    guest.output(&format!(
        "modprobe -a ext4 crc32c_generic; mkfs.ext4 -q {node}; mkdir /root/data; mount {node} /root/data"
    ));
    on_drive(guest, "bind_device_to_spdk", address).assert_failed(500, "is mounted on /root/data");
}

fn it_binds_a_drive_and_sees_who_holds_it(guest: &mut Guest, address: &str) {
    let device = format!("/sys/bus/pci/devices/{address}");
    let driver = format!("cd -P {device}/driver; echo ${{PWD##*/}}");
    on_drive(guest, "bind_device_to_spdk", address).results();
    assert_eq!(guest.output(&driver), "vfio-pci");

    let holder = guest.output(&format!(
        "cd -P {device}/iommu_group; exec 9<>/dev/vfio/${{PWD##*/}}; sleep 1000 & echo $!"
    ));
    on_drive(guest, "bind_device_to_nvme", address).assert_failed(500, "holds /dev/vfio/");
    guest.output(&format!("kill {holder}"));
    guest.eventually(&format!("test ! -e /proc/{holder}/fd/9"));
    on_drive(guest, "bind_device_to_nvme", address).results();
    assert_eq!(guest.output(&driver), "nvme");
}

fn get(guest: &mut Guest, route: &str) -> Reply {
    guest.send(NODE_API_PORT, Request::get(&format!("/snode/{route}")))
}

fn on_drive(guest: &mut Guest, route: &str, address: &str) -> Reply {
    guest.send(NODE_API_PORT, Snode::posting(route, json!({"device_pci": address}).to_string()))
}
