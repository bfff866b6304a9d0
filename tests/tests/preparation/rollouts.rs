//! On OpenShift, a storage node that has run can restart.

use serde_json::json;
use spdk_agent_tests::cluster::Cluster;

use crate::layouts::RIGHT;
use crate::machine::CONFIG;
use crate::openshift::{IN_A_POOL, OPENSHIFT, node, pool_of};
use crate::operator::{POOLS, create_pool, finish_rollout, publish, reboot, render, report};
use crate::rig::{GOES_ON, TOPOLOGY};

pub fn a_restart_does_not_wait_for_the_pools_other_nodes(cluster: &Cluster) {
    let rig = node(cluster, "upgraded");
    let (pool, _agent) = (&*pool_of(&rig), rig.launch(IN_A_POOL).spawn());
    rig.start().assert_failed(200, GOES_ON);
    let first = &*render(cluster, pool);
    report(&rig, "Done", (pool, first), false);
    rig.keep_starting().results();
    rig.drop_pod();
    finish_rollout(cluster, pool);
    reboot(&rig);

    // An upgrade: before this node's turn, after it, and once the next has begun.
    let sources = [format!("99-{pool}-generated-kubelet")];
    for (aim, current) in [("b", first), ("b", "b"), ("c", "b")] {
        publish(cluster, pool, aim, &sources);
        report(&rig, "Done", (pool, current), false);
        rig.assert_starts();
    }
    report(&rig, "Degraded", (pool, "b"), false);
    rig.assert_starts();

    // Where the host cannot be seen, a paused pool is not waited for either.
    rig.host.remove(CONFIG);
    cluster.admin.patch(&format!("{POOLS}/{pool}"), json!({"spec": {"paused": true}}));
    report(&rig, "Done", (pool, first), false);
    rig.assert_starts();
}

pub fn a_host_that_works_stays_in_its_own_pool(cluster: &Cluster) {
    let (rig, variables) = (node(cluster, "older-7"), [TOPOLOGY, OPENSHIFT]);
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": "older-7"}});
    create_pool(cluster, "storage-7", selector);
    report(&rig, "Done", ("storage-7", "a"), false);
    reboot(&rig);
    let _agent = rig.launch(&variables).spawn();
    rig.assert_starts();
    rig.assert_doctor(&variables, "ok", "right without a pool");

    rig.host.write(CONFIG, RIGHT.replace("0-1", "0-3"));
    rig.assert_starts();
    rig.assert_doctor(&variables, "warning", "is in the machine pool storage-7");
    assert!(cluster.admin.get(&format!("{POOLS}/{}", pool_of(&rig))).is_none());
}
