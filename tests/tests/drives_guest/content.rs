//! Formats and partition tables, checked by other programs.

use serde_json::{Value, json};
use spdk_agent_tests::checks::assert_has;
use spdk_agent_tests::qemu::Guest;

use crate::{assert_refused, binding_of, devices, start_all_cpus};

const SIMPLYBLOCK_TYPE: &str = "6527994E-2C5A-4EEC-9613-8F5944074E8B";

fn sfdisk(guest: &mut Guest, node: &str) -> Value {
    let finished = guest.run(&format!("sfdisk --json {node}"));
    assert_eq!(finished.stderr, "");
    finished.json()["partitiontable"].take()
}

pub fn a_drive_is_formatted_partitioned_and_cleared(guest: &mut Guest) {
    let (address, node) = (guest.pci_address("A"), guest.block_device("A", 1));
    guest.output(&format!("mkfs.ext4 -qF {node}"));
    devices(guest, &format!("format {address} --force --yes"));
    assert_eq!(guest.output(&format!("wipefs {node}; blockdev --getss {node}")), "4096");

    devices(guest, &format!("partition {node} --jm-percent 10 --partitions 2 --yes"));
    let table = sfdisk(guest, &node);
    for (index, (name, start, size)) in
        [("journal", 1, 5), ("part1", 6, 29), ("part2", 35, 28)].into_iter().enumerate()
    {
        let (start, size) = (start * 256, size * 256);
        let expected =
            json!({"name": name, "start": start, "size": size, "type": SIMPLYBLOCK_TYPE});
        assert_has(&table["partitions"][index], expected);
    }
    guest.output(&format!("test -b {node}p3"));

    // Its partitions are simplyblock's, so they need no force.
    devices(guest, &format!("bind {address}"));
    devices(guest, &format!("delete-partitions {address} --yes"));
    assert_eq!(binding_of(guest, &address), "nvme (null)");
    let node = guest.block_device("A", 1);
    assert_has(&sfdisk(guest, &node), json!({"label": "gpt", "sectorsize": 4096}));
    guest.output(&format!("! test -e {node}p1"));

    guest.output(&format!("echo ,8M | sfdisk -q {node}; mkswap -q {node}p1"));
    devices(guest, &format!("wipe {node} --force --yes"));
    let left = format!("wipefs {node}; ! test -e {node}p1 && ! grep -qa SWAPSPACE2 {node}");
    assert_eq!(guest.output(&left), "");
}

pub fn a_partition_is_split_beside_a_mounted_one(guest: &mut Guest) {
    start_all_cpus(guest);
    let node = guest.block_device("SHARED", 1);
    // The gaps in the numbering must stay.
    guest.output(&format!(
        "printf 'label: gpt\\n{node}p2: size=16M\\n{node}p4: size=5G\\n{node}p7: size=6G\\n' | sfdisk -q {node}
         mkfs.ext4 -q {node}p2; mount {node}p2 /mnt; echo precious >/mnt/file"
    ));
    let before = sfdisk(guest, &node)["partitions"].take();
    assert_refused(guest, &format!("wipe {node} --force --yes"), "is mounted on /mnt");

    let serial = |index: usize| {
        format!("SHARED-part-{}", before[index]["uuid"].as_str().expect("a UUID").to_lowercase())
    };
    let configure = format!(
        "spdk-agent configure --max-lvol 1 --lblk --blk-serials {},{} --yes",
        serial(1),
        serial(2)
    );
    guest.output(&configure);
    let after = sfdisk(guest, &node)["partitions"].take();
    let (start, journal) = (before[1]["start"].as_u64().expect("a start"), 2_u64 << 21);
    assert_has(&after[0], json!({"name": "sb_data", "start": start + journal, "size": 3 << 21}));
    assert_has(
        &after[2],
        json!({"name": "sb_jm", "start": start, "size": journal, "type": SIMPLYBLOCK_TYPE}),
    );
    assert_eq!((&after[1], &after[3]), (&before[0], &before[2]));
    let sizes = guest.output(&format!("blockdev --getsize64 {node}p4 {node}p1"));
    assert_eq!(sizes, format!("{}\n{}", 2_u64 << 30, 3_u64 << 30));

    guest.output(&configure);
    assert_eq!(sfdisk(guest, &node)["partitions"], after);
    assert_eq!(
        guest.output(&format!("umount /mnt; mount {node}p2 /mnt; cat /mnt/file")),
        "precious"
    );
}
