//! A worker on which simplyblock's own node API has started SPDK.

use serde_json::{Value, json};
use spdk_agent_tests::qemu::link::GUEST_ADDRESS;
use spdk_agent_tests::{PASSWORD, RPC_PORT, USERNAME};

use crate::life::{CONTAINER, assert_runs, shut_down, start};
use crate::outages::{FREEZE, THAW};
use crate::peers::SPDK_IMAGE;
use crate::worker::Worker;

const PROXY: &str = "spdk_proxy_4422";

pub fn simplyblocks_containers_are_served_until_the_next_start(worker: &mut Worker) {
    worker
        .guest
        .output("systemctl stop spdk-agent; rm -r /etc/simplyblock/{instances,slot_owners*}");
    run_as_simplyblock_does(worker);
    let log = json!({"Type": "gelf", "Config": {"gelf-address": "tcp://127.0.0.1:12202"}});
    create(worker, "SNodeAPI", json!(["true"]), json!([]), log);
    let complaints = worker.doctors_complaints().join("\n");
    assert!(
        complaints.contains("SNodeAPI is left") && complaints.contains("logs to 127.0.0.1:12202"),
        "{complaints}"
    );
    worker.docker("DELETE", "/containers/SNodeAPI", Value::Null);

    // It needs no word from dockerd for that.
    worker.guest.output(&format!("{FREEZE}; systemctl start spdk-agent"));
    assert_runs(worker);
    worker.guest.output(THAW);
    let proxy = worker.inspect(PROXY)["State"]["Pid"].take();
    assert_eq!(worker.client.snode("spdk_proxy_restart", json!({"rpc_port": RPC_PORT})), true);
    assert_ne!(worker.inspect(PROXY)["State"]["Pid"], proxy);
    assert_runs(worker);

    start(worker);
    assert_eq!(worker.containers(), [CONTAINER]);
    shut_down(worker);

    run_as_simplyblock_does(worker);
    assert_runs(worker);
    shut_down(worker);
}

/// Our own drop-in plays its proxy.
fn run_as_simplyblock_does(worker: &Worker) {
    let port = format!("RPC_PORT={RPC_PORT}");
    let launcher = json!(["sudo", "-E", "/root/scripts/run_distr_with_ssd.sh", "0@1", "998"]);
    let variables = json!([port, format!("PCI_ALLOWED={}", worker.drives.join(" ")), "ssd_pcie="]);
    create(worker, CONTAINER, launcher, variables, json!({}));
    let variables = json!([
        port,
        format!("SERVER_IP={GUEST_ADDRESS}"),
        format!("RPC_USERNAME={USERNAME}"),
        format!("RPC_PASSWORD={PASSWORD}"),
    ]);
    create(worker, PROXY, json!(["spdk-agent", "proxy"]), variables, json!({}));
    for name in [CONTAINER, PROXY] {
        worker.docker("POST", &format!("/containers/{name}/start"), Value::Null);
    }
}

fn create(worker: &Worker, name: &str, command: Value, variables: Value, log: Value) {
    let binds = ["/dev", "/sys", "/etc/simplyblock", "/mnt/ramdisk"].map(|it| format!("{it}:{it}"));
    let host = json!({"Privileged": true, "NetworkMode": "host", "Binds": binds, "LogConfig": log});
    let body = json!({"Image": SPDK_IMAGE, "Cmd": command, "Env": variables, "HostConfig": host});
    worker.docker("POST", &format!("/containers/create?name={name}"), body);
}
