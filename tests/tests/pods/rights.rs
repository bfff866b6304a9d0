//! What the agent does with simplyblock's account, and with the role that our chart adds to it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE, PROXY_SERVICE, Worker, paths, poll};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::{Sandbox, agent_binary, eventually, run};

const PARTS: [&str; 5] =
    ["DNS records", "Events", "Node conditions", "heartbeats", "StorageAgents"];

/// The level and summary of each of doctor's findings of `check`.
fn doctor(cluster: &Cluster, worker: &Worker, check: &str) -> Vec<String> {
    let mut doctor = cluster.sandbox.command(agent_binary());
    doctor.args(["doctor", "--json", "--host-root"]).arg(worker.folder.join("host"));
    doctor.args(["--state-dir=state", "--run-dir=run"]).env("KUBECONFIG", &worker.kubeconfig);
    doctor.envs([("SPDK_AGENT_HOSTED", "true"), ("HOSTNAME", &worker.name)]);
    let report: Value = run(&mut doctor).stdout.parse().unwrap();
    let findings = report["findings"].as_array().unwrap().iter().filter(|it| it["check"] == check);
    findings.map(|it| format!("{} {}", it["level"], it["summary"]).replace('"', "")).collect()
}

pub fn a_missing_right_turns_one_part_off_until_the_chart_adds_it() {
    let cluster = Cluster::bare(&Sandbox::enter());
    cluster.add_hosted_account();
    let service = json!({"metadata": {"name": PROXY_SERVICE}, "spec": {"clusterIP": "None"}});
    cluster.admin.create(paths::SERVICES, service);
    let worker = cluster.hosted_worker("rights");
    FakeHost::new(worker.folder.join("host")).hugepages(0, 0, 0);

    let agent = worker.hosted_launch().spawn();
    let mentions = |part: &str| agent.process.log().matches(&format!("{part} are off")).count();
    eventually("each part is off", || PARTS.iter().all(|part| mentions(part) > 0));
    poll("the Node has its labels", || worker.node()["metadata"]["labels"].as_object().cloned());
    let asked = BTreeSet::from_iter(worker.requests().into_iter().map(|request| request.resource));
    assert_eq!(Vec::from_iter(asked), ["nodes", "pods", "selfsubjectaccessreviews"]);
    assert!(worker.requests().iter().all(|request| !request.uri.contains("/status")));
    assert_eq!(PARTS.map(mentions), [1; 5]);
    assert!(!agent.process.log().contains("(403)"));
    assert_eq!(agent.metrics().values("spdk_agent_kubernetes_watch_up", &[]), [1.0]);
    let rights = doctor(&cluster, &worker, "permissions");
    for part in PARTS {
        assert!(
            rights.iter().any(|it| it.starts_with(&format!("warning {part} are off"))),
            "{rights:?}"
        );
    }
    assert!(doctor(&cluster, &worker, "dns").is_empty());
    assert!(doctor(&cluster, &worker, "mode")[0].starts_with("ok inside simplyblock's DaemonSet"));
    assert!(doctor(&cluster, &worker, "access")[0].starts_with("warning the node API is open"));
    drop(agent);

    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/chart");
    let install = ["install", "role", chart, "--namespace", NAMESPACE, "--set=hosted=true"];
    run(cluster.command("helm").args(install)).success();
    poll("the role is in force", || {
        let rights = doctor(&cluster, &worker, "permissions");
        rights.iter().any(|it| it.contains("has every right")).then_some(())
    });
    let agent = worker.hosted_launch().spawn();
    cluster.await_addresses(&worker.name, PROXY_SERVICE, &[&worker.address]);
    worker.await_condition("StorageAgentDnsUnpublished", "False");
    poll("there is a Lease", || cluster.admin.get(&worker.lease_path()));
    poll("there is a StorageAgent", || cluster.admin.get(&worker.storage_agent_path()));
    // The operator keeps the node API's record.
    assert_eq!(cluster.admin.list(paths::SLICES).len(), 1);
    assert!(!agent.process.log().contains("are off"));
}
