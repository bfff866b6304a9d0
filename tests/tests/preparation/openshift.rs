//! OpenShift's machine pools.

use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, poll};
use spdk_agent_tests::{Agent, eventually};

use crate::kubelet::MARKER;
use crate::machine::{CONFIG, OLD_CONFIG};
use crate::operator::{
    KUBELET_CONFIGS, MACHINE_CONFIGS, PLAIN, POOLS, await_object, create_pool, listing, members,
    publish, reboot, render, report,
};
use crate::rig::{BRIEF_WAIT, GOES_ON, ISOLATION, Rig, TOPOLOGY};

pub const OPENSHIFT: (&str, &str) = ("OPENSHIFT_CLUSTER", "true");
pub const IN_A_POOL: &[(&str, &str)] = &[TOPOLOGY, OPENSHIFT, BRIEF_WAIT];
const ROLE: &str = "machineconfiguration.openshift.io/role";

pub fn node<'a>(cluster: &'a Cluster, name: &str) -> Rig<'a> {
    let rig = Rig::with_pages(cluster, name);
    let labels = json!({"node-role.kubernetes.io/worker": ""});
    cluster.admin.patch(&rig.worker.path(), json!({"metadata": {"labels": labels}}));
    report(&rig, "Done", ("worker", PLAIN), false);
    rig
}

pub fn pool_of(rig: &Rig) -> String {
    format!("storage-{}", rig.cluster_id)
}

/// Waits until the agent has seen this state of the cluster, and has not started SPDK on it.
#[track_caller]
fn await_waiting(rig: &Rig, agent: &Agent, lack: &str) {
    eventually(lack, || agent.process.log().contains(&format!("waiting: {lack}")));
    rig.start().assert_failed(200, GOES_ON);
    assert!(rig.pod_path().is_none());
}

pub fn a_start_waits_for_the_reboot_into_the_pool(cluster: &Cluster) {
    let rig = node(cluster, "joining");
    let (pool, id) = (&*pool_of(&rig), &rig.cluster_id);
    rig.assert_doctor(IN_A_POOL, "warning", "there is no MachineConfigPool");
    let agent = rig.launch(IN_A_POOL).env("OPENSHIFT_MCP", "infra").spawn();
    rig.start().assert_failed(200, GOES_ON);

    let label = json!({"custom-kubelet": format!("storage-cpumanager-{id}")});
    let roles = json!([{"key": ROLE, "operator": "In", "values": ["worker", "infra", pool]}]);
    let made = await_object(cluster, POOLS, pool);
    let spec = json!({
        "machineConfigSelector": {"matchExpressions": roles},
        "nodeSelector": listing(&["joining"]), "maxUnavailable": 8,
    });
    assert_eq!((&made["metadata"]["labels"], &made["spec"]), (&label, &spec));
    let made = await_object(cluster, MACHINE_CONFIGS, &format!("storage-mc-{id}"));
    assert_eq!(made["metadata"]["labels"], json!({ROLE: pool}));
    assert_eq!(made["spec"], json!({"config": {"ignition": {"version": "3.2.0"}}}));
    let made = await_object(cluster, KUBELET_CONFIGS, &format!("storage-kubelet-{id}"));
    let settings = json!({
        "cpuManagerPolicy": "static", "cpuManagerReconcilePeriod": "5s",
        "topologyManagerPolicy": "single-numa-node", "reservedSystemCPUs": "0,1",
    });
    let selector = json!({"matchLabels": label});
    assert_eq!(
        made["spec"],
        json!({"machineConfigPoolSelector": selector, "kubeletConfig": settings})
    );

    // At first the pool is rendered without its kubelet config, and so is like `worker`.
    publish(cluster, pool, PLAIN, &["00-worker".into()]);
    rig.assert_doctor(IN_A_POOL, "warning", "has not rolled the config");
    let hash = &*render(cluster, pool);
    await_waiting(&rig, &agent, "the Node has");
    report(&rig, "Working", ("worker", PLAIN), true);
    await_waiting(&rig, &agent, "OpenShift updates the Node");
    rig.assert_doctor(IN_A_POOL, "warning", "a reboot is pending");

    // The reboot takes the agent with it.
    drop(agent);
    assert_eq!((rig.machine().starts, &*rig.text(CONFIG)), (0, OLD_CONFIG));
    reboot(&rig);
    let agent = rig.launch(IN_A_POOL).spawn();
    rig.start().assert_failed(200, GOES_ON);
    report(&rig, "Done", (pool, hash), true);
    eventually("it waits on", || agent.process.log().contains("the Node is still cordoned"));
    assert!(!rig.has_state(MARKER));
    report(&rig, "Done", (pool, hash), false);
    eventually("the wait ends by itself", || rig.has_state(MARKER));
    rig.keep_starting().results();
    rig.assert_doctor(IN_A_POOL, "ok", pool);
    let other_cpus = [TOPOLOGY, OPENSHIFT, ("RESERVED_SYSTEM_CPUS", "0-2")];
    rig.assert_doctor(&other_cpus, "warning", "lacks `reservedSystemCPUs");
    rig.host.write(CONFIG, OLD_CONFIG);
    rig.assert_doctor(IN_A_POOL, "warning", "though the Node is Done in the machine pool");
}

