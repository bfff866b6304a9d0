//! One volume's life, with real LVM and dm-vdo. Each scenario goes on from the one before.

use std::process::Command;

use serde_json::json;
use spdk_agent_tests::checks::{assert_fails, assert_has};
use spdk_agent_tests::qemu::{Disk, Guest};
use spdk_agent_tests::run;

use crate::rig::*;

const BOTH: &str = "--compression --deduplication";
const DEVICES_FILE: &str = "/etc/lvm/devices/system.devices";

pub fn missing_or_old_tools_are_named(guest: &mut Guest) {
    map(guest, "create", "sb-source", 6);
    assert_eq!(vdo(guest, "list").success().trim(), "There is no VDO stack.");
    guest.output(r"printf '#!/usr/bin/bash\necho LVM version: 2.03.16\\(2\\)\n' >/opt/bin/lvm; chmod +x /opt/bin/lvm");
    let advice = "LVM 2.03.16 is too old: install the package lvm2, version 2.03.24 or later";
    assert_fails(up(guest, LAYER, SOURCE, ""), advice);
    install_lvm(guest);
    assert_fails(up(guest, LAYER, SOURCE, ""), "vdoformat is missing: install the package vdo");
    guest.output(r"printf '#!/usr/bin/bash\necho vdoformat version is: 6.2.9.7\n' >/opt/bin/vdoformat; chmod +x /opt/bin/vdoformat");
    assert_fails(
        up(guest, LAYER, SOURCE, ""),
        "vdoformat 6.2.9.7 is too old: install the package vdo",
    );
    guest.output("ln -sf /opt/lvm/wrapper /opt/bin/vdoformat");
}

pub fn what_is_foreign_unreadable_or_small_is_left_as_it_is(guest: &mut Guest) {
    let start = format!("dd if={LAYER} bs=1M count=2 iflag=direct status=none | md5sum");
    let blank = format!("dd if=/dev/zero of={LAYER} bs=1M count=2 conv=fsync status=none");
    for (content, cause) in [
        (format!("mkswap -q {LAYER} 2>/dev/null"), "it holds a signature of swap"),
        (
            format!("dd if=/dev/urandom of={LAYER} count=8 status=none"),
            "it holds data of no known kind",
        ),
        (format!("lvm vgcreate --devices {LAYER} vol-{CLONE} {LAYER}"), "lacks the tag"),
    ] {
        let before = guest.output(&format!("{content} >&2; {start}"));
        assert_fails(up(guest, LAYER, SOURCE, ""), cause);
        assert_eq!(guest.output(&format!("{start}; {blank}")), before);
    }
    let disk = guest.block_device("A", 1);
    assert_fails(up(guest, &disk, SOURCE, ""), "is in use");
    let other = format!("sb-{CLONE}");
    map(guest, "create", &other, 6);
    let refusal = format!("is the volume {CLONE}, not {SOURCE}");
    assert_fails(up(guest, &format!("/dev/mapper/{other}"), SOURCE, ""), &refusal);
    guest.output(&format!("DM_DISABLE_UDEV=1 dmsetup remove {other}"));
    map(guest, "reload", "sb-source", 4);
    assert_fails(up(guest, LAYER, SOURCE, ""), "it has 4.00 GiB, and VDO needs at least 5 GiB");
    guest.output("DM_DISABLE_UDEV=1 dmsetup create dead --table '0 12582912 error'");
    assert_fails(up(guest, "/dev/mapper/dead", SOURCE, ""), "Input/output error");
    map(guest, "reload", "sb-source", 6);
}

