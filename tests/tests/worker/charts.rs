//! The same worker under the charts: simplyblock's older ones, and then ours.

use serde_json::json;
use spdk_agent_tests::cluster::{NAMESPACE, PROXY_SERVICE, paths};
use spdk_agent_tests::image::{REPOSITORY, TAG};

use crate::instance;
use crate::network::{GATEWAY, NODE_ADDRESS};
use crate::node_api::{bind, slot};
use crate::pods::STORAGE_NODE;
use crate::worker::{NODE, Worker, fixture, patiently, wait_for};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/chart");
const CONTROLLER: &str = "app.kubernetes.io/component=controller";
const PROBE_SECONDS: u32 = 120;

pub fn an_older_chart_of_simplyblock_gets_ready(worker: &mut Worker) {
    remove(worker, "operator.yaml");
    worker.apply("older-chart.yaml");
    worker.await_ready(STORAGE_NODE, "");
    assert_eq!(slot()["max_lvol"], 20);
}

pub fn our_own_chart_claims_drives_and_runs_its_controller(worker: &mut Worker) {
    remove(worker, "older-chart.yaml");
    let values = json!({
        "image": {"repository": REPOSITORY, "tag": TAG, "pullPolicy": "Never"},
        "storageNodes": {"io.simplyblock.storagenodeset": "*"},
        "nodeApi": {"allowedNetworks": [GATEWAY]},
        "drives": {"all": "nvme", "maxLvol": 30},
        "spdkPods": {"pullPolicy": "Never"},
        "controller": {"enabled": true, "replicas": 1},
    });
    worker.cluster.sandbox.write("values.json", values.to_string());
    // No pod may start before its probe has been changed.
    worker.kubectl(&["taint", "node", NODE, "held:NoSchedule"]).success();
    let install = ["install", "trial", CHART, "--values=values.json", "--namespace", NAMESPACE];
    patiently(worker.cluster.command("helm").args(install)).success();
    be_patient(worker, "daemonset/spdk-agent");
    be_patient(worker, "deployment/spdk-agent-controller");
    wait_for("only the patient controller is left", || {
        let pods = worker.pods(CONTROLLER);
        let probes = pods.iter().map(|it| &it["spec"]["containers"][0]["livenessProbe"]);
        probes.map(|it| &it["periodSeconds"]).eq([&json!(PROBE_SECONDS)]).then_some(())
    });
    worker.kubectl(&["taint", "node", NODE, "held-"]).success();

    worker.await_ready("app.kubernetes.io/component=agent", "");
    assert_eq!(slot()["max_lvol"], 30);
    bind("spdk", &worker.drives.written).assert_failed(500, "open for writing");
    instance::add(worker);
    worker.cluster.await_addresses(NODE, PROXY_SERVICE, &[&NODE_ADDRESS.to_string()]);

    let controller = worker.await_ready(CONTROLLER, "");
    wait_for("the controller leads", || {
        let leases = worker.cluster.admin.list(paths::LEASES);
        let mut holders = leases.iter().filter_map(|it| it["spec"]["holderIdentity"].as_str());
        holders.any(|holder| holder.starts_with(&controller)).then_some(())
    });
}

/// A probe that runs a program takes the guest seconds, and could be late on a busy machine.
fn be_patient(worker: &Worker, workload: &str) {
    let patch = ["periodSeconds", "timeoutSeconds"].map(|field| {
        let path = format!("/spec/template/spec/containers/0/livenessProbe/{field}");
        json!({"op": "replace", "path": path, "value": PROBE_SECONDS})
    });
    worker
        .kubectl(&["patch", workload, "--type=json", "--patch", &json!(patch).to_string()])
        .success();
}

/// The next chart plans other CPUs, which a slot that has an owner would not take.
fn remove(worker: &Worker, name: &str) {
    let pod = worker.pod_name(STORAGE_NODE);
    worker.kubectl(&["exec", &pod, "--", "spdk-agent", "slots", "release", "0"]).success();
    worker.kubectl(&["delete", "--filename", fixture(name).to_str().unwrap()]).success();
    worker.await_none(STORAGE_NODE);
}
