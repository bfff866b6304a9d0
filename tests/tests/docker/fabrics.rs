//! The two routes that only Docker mode has, against the guest's own NVMe/TCP target.

use serde_json::json;
use spdk_agent_tests::qemu::link::GUEST_ADDRESS;
use spdk_agent_tests::snode::Snode;

use crate::worker::Worker;

const NQN: &str = "nqn.2023-02.io.example:volume";

pub fn a_subsystem_is_connected_and_disconnected_unless_in_use(worker: &mut Worker) {
    worker.guest.output(&format!(
        "modprobe -a configfs nvmet-tcp nvme-tcp; truncate -s 16M /volume
         # As nvme-cli's package does.
         mkdir /etc/nvme; cat /proc/sys/kernel/random/uuid >/etc/nvme/hostid
         echo nqn.2014-08.org.nvmexpress:uuid:$(</etc/nvme/hostid) >/etc/nvme/hostnqn
         mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
         cd /sys/kernel/config/nvmet; mkdir subsystems/{NQN} subsystems/{NQN}/namespaces/1 ports/1
         (cd subsystems/{NQN}; echo 1 >attr_allow_any_host; echo REMOTE >attr_serial
          echo /volume >namespaces/1/device_path; echo 1 >namespaces/1/enable)
         cd ports/1; echo tcp >addr_trtype; echo ipv4 >addr_adrfam; echo 127.0.0.1 >addr_traddr
         echo 9090 >addr_trsvcid; ln -s /sys/kernel/config/nvmet/subsystems/{NQN} subsystems/"
    ));
    let api = Snode::at(GUEST_ADDRESS);
    let target = |port: u16, nqn: &str| json!({"ip": "127.0.0.1", "port": port, "nqn": nqn});
    api.post("nvme_connect", target(9090, &format!("{NQN},hostnqn=other")))
        .assert_failed(422, "nqn");
    api.post("nvme_connect", target(9091, NQN)).assert_failed(200, "Connection refused");
    for _ in 0..2 {
        assert_eq!(worker.client.snode("nvme_connect", target(9090, NQN)), true);
    }
    let count = "grep -lx tcp /sys/class/nvme/*/transport | wc -l || true";
    assert_eq!(worker.guest.output(count), "1");

    let node = worker.guest.block_device("REMOTE", 1);
    worker.guest.output(&format!("mkfs.ext4 -q {node}; mkdir /remote; mount {node} /remote"));
    api.post("disconnect_nqn", json!({"nqn": NQN})).assert_failed(200, "is mounted on /remote");
    worker.guest.output("umount /remote");
    assert_eq!(api.post("disconnect_nqn", json!({"nqn": NQN})).results(), 0);
    assert_eq!(worker.guest.output(count), "0");
}