pub fn a_creation_that_is_killed_at_each_step_is_finished(guest: &mut Guest) {
    let steps =
        with_kills(guest, &format!("up {LAYER} --volume {SOURCE} {BOTH}"), |guest, step| {
            // The group still says that it is being created.
            if step == "lvcreate" {
                guest.output(&format!(
                    "printf '%01000d\\n' {{1..8000}} >/run/data
                 mkfs.ext4 -q -O ^has_journal -N 64 -E nodiscard,lazy_itable_init=1 {0}
                 mount {0} /mnt/source; cp /run/data /mnt/source; sync",
                    path(SOURCE)
                ));
            }
        });
    let creation = "pvcreate vgcreate vgchange vdoformat lvremove lvcreate";
    assert_eq!(steps, format!("{creation} vgchange lvchange pvscan vgchange"));
    assert_data(guest, "/mnt/source");
    let fields =
        "--noheadings --separator ' ' --binary -o lv_name,vg_autoactivation,lv_tags,vg_tags";
    let shown =
        guest.output(&format!("lvm lvs --devices {LAYER} {fields} vol-{SOURCE}/lv-{SOURCE}"));
    let owner = "storage.simplyblock.io";
    assert_eq!(shown, format!("lv-{SOURCE} 0 {owner} {owner},{owner}/lvol={SOURCE}"));
}

pub fn the_saving_shows_and_the_features_switch_while_it_is_mounted(guest: &mut Guest) {
    let found = stack(guest, SOURCE);
    let expected =
        json!({"mode": "normal", "compression": true, "deduplication": true, "orphaned": false});
    assert_has(&found, expected);
    assert!(found["saving"].as_f64() > Some(0.5), "{found}");
    assert!(found["logical_used_bytes"].as_u64() > Some(8_000_000), "{found}");
    up(guest, LAYER, SOURCE, "--compression=false --deduplication").success();
    assert_has(&stack(guest, SOURCE), json!({"compression": false, "deduplication": true}));
    up(guest, LAYER, SOURCE, "--compression").success();
    assert_has(&stack(guest, SOURCE), json!({"compression": true, "deduplication": false}));
    assert_data(guest, "/mnt/source");
}

pub fn a_path_that_holds_its_writes_hangs_no_command(guest: &mut Guest) {
    guest.output(
        "DM_DISABLE_UDEV=1 dmsetup suspend --nolockfs sb-source
         dd if=/dev/urandom of=/mnt/source/held bs=4k count=64 oflag=direct conv=fsync &>/dev/null &
         echo $! >/run/writer",
    );
    guest.eventually("[[ $(</proc/$(</run/writer)/stat) == *') D '* ]]");
    assert_has(&stack(guest, SOURCE), json!({"backing": "reconnecting", "orphaned": false}));
    assert_eq!(vdo(guest, "prune").success().trim(), "nothing is left over");
    assert_fails(up(guest, LAYER, SOURCE, ""), "is reconnecting");
    assert_fails(vdo(guest, &format!("grow {LAYER}")), "is reconnecting");
    guest.output("DM_DISABLE_UDEV=1 dmsetup resume sb-source; sync");
    assert_has(&stack(guest, SOURCE), json!({"backing": "present", "mode": "normal"}));
}

pub fn it_grows_while_it_is_mounted(guest: &mut Guest) {
    let (before, grow) = (file_system_size(guest), format!("grow --volume {SOURCE}"));
    map(guest, "reload", "sb-source", 7);
    assert_fails(
        vdo(guest, &grow),
        "has 1.00 GiB to spare, and the pool grows by at least 2.00 GiB",
    );
    assert_eq!(file_system_size(guest), before);
    map(guest, "reload", "sb-source", 8);
    assert_eq!(with_kills(guest, &grow, |_, _| ()), "pvresize lvextend lvextend");
    let grown = vdo(guest, &grow).success();
    assert!((1 << 30..2 << 30).contains(&(file_system_size(guest) - before)), "{grown}");
    assert_eq!(vdo(guest, &format!("grow {LAYER}")).success(), grown);

    // It promises no more than the pool has room for.
    let found = stack(guest, SOURCE);
    let bytes = |name: &str| found[name].as_u64().unwrap();
    let room =
        bytes("physical_size_bytes") - bytes("physical_used_bytes") + bytes("data_used_bytes");
    assert!(
        guest.output(&format!("blockdev --getsize64 {}", path(SOURCE))).parse::<u64>().unwrap()
            < room
    );
    assert_data(guest, "/mnt/source");
}

