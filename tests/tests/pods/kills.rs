//! Kills, and pods that the agent did not make.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::kubelet::{Pace, StandIn};
use spdk_agent_tests::{Spdk, eventually};

use crate::rig::{PORT, Rig, drive};

pub fn a_kill_succeeds_only_once_spdk_is_dead(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "undead");
    rig.kill(PORT);
    kubelet.set_pace(Pace::Boot);
    rig.start(PORT);
    let mut spdk = Spdk::new(&cluster.sandbox, rig.socket(PORT)).simulated().started();
    agent.await_state("up");

    let query = format!("spdk_process_kill?rpc_port={PORT}&cluster_id=other1");
    rig.snode.get(&query).results();
    rig.assert_answers(PORT);

    // The pod goes, but the process does not.
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(rig.ask("kill", PORT).status, 500));
        }
    });
    eventually("the pod is gone", || rig.pod(PORT).is_none());
    assert!(rig.is_up(PORT));
    let same_drive = json!({"ssd_pcie": [drive(PORT)]});
    rig.start_with(PORT + 2, same_drive.clone()).assert_failed(200, "live instance on port 4422");

    spdk.kill();
    rig.kill(PORT);
    assert!(!rig.is_up(PORT));
    rig.start_with(PORT + 2, same_drive).results();
}

pub fn without_the_kubelet_only_the_lock_is_proof(cluster: &Cluster) {
    let (rig, kubelet, _agent) = Rig::running(cluster, "no-kubelet");
    let [crashed, booting, pending] = [PORT, PORT + 2, PORT + 4];
    rig.start(crashed);
    rig.await_stored(crashed, "has_answered", true);
    kubelet.set_pace(Pace::Boot);
    rig.start(booting);
    rig.await_stored(booting, "stage", "running");
    kubelet.set_pace(Pace::Down);
    rig.start(pending);
    kubelet.crash(&rig.pod_name(crashed));

    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(rig.ask("kill", booting).status, 500));
        for port in [crashed, pending] {
            let rig = &rig;
            scope.spawn(move || rig.kill(port));
        }
    });
    assert_eq!([crashed, booting, pending].map(|it| rig.pod(it).is_some()), [false, true, false]);
}

pub fn simplyblocks_own_pods_are_covered(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "inherited");
    let (replaced, killed) = (PORT, PORT + 2);
    for port in [replaced, killed] {
        rig.create_foreign_pod(port, &rig.worker.name);
        eventually("is_up says yes", || rig.is_up(port));
    }
    let its_proxy = TcpListener::bind((rig.worker.listen, replaced)).expect("the port is not ours");
    let taken = json!({"ssd_pcie": [drive(killed)]});
    rig.start_with(PORT + 4, taken).assert_failed(200, "live instance on port 4424");

    rig.kill(killed);
    assert_eq!((kubelet.running(), rig.pod(killed)), (1, None));
    eventually("is_up says no", || !rig.is_up(killed));

    kubelet.set_pace(Pace::Down);
    thread::scope(|scope| {
        scope.spawn(|| rig.start(replaced));
        rig.await_deletion(replaced);
        drop(its_proxy);
        kubelet.set_pace(Pace::Run);
    });
    agent.await_ready(replaced);
    eventually("the agent has the port", || rig.rpc(replaced).is_open());
    rig.assert_answers(replaced);
}

pub fn a_pending_pod_may_be_booting(cluster: &Cluster) {
    let (rig, kubelet, _agent) = Rig::running(cluster, "booting");
    kubelet.set_pace(Pace::Down);
    let (launching, created) = (PORT, PORT + 2);
    rig.start(launching);
    rig.start(created);
    rig.host.write("/proc/70/environ", format!("RPC_PORT={launching}\0SSD_PCIE=none\0"));
    let container = json!({
        "name": "spdk-container", "containerID": "containerd://1", "state": {"waiting": {}},
    });
    let status = json!({"status": {"containerStatuses": [container]}});
    cluster.admin.patch(&format!("{}/status", rig.pod_path(created)), status);

    thread::scope(|scope| {
        for port in [launching, created] {
            let rig = &rig;
            scope.spawn(move || assert_eq!(rig.ask("kill", port).status, 500));
        }
    });
    assert_eq!(rig.pods().len(), 2);
    rig.host.remove("/proc/70");
    rig.kill(launching);
}

pub fn a_process_outlives_a_pod_whose_lock_is_hidden(cluster: &Cluster) {
    let (rig, _kubelet, _agent) = Rig::running(cluster, "orphan");
    rig.host.write("/proc/70/cmdline", format!("bdts\0-r\0/mnt/ramdisk/spdk_{PORT}/spdk.sock\0"));
    assert!(rig.is_up(PORT));
    assert_eq!(rig.ask("kill", PORT).status, 500);
    rig.kill(PORT + 2);

    rig.host.remove("/proc/70");
    rig.kill(PORT);
    assert!(!rig.is_up(PORT));
}

pub fn a_slow_kill_outlasts_its_first_caller(cluster: &Cluster) {
    const CLIENTS_TIMEOUT: Duration = Duration::from_secs(10);
    let rig = Rig::new(cluster, "slow");
    let (kubelet, agent) = (StandIn::start(cluster, &rig.worker), rig.worker.launch().spawn());
    rig.start(PORT);
    agent.await_state("up");
    kubelet.set_pace(Pace::Down);
    thread::scope(|scope| {
        let kill = || assert_eq!(rig.ask("kill", PORT).results(), true);
        scope.spawn(kill);
        rig.await_deletion(PORT);
        thread::sleep(CLIENTS_TIMEOUT);
        scope.spawn(kill);
        kubelet.set_pace(Pace::Run);
    });
    assert_eq!(kubelet.running(), 0);
}
