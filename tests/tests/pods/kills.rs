//! Kills, and pods that the agent did not make.

use std::net::TcpListener;
use std::thread;

use serde_json::json;
use spdk_agent_tests::cluster::{Cluster, paths};
use spdk_agent_tests::kubelet::Pace;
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
        let env = json!([{"name": "PCI_ALLOWED", "value": drive(port)}]);
        let containers = json!([
            {"name": "spdk-container", "image": "ultra", "env": env},
            {"name": "spdk-proxy-container", "image": "simplyblock"},
        ]);
        let labels = json!({"role": "simplyblock-storage-node"});
        let spec = json!({
            "nodeName": rig.worker.name, "containers": containers,
            "serviceAccountName": "simplyblock-storage-node-sa",
        });
        let metadata = json!({"name": rig.pod_name(port), "labels": labels});
        cluster.admin.create(paths::PODS, json!({"metadata": metadata, "spec": spec}));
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
        eventually("the old pod is deleted", || {
            rig.pod(replaced).expect("a pod")["metadata"]["deletionTimestamp"].is_string()
        });
        drop(its_proxy);
        kubelet.set_pace(Pace::Run);
    });
    agent.await_ready(replaced);
    eventually("the agent has the port", || rig.rpc(replaced).is_open());
    rig.assert_answers(replaced);
}
