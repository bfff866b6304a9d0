//! A guest with LVM, and the commands that its scenarios share.

use std::fs;
use std::process::Command;

use serde_json::Value;
use spdk_agent_tests::checks::find;
use spdk_agent_tests::qemu::{Disk, Guest, Kernel, Machine};
use spdk_agent_tests::{Finished, run, tool};

pub const SOURCE: &str = "11111111-aaaa-4111-8111-111111111111";
pub const CLONE: &str = "22222222-bbbb-4222-8222-222222222222";
/// A layer over the disk `A`, as newer plugins put one. It can grow, which the disk cannot.
pub const LAYER: &str = "/dev/mapper/sb-source";
pub const DISK_MIB: u64 = 8 << 10;

pub fn boot() -> Option<Guest> {
    let machine =
        Machine::new(Kernel::Linux6_12).memory_mib(3072).iommu(false).lifetime_minutes(30);
    let mut guest = machine.disk(Disk::new("A").size_mib(DISK_MIB)).spare_ports(1).boot()?;
    guest.output("modprobe -a dm-mod ext4 crc32c_generic xfs; mkdir /mnt/source /mnt/clone");
    Some(guest)
}

pub fn install_lvm(guest: &mut Guest) {
    run(Command::new("cp").arg("-r").arg(tool("lvm")).arg(guest.shared("lvm"))).success();
    fs::write(guest.shared("lvm/wrapper"), include_str!("lvm.sh")).unwrap();
    guest.output(
        r#"cp -r /share/lvm /opt; chmod +x /opt/lvm/wrapper; ln -sf /opt/lvm/wrapper /opt/bin/lvm
           mkdir -p /etc/lvm /run/lock
           echo 'activation { monitoring = 0 } devices { use_devicesfile = 1 }
                 global { vdo_format_executable = "/opt/bin/vdoformat" }' >/etc/lvm/lvm.conf"#,
    );
}

/// Gives the mapping `name` the first `gibibytes` of the disk `A`.
pub fn map(guest: &mut Guest, verb: &str, name: &str, gibibytes: u64) {
    let (disk, sectors) = (guest.block_device("A", 1), gibibytes << 21);
    guest.output(&format!(
        "export DM_DISABLE_UDEV=1; dmsetup {verb} {name} --table '0 {sectors} linear {disk} 0'
         dmsetup resume {name}"
    ));
}

pub fn vdo(guest: &mut Guest, arguments: &str) -> Finished {
    guest.run(&format!("spdk-agent vdo {arguments}"))
}

pub fn up(guest: &mut Guest, device: &str, volume: &str, flags: &str) -> Finished {
    vdo(guest, &format!("up {device} --volume {volume} {flags}"))
}

/// Runs the command until it has been killed after each of its changes, and returns their names.
pub fn with_kills(
    guest: &mut Guest,
    arguments: &str,
    mut after: impl FnMut(&mut Guest, &str),
) -> String {
    guest.output("touch /run/killed");
    let command = format!("spdk-agent vdo {arguments}");
    let mut steps = Vec::new();
    loop {
        let finished = guest.run(&format!("{command} & echo $! >/run/agent.pid; wait $!"));
        if finished.code != Some(137) {
            finished.success();
            guest.output("rm /run/killed");
            return steps.join(" ");
        }
        steps.push(
            guest.output("while read -r step _; do last=$step; done </run/killed; echo $last"),
        );
        after(guest, steps.last().unwrap());
    }
}

pub fn path(volume: &str) -> String {
    let escaped = volume.replace('-', "--");
    format!("/dev/mapper/vol--{escaped}-lv--{escaped}")
}

pub fn stack(guest: &mut Guest, volume: &str) -> Value {
    find(&vdo(guest, "list --json").json()["stacks"], "volume", volume).clone()
}

/// Reads the file on the volume itself, past every cache, and compares it with what was written.
#[track_caller]
pub fn assert_data(guest: &mut Guest, point: &str) {
    let sum = guest.output(&format!("dd if={point}/data iflag=direct bs=1M status=none | md5sum"));
    assert_eq!(sum, guest.output("md5sum </run/data"));
}
