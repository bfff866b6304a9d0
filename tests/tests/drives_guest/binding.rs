//! The inventory, the guard and driver bindings.

use serde_json::json;
use spdk_agent_tests::checks::{assert_fails, assert_has, find};
use spdk_agent_tests::qemu::Guest;

use crate::{assert_refused, binding_of, devices, drive};

/// Of a namespace, unless its disk says otherwise.
const SIZE: u64 = 64 << 20;

const NO_IOMMU_MODE: &str = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode";

pub fn the_inventory_is_the_kernels(guest: &mut Guest) {
    guest.output("ip link property add dev lo altname loopback0");
    let report = guest.run("spdk-agent devices --json").json();
    for (serial, node, namespaces) in [("A", 0, 1), ("B", 1, 1), ("MOUNTED", 0, 2)] {
        let drive = find(&report["devices"], "serial", serial);
        let expected = json!({
            "pci": guest.pci_address(serial), "numa_node": node, "driver": "nvme", "size": SIZE,
            "sector_size": 512, "model": "QEMU NVMe Ctrl", "in_use": null, "foreign": [],
        });
        assert_has(drive, expected);
        assert_eq!(drive["namespaces"].as_array().expect("a list").len(), namespaces);
        assert!(drive["iommu_group"].is_string(), "{drive}");
    }
    assert_eq!(report["block_devices"].as_array().expect("a list").len(), 6);
    assert_eq!(report["cpus"]["nodes"], json!({"0": [0], "1": []}));
    let expected =
        json!({"ipv4": ["127.0.0.1"], "altnames": ["loopback0"], "link_type": "loopback"});
    assert_has(find(&report["interfaces"], "name", "lo"), expected);
    assert_eq!(report["unknown"], json!([]));
}

pub fn drives_in_use_are_refused_and_stay_intact(guest: &mut Guest) {
    let [mounted, swap, mapped] =
        [("MOUNTED", 2), ("SWAP", 1), ("MAPPED", 1)].map(|(it, id)| guest.block_device(it, id));
    guest.output(&format!(
        "mkfs.ext4 -q {mounted}; mount {mounted} /mnt; echo precious >/mnt/file; sync
         mkswap -q {swap}; swapon {swap}
         dmsetup create --noudevsync mapped --table '0 8192 linear {mapped} 0'
         echo precious | dd of=/dev/dm-0 conv=fsync status=none"
    ));
    for (serial, node, reason) in [
        ("MOUNTED", &mounted, "is mounted on /mnt"),
        ("SWAP", &swap, "is swap"),
        ("MAPPED", &mapped, "is held by dm-0"),
    ] {
        let address = guest.pci_address(serial);
        assert_refused(guest, &format!("bind {address} --force"), reason);
        assert_refused(guest, &format!("format {address} --force --yes"), reason);
        assert_refused(guest, &format!("wipe {node} --force --yes"), reason);
        assert_eq!(binding_of(guest, &address), "nvme (null)");
    }

    // Now only a process of another mount namespace has it, and no table of ours shows that.
    guest.output(&format!(
        "umount /mnt
         unshare --mount bash -c 'mount {mounted} /mnt; echo $$ >/run/user.pid; exec sleep 900' &"
    ));
    guest.eventually("test -s /run/user.pid");
    assert_refused(guest, &format!("wipe {mounted} --force --yes"), "refuses an exclusive open");

    let intact = guest.output(&format!(
        "echo 3 >/proc/sys/vm/drop_caches
         cat /proc/$(</run/user.pid)/root/mnt/file; head -c9 {mapped}; head -c4096 {swap} | tail -c10"
    ));
    assert_eq!(intact, "precious\nprecious\nSWAPSPACE2");
}