pub fn the_parallel_add_limit_counts_at_creation(cluster: &Cluster) {
    let rig = node(cluster, "limit");
    let _agent = rig.launch(IN_A_POOL).env("MAX_PARALLEL_NODE_ADDS", "3").spawn();
    create_pool(cluster, "storage-limit0", listing(&["limit-10", "no-limit"]));
    // Each start is for another cluster, and so calls the wait before it off.
    for (id, given, limit) in [
        ("limit1", json!(5), 5),
        ("limit2", Value::Null, 3),
        ("limit3", json!(0), 3),
        ("limit0", json!(5), 1),
    ] {
        let pool = format!("storage-{id}");
        let object = poll("the Node is in the pool", || {
            let start = json!({"cluster_id": id, "mcp_max_unavailable": given});
            rig.start_with(start).assert_failed(200, GOES_ON);
            let object = cluster.admin.get(&format!("{POOLS}/{pool}"));
            object.filter(|_| members(cluster, &pool).contains(&"limit".into()))
        });
        assert_eq!(object["spec"]["maxUnavailable"], limit, "{id}");
    }
    assert_eq!(members(cluster, "storage-limit0"), ["limit", "limit-10", "no-limit"]);
}

pub fn the_last_node_to_leave_a_pool_retires_it(cluster: &Cluster) {
    let rig = node(cluster, "moving.example.com");
    let labels = json!({"kubernetes.io/hostname": "moving"});
    cluster.admin.patch(&rig.worker.path(), json!({"metadata": {"labels": labels}}));
    create_pool(cluster, "storage-former", listing(&["moving"]));
    let _agent = rig.launch(IN_A_POOL).spawn();
    rig.start().assert_failed(200, GOES_ON);
    // The two pools render alike, so there is no reboot.
    let hash = render(cluster, &pool_of(&rig));
    report(&rig, "Done", ("storage-former", &hash), false);
    rig.keep_starting().results();
    assert_eq!(members(cluster, &pool_of(&rig)), ["moving"]);
    assert_eq!(members(cluster, "storage-former"), ["retired-empty-storage-pool"]);

    let pool = await_object(cluster, POOLS, &pool_of(&rig));
    rig.drop_pod();
    rig.start().results();
    assert_eq!(await_object(cluster, POOLS, &pool_of(&rig)), pool);
}

pub fn eight_workers_join_at_once(cluster: &Cluster) {
    let names = ["10", "11", "100", "1", "2", "20", "21", "3"].map(|it| format!("worker-{it}"));
    let mut rigs = names.each_ref().map(|name| node(cluster, name));
    rigs.iter_mut().for_each(|rig| rig.cluster_id = "shared".into());
    let staying = ["worker-12", "worker-30"];
    let former = Vec::from_iter(names.iter().map(String::as_str).chain(staying));
    create_pool(cluster, "storage-former", listing(&former));
    let agents = rigs.each_ref().map(|rig| rig.launch(IN_A_POOL).spawn());
    let barrier = Barrier::new(rigs.len());
    thread::scope(|scope| {
        for rig in &rigs {
            scope.spawn(|| {
                barrier.wait();
                rig.start().assert_failed(200, GOES_ON);
            });
        }
    });
    poll("all have moved", || (members(cluster, "storage-former") == staying).then_some(()));
    let mut all = names.clone();
    all.sort();
    assert_eq!(members(cluster, "storage-shared"), all);
    let hash = render(cluster, "storage-shared");
    for (rig, agent) in rigs.iter().zip(&agents) {
        report(rig, "Done", ("storage-shared", &hash), false);
        // An entry that was lost, and put back later, could have cost a reboot.
        for pool in ["storage-shared", "storage-former"] {
            let wrote = format!("wrote MachineConfigPool {pool}");
            eventually("it has logged its write", || agent.process.log().contains(&wrote));
            assert_eq!(agent.process.log().matches(&wrote).count(), 1, "{pool}");
        }
    }
    rigs.iter().for_each(|rig| drop(rig.keep_starting().results()));
}

pub fn the_wait_outlasts_an_outage_and_a_lost_entry(cluster: &Cluster) {
    let rig = node(cluster, "steadfast");
    let (pool, agent) = (&*pool_of(&rig), rig.launch(IN_A_POOL).spawn());
    rig.start().assert_failed(200, GOES_ON);
    await_waiting(&rig, &agent, "OpenShift has not rolled");
    cluster.stop_api_server();
    eventually("it notices", || agent.process.log().contains("waiting: no answer from the API"));
    cluster.start_api_server();

    // simplyblock's own node API writes the list as it had read it.
    let stale = json!({"spec": {"nodeSelector": listing(&["other"])}});
    cluster.admin.patch(&format!("{POOLS}/{pool}"), stale);
    poll("it is back", || (members(cluster, pool) == ["other", "steadfast"]).then_some(()));
    reboot(&rig);
    report(&rig, "Done", (pool, &render(cluster, pool)), false);
    eventually("the wait ends by itself", || rig.has_state(MARKER));
}

