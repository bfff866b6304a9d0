//! What `devices` reports of a folder of plain files.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use spdk_agent_tests::checks::{assert_has, find};

use crate::rig::{ADDRESS, MIB, Rig, SIZE};

#[test]
fn a_drive_is_listed_with_all_its_namespaces_and_nothing_is_written() {
    let (rig, controller, _) = Rig::with_drive();
    controller.namespace("nvme0n10", MIB).set("queue/logical_block_size", "4096");
    controller.namespace("nvme0n2", 2 * MIB);
    rig.pci_function("0000:02:00.0", "0x020000", "ixgbe", 2);

    let before = rig.snapshot();
    let expected = json!([{
        "pci": ADDRESS, "driver": "nvme", "numa_node": 0, "iommu_group": "100", "name": "nvme0",
        "serial": "S0", "model": "Example SSD", "size": SIZE, "sector_size": 512,
        "in_use": null, "configured": false, "foreign": [],
        "namespaces": [
            {"name": "nvme0n1", "nsid": 1, "size": SIZE, "sector_size": 512},
            {"name": "nvme0n2", "nsid": 2, "size": 2 * MIB, "sector_size": 512},
            {"name": "nvme0n10", "nsid": 10, "size": MIB, "sector_size": 4096},
        ],
    }]);
    assert_eq!(rig.report()["devices"], expected);
    let table = rig.devices("").success();
    let row = table.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(
        row,
        "0000:01:00.0 0 nvme S0 Example SSD 67.11 MB 512 nvme0n1,nvme0n2,nvme0n10 free"
    );
    assert!(before == rig.snapshot());
}

#[test]
fn a_hidden_multipath_entry_is_no_disk_and_its_namespace_has_the_controllers_address() {
    let rig = Rig::new();
    let controller = rig.nvme(ADDRESS, "nvme0", "S0").numa_node(1);
    let namespace = controller.multipath_namespace("nvme0n1", "nvme0c0n1", SIZE);

    let report = rig.report();
    assert_eq!(report["devices"][0]["namespaces"][0]["name"], "nvme0n1");
    assert_eq!(report["block_devices"].as_array().unwrap().len(), 1);
    assert_has(
        &report["block_devices"][0],
        json!({"name": "nvme0n1", "serial": "S0", "numa_node": 1}),
    );

    namespace.mount("/data");
    rig.assert_refused("bind 01:00.0", "nvme0n1 is mounted on /data");
    rig.remove("/sys/devices/virtual/nvme-subsystem/nvme-subsys-nvme0/nvme0");
    rig.assert_refused("bind 01:00.0", "cannot tell");
}

#[test]
fn links_tie_a_namespace_to_its_controller_and_digits_do_not() {
    for multipath in [false, true] {
        let rig = Rig::new();
        let add = |address, controller, name| {
            let controller = rig.nvme(address, controller, controller);
            match multipath {
                true => controller.multipath_namespace(name, &name.replace("n1", "c9n1"), SIZE),
                false => controller.namespace(name, SIZE),
            }
        };
        add("0000:01:00.0", "nvme1", "nvme4n1").mount("/srv");
        add("0000:04:00.0", "nvme4", "nvme1n1");

        let devices = &rig.report()["devices"];
        assert_eq!(find(devices, "name", "nvme1")["in_use"], "nvme4n1 is mounted on /srv");
        assert_eq!(find(devices, "name", "nvme4")["in_use"], Value::Null);
    }
}

#[test]
fn a_drive_behind_vmd_has_its_own_address_and_is_not_bound() {
    let (rig, ..) = Rig::with_drive();
    rig.nvme("10000:01:00.0", "nvme1", "S1").namespace("nvme1n1", SIZE);

    let devices = &rig.report()["devices"];
    assert_has(&devices[0], json!({"pci": ADDRESS, "serial": "S0"}));
    assert_has(&devices[1], json!({"pci": "10000:01:00.0", "serial": "S1"}));
    rig.assert_refused("bind 10000:01:00.0", "behind an Intel VMD");
}

#[test]
fn a_drive_that_spdk_has_is_listed_and_an_unknown_numa_node_is_null() {
    let (rig, controller, _) = Rig::with_drive();
    controller.numa_node(-1).bind("vfio-pci");
    rig.nvme("0000:02:00.0", "nvme1", "S1").bind("uio_pci_generic");
    rig.remove("/sys/bus/pci/devices/0000:02:00.0/numa_node");

    let devices = &rig.report()["devices"];
    for (index, driver) in ["vfio-pci", "uio_pci_generic"].into_iter().enumerate() {
        let expected =
            json!({"driver": driver, "numa_node": null, "in_use": null, "foreign": null});
        assert_has(&devices[index], expected);
    }
}

