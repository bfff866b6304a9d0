//! `configure`, hugepages and hot-plug.

use serde_json::json;
use spdk_agent_tests::checks::{assert_fails, assert_has};
use spdk_agent_tests::qemu::{Disk, Guest};

use crate::{binding_of, devices, drive, start_all_cpus};

const CONFIG: &str = "/etc/simplyblock/sn_config_file";
const CONFIGURE: &str = "spdk-agent configure --max-lvol 10 --sockets-to-use 0,1";

pub fn slots_are_planned_and_kept_once_spdk_has_the_drives(guest: &mut Guest) {
    start_all_cpus(guest);
    let [first, second] = ["A", "B"].map(|serial| guest.pci_address(serial));
    devices(guest, &format!("bind {second}"));
    let swap = guest.block_device("SWAP", 1);
    guest.output(&format!("mkswap -q {swap}; swapon {swap}"));

    // An idle drive behind vfio may be someone else's, so it has to be named.
    let unnamed = guest.run(CONFIGURE);
    for reason in ["is swap", "someone bound it to vfio-pci"] {
        assert!(unnamed.stdout.contains(reason), "{unnamed:?}");
    }
    assert_fails(unnamed, "no drive is left for slot 1");

    let configure = format!("{CONFIGURE} --pci-allowed {first},{second}");
    guest.output(&format!("modprobe -r uio_pci_generic; {configure} --no-load-drivers"));
    let traces = "shopt -s nullglob; echo /sys/module/uio_pci* /etc/modules-load.d/*";
    assert_eq!(guest.output(traces), "");
    let config = guest.run(&format!("cat {CONFIG}")).json();
    assert_has(&config["nodes"][0], json!({"socket": 0, "ssd_pcis": [first], "isolated": [1, 3]}));
    assert_has(&config["nodes"][1], json!({"socket": 1, "ssd_pcis": [second], "isolated": [5, 7]}));
    assert_eq!(binding_of(guest, &first), "nvme (null)");
    assert_eq!(binding_of(guest, &second), "vfio-pci vfio-pci");

    devices(guest, &format!("bind {first}"));
    assert_eq!(guest.run(&format!("{configure} --json")).json(), config);
    guest.output("test -d /sys/module/uio_pci_generic");
    devices(guest, &format!("format {second} --yes"));
    assert_has(&drive(guest, "B"), json!({"driver": "vfio-pci", "sector_size": 4096}));
    assert_fails(guest.run("spdk-agent configure --upgrade"), "shortfall");
    assert_eq!(guest.output("cat /etc/modules-load.d/*"), "uio_pci_generic\nvfio_pci");
}

pub fn hugepages_are_reserved_per_node_and_read_back(guest: &mut Guest) {
    let knob = |node| {
        format!("/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages")
    };
    let pools = format!("cat {} {}", knob(0), knob(1));
    guest.output(&format!("echo 7 >{}", knob(0)));
    devices(guest, "reserve-hugepages --node 1 --pages 100");
    assert_eq!(guest.output(&pools), "7\n620");

    // The machine has room for 1024 pages, but one node has not.
    let reserve = "spdk-agent devices reserve-hugepages --node 1 --pages 600";
    assert_fails(guest.run(reserve), "nothing was changed");
    assert_eq!(guest.output(&pools), "7\n620");

    // Memory that is free may still be too fragmented, which only the kernel's answer shows.
    let meminfo = "/sys/devices/system/node/node1/meminfo";
    guest.output(&format!(
        "sed -E 's/[0-9]+ kB/9999999 kB/' {meminfo} >/run/roomy; mount --bind /run/roomy {meminfo}"
    ));
    let short = guest.run(reserve);
    guest.output(&format!("umount {meminfo}"));
    let got: u64 = guest.output(&format!("cat {}", knob(1))).parse().expect("a count");
    assert_fails(
        short,
        &format!("shortfall of {} hugepages: 1024 wanted, {got} reserved", 1024 - got),
    );
    devices(guest, "reserve-hugepages --node 1 --pages 100");
    assert_eq!(guest.output(&pools), "7\n620");
}

pub fn hot_plug_is_seen(guest: &mut Guest) {
    guest.output("spdk-agent run --state-dir /run/hot >/run/agent.log 2>&1 &");
    guest.eventually("grep -qx uevents /proc/[0-9]*/task/*/comm");
    guest.plug(&Disk::new("NEW"));
    let address = guest.pci_address("NEW");
    assert_has(&drive(guest, "NEW"), json!({"pci": address, "numa_node": null, "in_use": null}));

    // `configure` finds what is on a drive behind vfio, and formats it only when forced.
    let node = guest.block_device("NEW", 1);
    guest.output(&format!("mkswap -q {node}; spdk-agent devices bind {address} --force"));
    let configure =
        format!("spdk-agent configure --max-lvol 10 --pci-allowed {address} --state-dir /run/hot");
    assert_fails(guest.run(&configure), "a signature of swap");
    guest.output(&format!("{configure} --force --yes"));
    assert_has(&drive(guest, "NEW"), json!({"driver": "vfio-pci", "sector_size": 4096}));

    guest.unplug("NEW");
    guest.eventually(&format!("grep -q 'WARN.*{address}' /run/agent.log"));
    guest.plug(&Disk::new("OTHER"));
    guest.eventually("grep -q 'WARN.*OTHER' /run/agent.log");

    // What we noted of the first drive must not be taken for the second's.
    guest.output(&format!("echo {address} >/sys/bus/pci/drivers/nvme/unbind"));
    assert!(!devices(guest, "").contains("NEW"));
}
