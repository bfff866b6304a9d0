//! StorageClasses, and what the cluster learns of a host's stacks.

use serde_json::json;
use spdk_agent_tests::cluster::{Cluster, poll};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::{agent_binary, run};

use crate::reports::assert_findings;
use crate::rig::{CLONE, SOURCE};

const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

pub fn the_api_server_accepts_the_class_and_the_doctor_judges_it(cluster: &Cluster) {
    let print = |flags: &[&str]| {
        let mut command = cluster.sandbox.command(agent_binary());
        run(command.args(["vdo", "storage-class", "--cluster-id", SOURCE]).args(flags))
    };
    let odd_pool = "no: #1\n- x";
    cluster.apply(&print(&["--pool", odd_pool, "--compression", "--dhchap-pool", CLONE]).success());
    let class = cluster.admin.get(&format!("{CLASSES}/simplyblock-vdo")).unwrap();
    let parameters = json!({
        "cluster_id": SOURCE,
        "pool_name": odd_pool,
        "csi.storage.k8s.io/fstype": "xfs",
        "client_compression": "true",
        "client_deduplication": "false",
        "dhchap_node_selector": format!("storage.simplyblock.io/storage-pool.{CLONE}"),
    });
    assert_eq!(
        (&class["parameters"], &class["provisioner"]),
        (&parameters, &json!("csi.simplyblock.io"))
    );
    assert!(
        class["volumeBindingMode"] == "WaitForFirstConsumer"
            && class["allowedTopologies"].is_null()
    );
    for bad in ["--name=a b", "--dhchap-node-selector=a=b", "--dhchap-pool=gold"] {
        let refusal = print(&["--pool=p", bad]);
        assert!(refusal.code == Some(2) && refusal.stderr.contains(bad.split('=').next().unwrap()));
    }

    let parameters = json!({"dhchap_node_label": "simplyblock.io/pool.a.b.c"});
    let ungated = json!({"metadata": {"name": "ungated"}, "provisioner": "csi.simplyblock.io", "parameters": parameters});
    cluster.admin.create(CLASSES, ungated);
    for (name, class, size) in [
        ("small", "simplyblock-vdo", "4Gi"),
        ("fits", "simplyblock-vdo", "5G"),
        ("plain", "ungated", "1Gi"),
    ] {
        let resources = json!({"requests": {"storage": size}});
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": resources});
        let claims = "/api/v1/namespaces/default/persistentvolumeclaims";
        cluster.admin.create(claims, json!({"metadata": {"name": name}, "spec": spec}));
    }
    let worker = cluster.worker("consumer");
    let doctor = || {
        let mut doctor = cluster.sandbox.command(agent_binary());
        doctor.current_dir(&worker.folder).env("KUBECONFIG", &worker.kubeconfig);
        doctor.args([
            "doctor",
            "--node-name=consumer",
            "--host-root=host",
            "--state-dir=state",
            "--run-dir=run",
        ]);
        doctor
    };
    let ungated = ("warning", "StorageClass ungated keeps volumes from no node");
    let small = ("failure", "floor of 5 GiB can never be mounted (1): default/small");
    assert_findings(&mut doctor(), &[ungated, ("failure", "no Node can run"), small]);
    let labels = json!({"storage.simplyblock.io/vdo-capable": "true"});
    cluster.admin.patch(&worker.path(), json!({"metadata": {"labels": labels}}));
    assert_findings(&mut doctor(), &[ungated, ("ok", "a Node can run"), small]);
}

pub fn the_storage_agent_counts_the_stacks(cluster: &Cluster) {
    let worker = cluster.worker("counted");
    let host = FakeHost::new(worker.folder.join("host"));
    let [lost, _healthy] = [0, 1].map(|number| host.vdo_stack(number));
    let _agent = worker.launch().flag("--probe-interval", "100ms").spawn();
    let await_orphans = |count: u32| {
        poll("the counts show", || {
            let shown = cluster.admin.get(&worker.storage_agent_path())?["status"]["agent"].take();
            (shown["vdoStacks"] == 2 && shown["orphanedVdoStacks"] == count).then_some(())
        });
    };
    await_orphans(0);
    lost.lose_its_device();
    await_orphans(1);
}
