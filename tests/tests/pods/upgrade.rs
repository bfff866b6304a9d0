//! The present release and this build take turns on one worker.

use std::fs;

use nix::sys::signal::Signal;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::{Agent, agent_binary, release_binary, run, under_load};

use crate::rig::{PORT, Rig};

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
