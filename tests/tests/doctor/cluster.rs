//! What the doctor finds in Kubernetes, with the agent's own token.

use serde_json::json;
use spdk_agent_tests::agent_binary;
use spdk_agent_tests::cluster::{Cluster, PROXY_SERVICE};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::pki::{Authority, MountedSecret};

use crate::patient::Report;

const STORAGE: &str = "/apis/storage.k8s.io/v1";

#[test]
fn records_rights_names_and_topologies() {
    let cluster = Cluster::enter();
    let worker = cluster.worker("worker-1.example.com");
    let host = FakeHost::new(worker.folder.join("host"));
    let doctor = || {
        let (run, mut doctor) =
            (worker.launch().command(), cluster.sandbox.command(agent_binary()));
        doctor.arg("doctor").args(run.get_args().skip(1));
        doctor.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
        doctor
    };
    Report::of(&mut doctor()).assert_has("dns", "failure", "no EndpointSlice");

    let _agent = worker.launch().spawn();
    cluster.await_addresses("worker-1", PROXY_SERVICE, &[&worker.address]);
    let report = Report::of(&mut doctor());
    report.assert_has("dns", "ok", "worker-1.simplyblock-spdk-proxy.simplyblock.svc.cluster.local");
    report.assert_has("permissions", "ok", "may publish");
    report.assert_has("hostname", "ok", "worker-1");

    let driver =
        json!({"name": "csi.simplyblock.io", "nodeID": "1", "topologyKeys": ["example.com/zone"]});
    cluster.admin.create(
        &format!("{STORAGE}/csinodes"),
        json!({"metadata": {"name": worker.name}, "spec": {"drivers": [driver]}}),
    );
    for (name, provisioner, key) in [
        ("zoned", "csi.simplyblock.io", "example.com/zone"),
        ("foreign", "other.example.com", "example.com/rack"),
        ("deduplicated", "csi.simplyblock.io", "storage.simplyblock.io/vdo-capable"),
    ] {
        let terms = json!([{"matchLabelExpressions": [{"key": key, "values": ["true"]}]}]);
        let class = json!({"metadata": {"name": name}, "provisioner": provisioner, "allowedTopologies": terms});
        cluster.admin.create(&format!("{STORAGE}/storageclasses"), class);
    }
    host.write("/proc/sys/kernel/hostname", "ip-10-0-0-1.internal");
    let authority = Authority::new(&cluster.sandbox, "doctor");
    let secret = MountedSecret::new(&cluster.sandbox, &authority.issue("localhost"), &authority);
    let report =
        Report::of(doctor().arg("--no-node-api").envs(secret.server_environment("disabled")));
    report.assert_has("topology", "failure", "StorageClass deduplicated");
    assert_eq!(report.0.iter().filter(|finding| finding["check"] == "topology").count(), 1);
    report.assert_has("hostname", "failure", "--hostname ip-10-0-0-1");
    report.assert_has("certificates", "failure", "not valid for worker-1.simplyblock-spdk-proxy");

    cluster.admin.delete(&format!("/api/v1/namespaces/simplyblock/services/{PROXY_SERVICE}"));
    Report::of(&mut doctor()).assert_has("dns", "failure", "there is no Service");

    let powerless = cluster.kubeconfig("probe", &cluster.token("spdk-agent-probe", None), 6443);
    Report::of(doctor().env("KUBECONFIG", powerless)).assert_has(
        "permissions",
        "failure",
        "create endpointslices",
    );

    cluster.stop_api_server();
    Report::of(&mut doctor()).assert_has("kubernetes", "failure", "no answer from the API server");
}