pub fn it_comes_back_through_either_of_two_paths(guest: &mut Guest) {
    map(guest, "create", "second", 8);
    let second = up(guest, "/dev/mapper/second", SOURCE, "--compression");
    assert!(second.stderr.contains("it is up already"), "{second:?}");
    assert_eq!(second.success().trim(), path(SOURCE));
    let down = format!("down --volume {SOURCE}");
    assert_fails(vdo(guest, &down), "is open: unmount it");
    guest.output("umount /mnt/source");
    assert_eq!(with_kills(guest, &down, |_, _| ()), "vgchange");
    assert_eq!(vdo(guest, &down).success().trim(), "nothing was up");

    // The clone, for later.
    let mut copy = Command::new("cp");
    run(copy.arg("--sparse=always").arg(guest.image("A", 1)).arg(guest.image("B", 1))).success();
    up(guest, "/dev/mapper/second", SOURCE, "--compression").success();
    guest.output(&format!("mount {} /mnt/source", path(SOURCE)));
    assert_data(guest, "/mnt/source");
}

pub fn a_clone_comes_up_beside_its_source_whatever_step_is_killed(guest: &mut Guest) {
    guest.plug(&Disk::new("B").size_mib(DISK_MIB));
    let disk = guest.block_device("B", 1);
    assert_fails(up(guest, &disk, SOURCE, ""), "is not that volume");
    let steps = with_kills(guest, &format!("up {disk} --volume {CLONE} {BOTH}"), |_, _| ());
    assert_eq!(steps, "vgimportclone lvrename vgchange pvscan vgchange lvchange");
    guest.output(&format!("mount {} /mnt/clone; touch /mnt/clone/own; sync", path(CLONE)));
    assert_data(guest, "/mnt/clone");
    assert_data(guest, "/mnt/source");
    guest.output("test ! -e /mnt/source/own");
    assert_fails(up(guest, &disk, SOURCE, ""), "is not that volume");
}

pub fn an_unplugged_disks_leftovers_are_pruned_beside_a_mounted_neighbour(guest: &mut Guest) {
    let disk = guest.block_device("B", 1);
    let stranger =
        "IDTYPE=devname IDNAME=/dev/sdz DEVNAME=/dev/sdz PVID=0123456789abcdefghijklmnopqrstuv";
    guest.output(&format!("lvm lvmdevices --adddev {disk}; echo {stranger} >>{DEVICES_FILE}"));
    assert_eq!(vdo(guest, "prune").success().trim(), "nothing is left over");
    guest.unplug("B");
    guest.eventually(&format!("test ! -e {disk}"));
    assert_has(&stack(guest, CLONE), json!({"orphaned": true, "backing": "gone"}));
    assert!(vdo(guest, "prune").success().starts_with(&format!("keeping {CLONE}")));

    guest.output("umount /mnt/clone");
    let removed = vdo(guest, "prune").success();
    assert!(removed.contains(&format!("removed {disk} from LVM's devices file")), "{removed}");
    let left =
        guest.output(&format!("cat /sys/block/dm-*/dm/name {DEVICES_FILE}; ls /dev /dev/mapper"));
    assert!(!left.contains("bbbb") && !left.contains(&disk) && left.contains("/dev/sdz"), "{left}");
    assert_data(guest, "/mnt/source");
}

pub fn a_mounted_xfs_catches_up_with_its_volume(guest: &mut Guest) {
    guest.output(&format!(
        "umount /mnt/source; mkfs=/opt/bin/mkfs.xfs; ln -s /opt/lvm/wrapper $mkfs
         $mkfs -q -f -K -d size=320m {0}; mount -t xfs {0} /mnt/source",
        path(SOURCE)
    ));
    let grow = format!("grow --volume {SOURCE}");
    assert_fails(vdo(guest, &grow), "but not its XFS (package xfsprogs)");
    guest.output("ln -s /opt/lvm/wrapper /opt/bin/xfs_growfs");
    vdo(guest, &grow).success();
    assert!(file_system_size(guest) > 3 << 30);
}

fn file_system_size(guest: &mut Guest) -> u64 {
    let shown = guest.output("stat --file-system --format '%b %S' /mnt/source");
    shown.split(' ').map(|number| number.parse::<u64>().unwrap()).product()
}