pub fn a_drive_moves_between_drivers_unless_a_process_holds_it(guest: &mut Guest) {
    let address = guest.pci_address("A");
    let folder = format!("/sys/bus/pci/devices/{address}");
    for (driver, node) in [
        ("vfio-pci", format!("/dev/vfio/$(basename $(readlink {folder}/iommu_group))")),
        ("uio_pci_generic", format!("/dev/$(ls {folder}/uio)")),
    ] {
        let bind = format!("bind {address} --driver {driver}");
        if driver == "uio_pci_generic" {
            assert_refused(guest, &bind, "needs the IOMMU off or in passthrough");
            guest.output(&format!(
                "echo {address} >{folder}/driver/unbind; echo identity >{folder}/iommu_group/type"
            ));
        }
        devices(guest, &bind);
        assert_eq!(binding_of(guest, &address), format!("{driver} {driver}"));
        assert_is_vetted(guest, &address, true);
        if driver == "vfio-pci" {
            // A command that learns only its serial does not vouch for its content.
            assert_refused(guest, &format!("format {address} </dev/null"), "nobody confirmed");
            assert_is_vetted(guest, &address, false);
            devices(guest, &format!("{bind} --force"));
            assert_is_vetted(guest, &address, true);
        }
        let holder = guest.output(&format!("exec 5<>{node}; sleep 900 & echo $!"));

        let listed = drive(guest, "A");
        assert_has(&listed, json!({"driver": driver, "size": SIZE}));
        assert!(listed["in_use"].to_string().contains(&format!("process {holder} ")), "{listed}");
        assert_refused(guest, &format!("unbind {address}"), "holds /dev/");
        assert_eq!(
            devices(guest, &format!("bind {address}")),
            format!("{address} is bound to {driver}")
        );
        guest.output(&format!("kill {holder}"));
        guest.eventually(&format!("! test -e /proc/{holder}/fd/5"));
    }
    // In a container that does not see the host's processes, nobody can vouch for a uio drive.
    let blind = guest
        .run(&format!("unshare --pid --fork --mount-proc spdk-agent devices unbind {address}"));
    assert_fails(blind, "cannot tell");

    devices(guest, &format!("unbind {address}"));
    guest.output(&format!("test -b /dev/$(basename {folder}/nvme/*/nvme*)"));
    assert_eq!(binding_of(guest, &address), "nvme (null)");
}

pub fn without_an_iommu_a_failed_bind_is_undone_and_uio_serves(guest: &mut Guest) {
    let address = guest.pci_address("A");
    let unsafely = format!("bind {address} --allow-no-iommu");
    assert_refused(guest, &format!("bind {address}"), "has no IOMMU group");
    // Debian builds its kernels without that mode.
    assert_refused(guest, &unsafely, "cannot turn vfio's no-IOMMU mode on");

    // With a plain file as the switch we get as far as the bind, which the kernel rejects.
    guest.output(&format!(
        "mount -t tmpfs none /sys/module/vfio; mkdir /sys/module/vfio/parameters; echo N >{NO_IOMMU_MODE}"
    ));
    assert_refused(guest, &unsafely, "to vfio-pci");
    assert_eq!(binding_of(guest, &address), "nvme (null)");
    assert_eq!(guest.output(&format!("cat {NO_IOMMU_MODE}; umount /sys/module/vfio")), "N");

    // Someone else's data is found even while no driver shows it.
    let node = guest.block_device("A", 1);
    guest.output(&format!(
        "modprobe uio_pci_generic; mkswap -q {node}; echo {address} >/sys/bus/pci/drivers/nvme/unbind"
    ));
    assert_refused(guest, &format!("bind {address}"), "a signature of swap");
    guest.output(&format!("! test -e /sys/bus/pci/devices/{address}/driver"));

    devices(guest, &format!("bind {address} --force"));
    assert_eq!(binding_of(guest, &address), "uio_pci_generic uio_pci_generic");
    devices(guest, &format!("unbind {address}"));
}

#[track_caller]
fn assert_is_vetted(guest: &mut Guest, address: &str, expected: bool) {
    let note = guest.run(&format!("cat /var/run/simplyblock/drives/{address}.json")).json();
    assert_eq!(note["vetted"], expected);
}
