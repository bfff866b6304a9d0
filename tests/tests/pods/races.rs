//! The control plane repeats its calls, and several of its tasks may call at once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::kubelet::{Pace, StandIn};
use spdk_agent_tests::snode::Reply;
use spdk_agent_tests::{eventually, wait_for};

use crate::rig::{PORT, Rig, drive};

pub fn fifty_starts_leave_four_pods(cluster: &Cluster) {
    let rig = Rig::new(cluster, "crowd");
    rig.configure_four_slots();
    let (kubelet, _agent) = (StandIn::start(cluster, &rig.worker), rig.launch().spawn());
    kubelet.set_pace(Pace::Pull);
    // With the dummy drive, only the count of slots can refuse.
    let start = |port| rig.start_with(port, json!({"ssd_pcie": ["0000:00:00.0"]}));
    let line = Barrier::new(50);
    let replies: Vec<(u16, Reply)> = thread::scope(|scope| {
        let (line, start) = (&line, &start);
        let call = |port| scope.spawn(move || (line.wait(), port, start(port)));
        let callers: Vec<_> = (0..50).map(|caller| call(PORT + 2 * (caller % 10))).collect();
        let ends = callers.into_iter().map(|caller| caller.join().expect("a reply"));
        ends.map(|(_, port, reply)| (port, reply)).collect()
    });

    let started: BTreeSet<_> =
        replies.iter().map(|(port, _)| *port).filter(|port| rig.pod(*port).is_some()).collect();
    assert_eq!((started.len(), rig.pods().len()), (4, 4));
    for (port, reply) in &replies {
        if started.contains(port) {
            assert_eq!(reply.results(), rig.pod_name(*port));
        } else {
            reply.assert_failed(200, "no slot is left");
        }
    }
    assert!(rig.worker.requests().iter().all(|request| request.verb != "delete"));

    // A removed node's slot goes to the next, and the removed one does not get it back.
    let removed = *started.first().expect("a port");
    rig.kill(removed);
    start(PORT + 40).results();
    start(removed).assert_failed(200, "no slot is left");
    assert_eq!(rig.pods().len(), 4);
}

pub fn repeats_join_a_start_and_a_kill_calls_it_off(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "repeats");
    kubelet.set_pace(Pace::Boot);
    let cordon = |is_on: bool| -> Value {
        cluster.admin.patch(&rig.worker.path(), json!({"spec": {"unschedulable": is_on}}))
    };
    let await_waits = |count| {
        eventually("the start waits", || {
            agent.process.log().matches("uncordoned").count() == count
        });
    };
    let other = json!({"spdk_image": "localhost/ultra:next"});

    cordon(true);
    thread::scope(|scope| {
        scope.spawn(|| rig.start_with(PORT, json!({})).assert_failed(200, "a kill called"));
        await_waits(1);
        rig.kill(PORT);
    });
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| rig.start(PORT));
        }
        await_waits(2);
        rig.start_with(PORT, other.clone()).assert_failed(200, "differs in spdk_image");
        assert!(!rig.is_up(PORT) && rig.pods().is_empty());
        cordon(false);
    });

    let first = rig.uid(PORT);
    agent.await_state("starting");
    rig.start(PORT);
    assert_eq!(rig.uid(PORT), first, "it is still coming up");
    rig.start_with(PORT, other.clone()).results();
    let second = rig.uid(PORT);
    assert_ne!(second, first);

    kubelet.set_pace(Pace::Run);
    wait_for("SPDK answers", || rig.rpc(PORT).send(&crate::rig::version()).ok());
    rig.start_with(PORT, other).results();
    assert_ne!(rig.uid(PORT), second, "once SPDK has answered, a start is a restart");
}

pub fn a_start_and_a_drive_operation_exclude_each_other(cluster: &Cluster) {
    let (rig, _kubelet, agent) = Rig::running(cluster, "exclusion");
    rig.host.nvme(&drive(PORT), "nvme0", "S0").namespace("nvme0n1", 1 << 30);
    let bind = |port| rig.snode.post("bind_device_to_nvme", json!({"device_pci": drive(port)}));
    let await_log = |text: &str| eventually(text, || agent.process.log().contains(text));
    // Until its first list of pods, the agent refuses every drive operation.
    assert!(!rig.is_up(PORT));

    let folder = rig.host.path(format!("/sys/bus/pci/devices/{}", drive(PORT)));
    let folder = folder.canonicalize().expect("the drive's folder");
    thread::scope(|scope| {
        // The operation lasts for as long as we have the drive's lock.
        let lock = File::open(&folder).expect("open the drive's folder");
        lock.lock().expect("lock the drive");
        scope.spawn(|| bind(PORT).results());
        eventually("the operation is under way", || {
            let open =
                fs::read_dir(format!("/proc/{}/fd", agent.process.pid())).expect("its files");
            open.flatten().any(|file| file.path().read_link().is_ok_and(|it| it == folder))
        });
        scope.spawn(|| rig.start(PORT));
        await_log("waits for an operation on a drive");
        assert!(rig.pods().is_empty());
    });

    cluster.admin.patch(&rig.worker.path(), json!({"spec": {"unschedulable": true}}));
    thread::scope(|scope| {
        scope.spawn(|| rig.start_with(PORT + 2, json!({})).assert_failed(200, "a kill called"));
        await_log("uncordoned");
        bind(PORT + 2).assert_failed(500, "the instance on port 4424 has it");
        rig.kill(PORT + 2);
    });
}
