//! The present release and this build take turns on one worker.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::{Agent, agent_binary, release_binary, run, under_load};

use crate::rig::{PORT, Rig, drive};

pub fn the_release_hands_over_to_this_build_and_back_without_a_lost_call(cluster: &Cluster) {
    let rig = Rig::new(cluster, "upgraded");
    let _kubelet = StandIn::start(cluster, &rig.worker);
    let release = || rig.launch().program(release_binary());
    let start = |port| {
        rig.start(port);
        rig.await_stored(port, "has_answered", true);
    };
    let retire = |mut agent: Agent| {
        agent.process.signal(Signal::SIGTERM);
        assert_eq!(agent.process.wait().code(), Some(0));
    };
    let first = release().spawn();
    start(PORT);
    let pod = rig.uid(PORT);

    let mut last = None;
    let calls = under_load(&rig.rpc(PORT), || {
        let this_build = first.succeeded_by(rig.launch());
        retire(first);
        assert!(rig.is_up(PORT));
        start(PORT + 2);
        last = Some(this_build.succeeded_by(release()));
        retire(this_build);
    });
    assert!(calls > 0);
    assert_eq!(rig.uid(PORT), pod);
    for port in [PORT, PORT + 2] {
        rig.assert_answers(port);
        rig.kill(port);
    }
}

pub fn this_build_opens_what_the_release_stored(cluster: &Cluster) {
    let rig = Rig::new(cluster, "stored");
    let _kubelet = StandIn::start(cluster, &rig.worker);
    let (release, this_build) = (release_binary(), agent_binary());
    rig.add_four_drives();
    rig.configure(&release);
    let agent = rig.launch().program(&release).spawn();
    rig.start(PORT);
    rig.await_stored(PORT, "has_answered", true);
    drop(agent);

    let config = || fs::read(rig.path("state/sn_config_file")).unwrap();
    let stored = config();
    let agent = rig.launch().start();
    assert!(rig.is_up(PORT));
    rig.assert_answers(PORT);
    assert_eq!(agent.instance()["state"], "up");
    run(&mut rig.command(&this_build, "slots")).success();
    rig.configure(&this_build);
    assert!(config() == stored, "the same request has changed the config");
}

pub fn a_node_restarts_with_a_replaced_drive_also_after_a_rollback(cluster: &Cluster) {
    let rig = Rig::new(cluster, "amended");
    let _kubelet = StandIn::start(cluster, &rig.worker);
    rig.configure_four_slots();
    let launch = || rig.launch().flag("--pod-hugepages", "0");
    let agent = launch().spawn();
    for port in [PORT, PORT + 2] {
        rig.start(port);
        rig.await_stored(port, "has_answered", true);
    }
    let neighbour = rig.uid(PORT + 2);

    let (old, new) = (drive(PORT), "0000:50:00.0");
    rig.host.remove(format!("/sys/bus/pci/devices/{old}"));
    rig.host.nvme(new, "nvme9", "S9").namespace("nvme9n1", 1 << 30);
    let said = run(&mut rig.command(&agent_binary(), "slots replace-drive S0 S9")).success();
    assert!(said.contains(&format!("RPC port {PORT}")), "{said}");
    rig.kill(PORT);
    let stranger = json!({"cluster_id": "ffffff", "rpc_port": PORT + 8, "ssd_pcie": [new]});
    rig.start_with(PORT + 8, stranger).assert_failed(200, "belongs to cluster");

    // The control plane never forgets an address.
    let restart = || rig.start_with(PORT, json!({"ssd_pcie": [old, new]})).results();
    restart();
    rig.await_stored(PORT, "has_answered", true);
    let _release = agent.succeeded_by(launch().program(release_binary()));
    drop(agent);
    rig.configure(&release_binary());
    rig.assert_answers(PORT);
    rig.kill(PORT);
    restart();
    rig.await_stored(PORT, "has_answered", true);
    rig.assert_answers(PORT + 2);
    assert_eq!(rig.uid(PORT + 2), neighbour);
}
