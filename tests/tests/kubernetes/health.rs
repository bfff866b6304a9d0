//! The Node's conditions, their Events, and the Lease.

use std::fs;

use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::eventually;

use crate::fixtures::*;

const HOST_NQN: &str = "storage.simplyblock.io/host-nqn";

pub fn a_crash_shows_in_the_condition_and_not_in_dns(cluster: &Cluster) {
    let worker = cluster.worker("crash");
    let mut spdk = spdk_of(cluster, &worker).started();
    let launch = worker.launch().instance(spdk.socket()).flag("--stall-timeout", "60");
    let agent = launch.clone().start();
    worker.await_condition(SPDK_UNREACHABLE, "False");
    let slice = await_record(cluster, &worker);

    spdk.kill();
    let condition = worker.await_condition(SPDK_UNREACHABLE, "True");
    assert_eq!(condition["message"], "SPDK on port 4422 is gone");
    eventually("an Event tells", || count_events(cluster, &worker, "SpdkCrashed") == 1);
    drop(agent);
    let _agent = launch.spawn();
    for _ in 0..3 {
        await_renewal(cluster, &worker);
    }
    assert_eq!(worker.condition(SPDK_UNREACHABLE), condition);
    assert_eq!(await_record(cluster, &worker), slice);

    spdk.start();
    let healed = worker.await_condition(SPDK_UNREACHABLE, "False");
    assert!(healed["lastTransitionTime"].as_str() > condition["lastTransitionTime"].as_str());
    eventually("an Event tells", || count_events(cluster, &worker, "SpdkReachable") == 1);
    assert_eq!(count_events(cluster, &worker, "SpdkCrashed"), 1);
    assert_eq!(worker.condition("Ready")["status"], "True");
}

pub fn a_slow_spdk_is_no_trouble_in_a_handover_until_it_stalls(cluster: &Cluster) {
    let worker = cluster.worker("slow");
    let spdk = spdk_of(cluster, &worker).started();
    let launch = worker.launch().instance(spdk.socket()).flag("--stall-timeout", "600");
    let first = launch.clone().start();
    let condition = worker.await_condition(SPDK_UNREACHABLE, "False");

    spdk.freeze();
    let _second = launch.clone().spawn();
    eventually("the first agent stands by", || first.process.log().contains("handed over"));
    for _ in 0..2 {
        await_renewal(cluster, &worker);
    }
    assert_eq!(worker.condition(SPDK_UNREACHABLE), condition);

    let _impatient = launch.flag("--stall-timeout", "1").spawn();
    assert_eq!(worker.await_condition(SPDK_UNREACHABLE, "True")["reason"], "SpdkStalled");
    spdk.thaw();
    worker.await_condition(SPDK_UNREACHABLE, "False");
    assert_eq!(count_events(cluster, &worker, "SpdkNotServed"), 0);
}

pub fn a_broken_configuration_shows_in_its_condition(cluster: &Cluster) {
    let worker = cluster.worker("misconfigured");
    fs::create_dir_all(worker.folder.join("state")).unwrap();
    fs::write(worker.folder.join("state/sn_config_file"), "{ cut off").unwrap();
    let _agent = worker.launch().spawn();
    let condition = worker.await_condition(CONFIG_INVALID, "True");
    assert!(condition["message"].as_str().unwrap().contains("sn_config_file"), "{condition}");
    await_record(cluster, &worker);
}

pub fn a_live_agent_undoes_being_taken_for_dead(cluster: &Cluster) {
    let worker = cluster.worker("alive");
    set_kernel(&worker, &["dm_vdo"]);
    let _agent = worker.launch().spawn();
    await_settled(cluster, &worker);

    let unknown = [SPDK_UNREACHABLE, CONFIG_INVALID, DNS_UNPUBLISHED]
        .map(|name| json!({"type": name, "status": "Unknown", "reason": "AgentUnreachable"}));
    worker.patch_status(json!({"conditions": unknown}));
    cluster.admin.delete(&worker.lease_path());
    await_settled(cluster, &worker);

    let edit = json!({"metadata": {"annotations": null}, "spec": {"holderIdentity": "other"}});
    cluster.admin.patch(&worker.lease_path(), edit);
    let lease =
        await_object(cluster, &worker.lease_path(), |it| it["spec"]["holderIdentity"] == "alive");
    let ops_address = &lease["metadata"]["annotations"]["storage.simplyblock.io/ops-address"];
    assert_eq!(*ops_address, format!("{}:9422", worker.listen));
}

pub fn leases_show_a_shared_host_nqn(cluster: &Cluster) {
    let nqn = "nqn.2014-08.org.nvmexpress:uuid:2c1f0d0e-7b0a-4c57-9d57-0a4f3f6f1b11";
    for name in ["clone-1", "clone-2"] {
        let worker = cluster.worker(name);
        write_host_file(&worker, "etc/nvme/hostnqn", nqn);
        let _agent = worker.launch().flag("--probe-interval", "100ms").spawn();
        let path = worker.lease_path();
        await_object(cluster, &path, |lease| lease["metadata"]["annotations"][HOST_NQN] == nqn);

        let file = worker.folder.join("host/etc/nvme/hostnqn");
        assert_eq!(fs::read_to_string(&file).unwrap(), nqn);
        fs::remove_file(file).unwrap();
        await_object(cluster, &path, |lease| lease["metadata"]["annotations"][HOST_NQN].is_null());
    }
}
