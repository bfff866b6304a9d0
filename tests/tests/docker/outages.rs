//! dockerd is absent, frozen or restarting.

use serde_json::json;
use spdk_agent_tests::qemu::link::GUEST_ADDRESS;
use spdk_agent_tests::snode::Snode;

use crate::life::{CONTAINER, assert_runs, raised};
use crate::worker::{CONFIG, INSTALL, Worker};

pub const FREEZE: &str = "systemctl kill --signal=STOP --kill-whom=main docker";
pub const THAW: &str = "systemctl kill --signal=CONT --kill-whom=main docker";

pub fn without_dockerd_the_agent_serves_and_says_what_is_missing(worker: &mut Worker) {
    let cause = "no answer from dockerd at unix:///var/run/docker.sock";
    assert!(!worker.is_up());
    assert_start_fails(worker, cause);
    let complaints = worker.doctors_complaints();
    assert!(
        matches!(&complaints[..], [only] if only.contains("failure") && only.contains(cause)),
        "{complaints:?}"
    );

    worker.guest.output("systemctl start docker");
    assert_eq!(worker.doctors_complaints(), [""; 0]);
}

pub fn a_frozen_dockerd_stops_neither_calls_nor_an_upgrade(worker: &mut Worker) {
    let (spdk, agent) = (worker.inspect(CONTAINER)["State"]["Pid"].take(), agent_pid(worker));
    worker.guest.output(FREEZE);
    assert_runs(worker);

    worker
        .guest
        .output(&format!("sed -i 's/^docker_timeout.*/docker_timeout = 2/' {CONFIG}; {INSTALL}"));
    assert_ne!(agent_pid(worker), agent);
    assert_runs(worker);
    assert_start_fails(worker, "dockerd at unix:///var/run/docker.sock has not answered within 2s");
    assert_eq!(worker.process("kill"), raised());
    assert_runs(worker);

    worker.guest.output(&format!(
        "{THAW}; sed -i 's/^docker_timeout.*/docker_timeout = 200/' {CONFIG}; systemctl restart spdk-agent"
    ));
    assert_eq!(worker.inspect(CONTAINER)["State"]["Pid"], spdk);
}

pub fn calls_go_on_while_dockerd_restarts(worker: &mut Worker) {
    let spdk = worker.inspect(CONTAINER)["State"]["Pid"].take();
    worker.guest.output("systemctl stop docker");
    assert_runs(worker);
    assert_start_fails(worker, "no answer from dockerd");
    worker.guest.output("systemctl start docker");
    assert_runs(worker);
    assert_eq!(worker.inspect(CONTAINER)["State"]["Pid"], spdk);
    assert_eq!(worker.client.snode("is_live", json!({})), true);
}

/// The client would not show the cause.
#[track_caller]
fn assert_start_fails(worker: &mut Worker, cause: &str) {
    Snode::at(GUEST_ADDRESS)
        .post("spdk_process_start", worker.start_arguments())
        .assert_failed(500, cause);
}

fn agent_pid(worker: &mut Worker) -> String {
    worker.guest.output("systemctl show --value --property MainPID spdk-agent")
}
