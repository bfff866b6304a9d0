//! What stops remediation as a whole.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE};
use spdk_agent_tests::{agent_binary, run};

use crate::app::*;
use crate::remediator::Remediator;
use crate::rig::*;
use crate::stage::{install_health_check, install_template};

const LEADER_LEASE: &str = "spdk-agent-controller";

/// Every controller of the run reports on the one Lease, so `reason` alone may be an earlier one's.
fn await_report(cluster: &Cluster, reason: &str, text: &str) {
    let tells = |event: &Value| event["message"].as_str().is_some_and(|it| it.contains(text));
    until(&format!("{reason} tells: {text}"), || {
        events(cluster, NAMESPACE, LEADER_LEASE, reason).iter().any(tells)
    });
}

pub fn missing_prerequisites_are_named_until_they_are_installed(cluster: &Cluster) {
    // A watch of a kind that is missing comes back only after its backoff.
    let controller = Controller::acting(cluster, &["--rescan-interval=1s"]);
    controller.await_unready("no NodeHealthCheck and no SelfNodeRemediationTemplate");
    await_event(cluster, NAMESPACE, LEADER_LEASE, "PrerequisitesMissing");
    let remediator = Remediator::acting_in(cluster, "early", UNLISTED);
    for kind in ["InputReady", "Ready"] {
        let condition = remediator.await_condition(kind, "NHC/SNRNotFound");
        assert!(condition.starts_with("False: there is no NodeHealthCheck"), "{condition}");
    }

    install_health_check(cluster);
    controller.await_unready("there is no SelfNodeRemediationTemplate");
    let host = Host::new(cluster, "early");
    let claim = host.local_claim();
    host.die();
    claim.await_hold("PrerequisitesMissing");
    assert!(claim.annotations().is_null());

    install_template(cluster);
    controller.await_ready();
    claim.await_mark();
    assert!(remediator.await_condition("InputReady", "Found").starts_with("True"));
}

pub fn the_default_is_a_dry_run(cluster: &Cluster) {
    let host = Host::new(cluster, "dry");
    let (claim, fencing) = (host.local_claim(), host.die());
    let _controller = Controller::spawn(cluster, &[]);
    assert!(claim.await_event("DryRun").contains("would mark claim apps/dry as stuck on dry"));
    assert!(claim.annotations().is_null());

    // Nor does it finish what an earlier controller has begun.
    let uid = cluster.admin.get(&fencing).unwrap()["metadata"]["uid"].take();
    let outage = format!("v1/2020-01-01T00:02:00Z/{}", uid.as_str().unwrap());
    claim.annotate(json!({STUCK: "dry", OUTAGE: outage, CONSENT: "true"}));
    let tells_of_delete = |it: &Value| it["message"].as_str().unwrap().contains("would delete");
    until("it reports the delete", || claim.events("DryRun").iter().any(tells_of_delete));
    claim.assert_intact();
}

pub fn the_budget_counts_every_node_that_is_not_ready(cluster: &Cluster) {
    let (host, other) = (Host::new(cluster, "budget"), Host::new(cluster, "unremediated"));
    let (claim, controller) = (host.local_claim(), Controller::acting(cluster, &[]));
    host.die();
    claim.await_mark();
    other.set_ready("False");
    claim.consent();
    claim.await_hold("TooManyUnhealthyNodes");
    await_report(cluster, "TooManyUnhealthyNodes", "2 Nodes are not ready");
    until("a metric tells", || {
        let state = [("state", "TooManyUnhealthyNodes")];
        scrape(controller.address).values("spdk_agent_controller_claims", &state) == [1.0]
    });
    other.set_ready("True");
    claim.await_gone();
}

pub fn an_incomplete_scan_is_reported_and_retried(cluster: &Cluster) {
    cluster.admin.create("/api/v1/namespaces", json!({"metadata": {"name": "added"}}));
    let host = Host::new(cluster, "gap");
    let claim = host.local_claim();
    let hidden = host.claim("added", "hidden", json!({"local": {"path": "/data"}}), HOSTNAME);
    host.die();
    let controller = Controller::acting(cluster, &["--remediate-namespaces=added,apps"]);
    controller.await_unready("the scan is incomplete: namespace added");
    await_report(cluster, "ScanIncomplete", "forbidden");
    claim.await_mark();

    grant(cluster, "added");
    hidden.await_mark();
    controller.await_ready();
}

pub fn cleanup_removes_marks_of_any_name(cluster: &Cluster) {
    let keys = ["--stuck-annotation=example.com/stuck", "--consent-annotation=example.com/ok"];
    let host = Host::new(cluster, "tidy");
    let (claim, controller) = (host.local_claim(), Controller::acting(cluster, &keys));
    host.die();
    claim.await_annotations(|it| it["example.com/stuck"] == "tidy");
    drop(controller);
    claim.annotate(json!({"example.com/ok": "true", "example.com/other": "stays"}));

    let cleanup = |flags: &[&str]| {
        let mut command = cluster.sandbox.command(agent_binary());
        command.env("KUBECONFIG", cluster.sandbox.path("controller.kubeconfig"));
        run(command.args(["cleanup", "--remediate-namespaces", APPS]).args(keys).args(flags))
            .success()
    };
    assert!(cleanup(&["--dry-run"]).contains("would remove the marks of claim apps/tidy"));
    assert_eq!(claim.annotations()["example.com/ok"], "true");
    assert!(cleanup(&[]).contains("removed the marks of claim apps/tidy"));
    assert_eq!(claim.annotations(), json!({"example.com/other": "stays"}));
    claim.assert_intact();
}