/// It takes the right from all, so it comes last.
pub fn a_missing_right_is_named(cluster: &Cluster) {
    let rig = node(cluster, "powerless");
    cluster.admin.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/machine-pools");
    let own = cluster.admin.with_token(&rig.worker.token);
    poll("it is gone", || (own.send("GET", POOLS, &Value::Null).status == 403).then_some(()));
    rig.configure(&[2, 3]);
    let isolating = rig.launch(&[ISOLATION, OPENSHIFT]).spawn();
    rig.assert_starts();
    drop(isolating);

    let _agent = rig.launch(IN_A_POOL).spawn();
    rig.start().assert_failed(200, "let the agent get, list, create and patch machineconfigpools");
    rig.assert_doctor(IN_A_POOL, "unknown", "forbidden");
    reboot(&rig);
    rig.start().results();
}

pub fn isolation_alone_has_a_pool_for_the_host(cluster: &Cluster) {
    let (rig, pool) = (node(cluster, "isolated"), "worker-isolated-isolated");
    rig.configure(&[2, 3]);
    let agent = rig.launch(&[ISOLATION, OPENSHIFT, BRIEF_WAIT]).spawn();
    rig.start().assert_failed(200, GOES_ON);
    let selector = await_object(cluster, POOLS, pool)["spec"]["nodeSelector"].take();
    assert_eq!(selector, json!({"matchLabels": {"kubernetes.io/hostname": "isolated"}}));
    let arguments =
        || await_object(cluster, MACHINE_CONFIGS, pool)["spec"]["kernelArguments"].take();
    let iommu = ["intel_iommu=on", "iommu=pt"];
    assert_eq!(
        arguments(),
        json!(["nohz_full=2-3", "rcu_nocbs=2-3", "isolcpus=2-3", iommu[0], iommu[1]])
    );
    rig.host.write("/proc/cmdline", "nohz_full=2-3 rcu_nocbs=2-3 isolcpus=2-3");
    report(&rig, "Done", (pool, &render(cluster, pool)), false);
    rig.keep_starting().results();
    assert!(rig.has_state(".cpu_isolation_applied") && rig.machine().ran.is_empty());

    rig.configure(&[4]);
    rig.drop_pod();
    // The reboot would end another slot's SPDK.
    let (neighbour, before) = (rig.add_neighbour(), arguments());
    rig.assert_starts();
    assert_eq!(arguments(), before);
    cluster.admin.delete(&neighbour);
    rig.start().assert_failed(200, GOES_ON);
    await_waiting(&rig, &agent, "OpenShift has not rendered the new kernel arguments");
    assert_eq!(
        arguments(),
        json!([iommu[0], iommu[1], "nohz_full=4", "rcu_nocbs=4", "isolcpus=4"])
    );
    let hash = render(cluster, pool);
    report(&rig, "Degraded", (pool, &hash), true);
    rig.keep_starting().assert_failed(200, "Degraded: failed to drain");
    report(&rig, "Done", (pool, &hash), false);
    rig.keep_starting().results();
}

pub fn what_cannot_work_changes_nothing(cluster: &Cluster) {
    let rig = node(cluster, "taken");
    let agent = rig.launch(&[TOPOLOGY, OPENSHIFT]).spawn();
    create_pool(cluster, "realtime", listing(&["taken"]));
    rig.start().assert_failed(200, "the Node is in the machine pool realtime");
    cluster.admin.delete(&format!("{POOLS}/realtime"));
    let neighbour = rig.add_neighbour();
    rig.start().assert_failed(200, "could end the SPDK on port 9000");
    cluster.admin.delete(&neighbour);
    drop(agent);

    let id = &rig.cluster_id;
    let rule = json!({
        "apiGroups": ["machineconfiguration.openshift.io"], "apiVersions": ["v1"],
        "resources": ["machineconfigpools"], "operations": ["CREATE"], "resourceNames": [pool_of(&rig)],
    });
    let policy = |kind: &str, spec: Value| {
        let version = "admissionregistration.k8s.io/v1";
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": id}, "spec": spec});
        cluster.apply(&object.to_string());
    };
    let validations = json!([{"expression": "false", "message": "no more pools"}]);
    let constraints = json!({"resourceRules": [rule]});
    policy(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": constraints, "validations": validations}),
    );
    policy(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": id, "validationActions": ["Deny"]}),
    );
    let trial = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfigPool",
        "metadata": {"name": pool_of(&rig)},
    });
    poll("the policy is enforced", || {
        (cluster.admin.send("POST", &format!("{POOLS}?dryRun=All"), &trial).status == 422)
            .then_some(())
    });
    let _agent = rig.launch(&[TOPOLOGY, OPENSHIFT]).spawn();
    rig.start().assert_failed(200, "no more pools");
    assert!(cluster.admin.get(&format!("{MACHINE_CONFIGS}/storage-mc-{id}")).is_none());
    assert!(cluster.admin.get(&format!("{KUBELET_CONFIGS}/storage-kubelet-{id}")).is_none());
}