#[test]
fn a_note_of_version_1_names_a_drive_that_spdk_has_until_another_is_plugged_in() {
    let (rig, controller, _) = Rig::with_drive();
    controller.bind("vfio-pci");
    let own = rig.path("/sys/bus/pci/devices/0000:01:00.0").metadata().unwrap().ino();
    std::fs::create_dir_all(rig.sandbox.path("run/drives")).unwrap();
    let note = include_str!("../../fixtures/drives/identity-v1.json");
    let report_with = |note: &str, inode: u64| {
        let note = note.replace(r#""inode":21504"#, &format!(r#""inode":{inode}"#));
        rig.sandbox.write("run/drives/0000:01:00.0.json", note);
        rig.report()["devices"][0].take()
    };
    let noted = json!({
        "serial": "NOTED", "model": "Noted SSD", "size": 3_840_755_982_336_u64, "sector_size": 4096,
    });
    assert_has(&report_with(note, own), noted);
    assert_eq!(report_with(note, own + 1)["serial"], Value::Null);
    let newer = note.replace(r#""version":1"#, r#""version":2"#);
    assert_eq!(report_with(&newer, own)["serial"], Value::Null);
}

#[test]
fn a_sparse_copy_of_a_host_reads_sensibly() {
    let rig = Rig::new();
    let function = "/sys/bus/pci/devices/0000:01:00.0";
    rig.remove("/proc")
        .write("/proc/mounts", "/dev/nvme3n1p1 /var/my\\040data xfs rw 0 0")
        .write(format!("{function}/class"), "0x010802")
        .folder(format!("{function}/nvme/nvme0/nvme3n1"))
        .folder("/sys/block/nvme3n1/nvme3n1p1");

    let report = rig.report();
    assert_eq!(report["devices"][0]["in_use"], "nvme3n1p1 is mounted on /var/my data");
    assert_has(&report, json!({"cpus": null, "memory": null, "interfaces": [], "unknown": []}));
}

#[test]
fn block_devices_have_the_fields_and_identities_of_lblk_mode() {
    let rig = Rig::new();
    let disk = rig.disk("sda", " HW1 ", SIZE);
    disk.set("device/model", "Spinner ").set("device/vendor", "ACME").set("queue/rotational", "1");
    disk.set("device/wwid", "naa.5")
        .persistent_link("by-id/ata-1")
        .persistent_link("by-id/wwn-0x5");
    let first = disk.partition(1, MIB, MIB);
    first.persistent_link("by-id/ata-1-part1").persistent_link("by-partuuid/AB-01");
    first.holder("md0").holder("dm-0").mount("/");
    disk.partition(2, 2 * MIB, MIB).set("ro", "1");
    rig.disk("sdb", "", SIZE).set("wwid", "naa.6");
    rig.disk("sdc", "", SIZE);

    let devices = &rig.report()["block_devices"];
    let named = |name| find(devices, "name", name);
    let expected = json!({
        "device_path": "/dev/sda", "type": "disk", "size": SIZE, "serial": "HW1",
        "serial_synthetic": false, "wwn": "naa.5", "model": "Spinner", "vendor": "ACME",
        "rota": true, "ro": false, "has_partitions": true, "mounted_in_subtree": true,
        "holders": ["md0"], "is_root_disk": true, "numa_node": -1,
        "by_id_path": "/dev/disk/by-id/wwn-0x5",
        "by_id_paths": ["/dev/disk/by-id/wwn-0x5", "/dev/disk/by-id/ata-1"],
    });
    assert_has(named("sda"), expected);
    let expected = json!({
        "type": "part", "serial": "HW1-part-ab-01", "partuuid": "ab-01", "parent_name": "sda",
        "parent_serial": "HW1", "by_id_path": "/dev/disk/by-partuuid/AB-01", "is_root_disk": true,
    });
    assert_has(named("sda1"), expected);
    // From sha1sum of "worker-1|HW1|sda2|1048576" and of "worker-1|sdc|67108864".
    let expected = json!({
        "serial": "SYN-95e1938193ed0012", "serial_synthetic": true, "ro": true, "in_use": null,
        "mounted_in_subtree": false, "is_root_disk": false,
    });
    assert_has(named("sda2"), expected);
    assert_has(named("sdc"), json!({"serial": "SYN-9a287bd731c7c7a4", "serial_synthetic": true}));
    assert_has(named("sdb"), json!({"serial": "naa.6", "serial_synthetic": false}));
}

#[test]
fn cpus_memory_and_interfaces_are_reported() {
    let rig = Rig::new();
    rig.cpus(2, 2, 2)
        .hugepages(1, 8, 3)
        .write("/sys/devices/system/cpu/online", "0-3")
        .write("/proc/cpuinfo", "model name\t: Example CPU @ 2.20GHz\ncpu MHz\t: 800.0")
        .write("/sys/class/net/bonding_masters", "bond0");
    for name in ["br0", "vlan7", "bond0", "eth0", "eth1"] {
        rig.interface(name, 1);
    }
    rig.folder("/sys/class/net/br0/brif/vlan7")
        .link("/sys/class/net/vlan7/lower_bond0", "/sys/class/net/bond0")
        .write("/sys/class/net/bond0/bonding/slaves", "eth9 eth1")
        .folder("/sys/class/infiniband/mlx5_0/device/net/eth1");

    let report = rig.report();
    let nodes = json!({"0": [0, 1], "1": [2, 3]});
    assert_has(&report["cpus"], json!({"nodes": nodes, "smt": false, "hz": 2_200_000_000_u64}));
    assert_eq!(report["memory"]["total"], 64_u64 << 30);
    assert_eq!(report["hugepages"][1], json!({"node": 1, "total": 8, "free": 3}));
    let interfaces = &report["interfaces"];
    assert_eq!(interfaces.as_array().unwrap().len(), 5);
    assert_has(find(interfaces, "name", "br0"), json!({"roce": true, "link_type": "ether"}));
    assert_has(
        find(interfaces, "name", "eth0"),
        json!({"roce": false, "numa_node": 1, "ipv4": []}),
    );
}
