//! The agent's part of its StorageAgent.

use serde_json::json;
use spdk_agent_tests::cluster::{AGENT_ACCOUNT, Cluster, Worker};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::{agent_binary, eventually, run};

use crate::fixtures::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const NQN: &str = "nqn.2014-08.org.example:shown";

pub fn the_table_shows_the_worker_and_a_lasting_crash_costs_no_write(cluster: &Cluster) {
    let worker = cluster.worker("shown");
    let host = FakeHost::new(worker.folder.join("host"));
    host.cpus(1, 8, 1).memory(64 << 30).hugepages(0, 0, 0).write("/etc/nvme/hostnqn", NQN);
    let drives = [0, 1].map(|number| {
        let name = format!("nvme{number}");
        let drive = host.nvme(&format!("0000:0{}:00.0", number + 1), &name, &format!("S{number}"));
        drive.namespace(&format!("{name}n1"), 1 << 40).content(0, &[0]);
        drive
    });
    set_kernel(&worker, &["dm_vdo"]);
    let mut configure = cluster.sandbox.command(agent_binary());
    configure.current_dir(&worker.folder).args(["configure", "--max-lvol=10"]);
    run(configure.args(["--host-root=host", "--state-dir=state", "--run-dir=run"])).success();
    let mut spdk = spdk_of(cluster, &worker).started();
    let launch = worker.launch().instance(spdk.socket()).flag("--probe-interval", "100ms");
    let agent = launch.clone().start();

    let object = await_report(cluster, &worker, |it| {
        it["instancesUp"] == "1/1" && it["slots"] == 1 && it["hostNqn"] == NQN
    });
    let ops_address = format!("{}:9422", worker.listen);
    assert_eq!(object["spec"], json!({"nodeName": "shown", "opsAddress": ops_address}));
    let report = &object["status"]["agent"];
    let vdo = report["capabilities"].as_array().unwrap().iter().find(|it| it["name"] == "vdo");
    assert!(vdo.unwrap()["evidence"].as_str().unwrap().contains("vdo"), "{report}");
    assert!(report["configOwner"].is_string(), "{report}");
    let table = run(cluster.kubectl().args(["get", "storageagents", "shown"])).success();
    let words = Vec::from_iter(table.split_whitespace()).join(" ");
    let head = "NAME VERSION REACHABLE SLOTS INSTANCES UP DRIVES CAPABILITIES AGE";
    assert!(words.starts_with(&format!("{head} shown {VERSION} 1 1/1 2/2 iommu,vdo ")), "{table}");

    drives[1].unplug();
    host.remove("/etc/nvme/hostnqn");
    spdk.kill();
    let crashed = json!([{"port": 4422, "state": "crashed", "link": "failed", "attempts": 4}]);
    await_report(cluster, &worker, |it| {
        (it["instances"] == crashed && it["instancesUp"] == "0/1")
            && (it["drivesPresent"] == "1/2" && it["hostNqn"].is_null())
    });
    await_renewal(cluster, &worker);
    let before = writes(&worker, "storageagents");
    drop(agent);
    let _agent = launch.spawn();
    for _ in 0..2 {
        await_renewal(cluster, &worker);
    }
    assert_eq!(writes(&worker, "storageagents"), before);
}

