//! The host's real systemd runs a program for the agent. A script plays Ubuntu's `apt-get`.

use crate::instance;
use crate::node_api::{size_the_slot, start};
use crate::worker::Worker;

const MODULE_INDEX: &str = "/lib/modules/$(uname -r)/modules.dep";

pub fn a_failed_installation_is_quoted(worker: &mut Worker) {
    worker.guest.output(&format!(
        "rm -f /etc/os-release; echo ID=ubuntu >/etc/os-release
         modprobe --remove nvme_tcp
         grep -v nvme-tcp {MODULE_INDEX} >/run/fewer; mount --bind /run/fewer {MODULE_INDEX}"
    ));
    play_apt_get(worker, "echo \"E: no mirror for $DEBIAN_FRONTEND $1\" >&2; exit 100");
    start(&size_the_slot()).assert_failed(200, "E: no mirror for noninteractive install");
    assert_no_unit_is_left(worker);
}

pub fn an_instance_starts_after_the_installation(worker: &mut Worker) {
    // Only in the host's own mount namespace does this bring the module back.
    play_apt_get(worker, &format!("umount {MODULE_INDEX}"));
    instance::add(worker);
    worker.guest.output(&format!("grep -q nvme-tcp {MODULE_INDEX}"));
    assert_no_unit_is_left(worker);
    instance::shut_down(worker);
}

fn play_apt_get(worker: &mut Worker, script: &str) {
    worker.guest.output(&format!("printf '%s\\n' '#!/usr/bin/bash' '{script}' >/usr/bin/apt-get"));
}

fn assert_no_unit_is_left(worker: &mut Worker) {
    assert_eq!(worker.guest.output("systemctl list-units --all --no-legend 'spdk-agent-*'"), "");
}
