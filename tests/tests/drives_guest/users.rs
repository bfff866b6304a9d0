//! Users that leave no holder, and users that cannot be seen.

use spdk_agent_tests::checks::assert_fails;
use spdk_agent_tests::qemu::Guest;

use crate::{assert_refused, devices};

/// Runs `setup` and then sleeps, in the background. Returns the id of that process.
fn hold(guest: &mut Guest, wrapper: &str, setup: &str) -> String {
    guest.output(&format!(
        "rm -f /run/holder; {wrapper} bash -ec '{setup}; echo $$ >/run/holder; exec sleep 900' &"
    ));
    guest.eventually("grep . /run/holder")
}

fn release(guest: &mut Guest, pid: &str) {
    guest.output(&format!("kill {pid}"));
    guest.eventually(&format!("! test -e /proc/{pid}/cwd"));
}

pub fn no_name_hides_a_user(guest: &mut Guest) {
    let node = guest.block_device("B", 1);
    let wipe = format!("wipe {node} --force --yes");
    guest.output(&format!("modprobe -a loop nvmet; echo precious >{node}; touch /run/volume"));

    // The kubelet binds a raw block volume's node and puts a loop device on it.
    guest.output(&format!("mount --bind {node} /run/volume"));
    assert_refused(guest, &wipe, "is mounted on /run/volume");
    guest.output("losetup /dev/loop0 /run/volume; umount --lazy /run/volume");
    assert_refused(guest, &wipe, "is held by loop0");
    guest.output("losetup --detach /dev/loop0");

    // The container has a node of its own, and here even that is gone.
    let alias = format!("cp -a {node} /run/data0; exec 5<>/run/data0; rm /run/data0");
    let passthrough = format!("exec 5<{}", node.replace("nvme", "ng"));
    for (wrapper, setup, reason) in [
        ("", alias, "open for writing"),
        ("", format!("exec 5<{node}"), "open for reading"),
        ("", passthrough, "holds /dev/ng"),
        ("unshare --mount", format!("mount --bind {node} /run/volume"), "/run/volume for process"),
    ] {
        let holder = hold(guest, wrapper, &setup);
        assert_refused(guest, &wipe, reason);
        release(guest, &holder);
    }

    assert_refused(guest, &wipe, "nvmet is loaded, but configfs is not mounted");
    let export = "/sys/kernel/config/nvmet/subsystems/nqn.test/namespaces/1";
    guest.output(&format!(
        "mount -t configfs none /sys/kernel/config; mkdir -p {export}
         printf {node} >{export}/device_path; echo 1 >{export}/enable"
    ));
    assert_refused(guest, &wipe, "is exported by the NVMe target nqn.test");
    guest.output(&format!("echo 0 >{export}/enable"));

    for (blinder, cause) in [
        ("unshare --pid --fork --mount-proc", "processes and mounts are not visible"),
        ("setpriv --bounding-set -sys_ptrace", "cannot read /proc/1/fd"),
    ] {
        assert_fails(guest.run(&format!("{blinder} spdk-agent devices {wipe}")), cause);
    }
    assert_eq!(guest.output(&format!("head -c8 {node}")), "precious");
    devices(guest, &wipe);
}