pub fn a_deleted_or_edited_one_is_put_back(cluster: &Cluster) {
    let worker = cluster.worker("put-back");
    set_kernel(&worker, &["dm_vdo"]);
    let _agent = worker.launch().spawn();
    await_settled(cluster, &worker);
    let path = worker.storage_agent_path();
    let first = cluster.admin.get(&path).unwrap();
    let await_whole = || {
        let node = worker.node()["metadata"]["uid"].take();
        await_object(cluster, &path, |it| {
            (&it["spec"], &it["status"]) == (&first["spec"], &first["status"])
                && it["metadata"]["ownerReferences"][0]["uid"] == node
                && it["metadata"]["deletionTimestamp"].is_null()
        })
    };

    let edit = json!({"metadata": {"ownerReferences": null}, "spec": {"opsAddress": "other"}});
    cluster.admin.patch(&path, edit);
    let edit = json!({"status": {"agent": {"version": "0", "configOwner": "other"}}});
    cluster.admin.patch(&format!("{path}/status"), edit);
    assert_eq!(await_whole()["metadata"]["uid"], first["metadata"]["uid"]);
    let renamed = cluster.admin.send("PATCH", &path, &json!({"spec": {"nodeName": "other"}}));
    assert!(renamed.message().contains("cannot be changed"), "{renamed:?}");

    cluster.admin.delete(&path);
    await_whole();

    cluster.admin.patch(&path, json!({"metadata": {"finalizers": ["example.com/stay"]}}));
    cluster.admin.delete(&path);
    let before = writes(&worker, "storageagents");
    cluster.admin.patch(&path, json!({"spec": {"opsAddress": "terminating"}}));
    await_renewal(cluster, &worker);
    assert_eq!(writes(&worker, "storageagents"), before);
    cluster.admin.patch(&path, json!({"metadata": {"finalizers": null}}));
    await_whole();

    cluster.admin.delete(&worker.path());
    cluster.create_node(&worker.name, &worker.address);
    await_whole();
}

/// Runs an agent that cannot have a StorageAgent, and then `cleanup`.
fn assert_works_without(cluster: &Cluster, worker: &Worker) {
    let agent = worker.launch().spawn();
    eventually("it says so", || agent.process.log().contains("working without storageagents"));
    await_record(cluster, worker);
    await_object(cluster, &worker.lease_path(), |_| true);
    await_renewal(cluster, worker);
    let log = agent.process.log();
    let warnings = log.lines().filter(|it| it.contains("WARN") && it.contains("storageagent"));
    assert!(warnings.count() <= 1, "{log}");
    let requests = worker.requests();
    assert!(requests.iter().filter(|it| it.resource == "storageagents").count() <= 4);
    let watches = agent.metrics().values("spdk_agent_kubernetes_watch_up", &[]);
    assert_eq!(watches, [1.0; 6]);
    drop(agent);
    assert!(!clean_up(cluster, worker).contains("stays until"));
}

/// It must succeed and remove the Lease. Returns its warnings.
fn clean_up(cluster: &Cluster, worker: &Worker) -> String {
    let mut command = cluster.sandbox.command(agent_binary());
    command.args(["cleanup", "--node-name", &worker.name, "--kubeconfig"]).arg(&worker.kubeconfig);
    let finished = run(&mut command);
    assert_eq!((finished.code, cluster.admin.get(&worker.lease_path())), (Some(0), None));
    finished.stderr
}

pub fn a_missing_crd_or_right_is_no_error(cluster: &Cluster) {
    let [no_crd, neither, late] = ["no-crd", "neither", "late-crd"].map(|it| cluster.worker(it));
    let apply = |name: &str| {
        let file = format!("{}/../manifests/{name}", env!("CARGO_MANIFEST_DIR"));
        let flags = ["apply", "--server-side", "--force-conflicts", "--filename", &file];
        run(cluster.kubectl().args(flags)).success();
    };
    cluster.remove_storage_agent_crd();
    assert_works_without(cluster, &no_crd);
    cluster.withhold_storage_agents(AGENT_ACCOUNT);
    assert_works_without(cluster, &neither);

    let agent = late.launch().spawn();
    eventually("it says so", || agent.process.log().contains("working without storageagents"));
    apply("crds.yaml");
    // There may be one now, and it cannot be seen. An earlier release's rights must still do.
    let warning = "any StorageAgent neither stays until its Node is deleted";
    eventually("cleanup warns", || clean_up(cluster, &neither).contains(warning));
    apply("rbac.yaml");
    await_report(cluster, &late, |it| it["version"] == VERSION);
}
