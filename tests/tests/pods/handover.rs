//! The ports of managed instances, while agents take over from each other.

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::eventually;

use crate::rig::{PORT, Rig};

pub fn an_agent_that_resumes_serves_what_its_successor_left(cluster: &Cluster) {
    let (rig, _kubelet, old) = Rig::running(cluster, "resumes");
    let [kept, restarted, killed, added] = [0, 2, 4, 6].map(|offset| PORT + offset);
    let start = |port| {
        rig.start(port);
        rig.await_stored(port, "has_answered", true);
    };
    [kept, restarted, killed].into_iter().for_each(start);

    let new = old.succeeded_by(rig.launch());
    rig.assert_answers(kept);
    for port in [restarted, killed] {
        rig.kill(port);
        assert!(!rig.rpc(port).is_open(), "the old agent's copy keeps {port} open");
    }
    [restarted, added].into_iter().for_each(start);

    drop(new);
    rig.assert_answers(kept);
    for port in [restarted, added] {
        eventually("the old agent opens a port that it never had", || rig.rpc(port).is_open());
        rig.assert_answers(port);
    }
    assert!(!rig.rpc(killed).is_open());
    rig.kill(kept);
    assert!(!rig.rpc(kept).is_open());
}
