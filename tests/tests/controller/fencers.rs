//! Which remediations count as fencing, and what happens when the dead Node is deleted.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;

use crate::app::*;
use crate::remediator::Remediator;
use crate::rig::*;

/// A remediation's group and kind.
type Kind = (&'static str, &'static str);
const FENCE_AGENTS: Kind = ("fence-agents", "FenceAgentsRemediation");
const MACHINE_DELETION: Kind = ("machine-deletion", "MachineDeletionRemediation");
const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";

/// Creates one that is running, and returns its path.
fn start(cluster: &Cluster, (group, kind): Kind, metadata: Value) -> String {
    let api = format!("{group}-remediation.medik8s.io/v1alpha1");
    let collection = format!("/apis/{api}/namespaces/default/{}s", kind.to_lowercase());
    let path = format!("{collection}/{}", metadata["name"].as_str().unwrap());
    cluster
        .admin
        .create(&collection, json!({"apiVersion": api, "kind": kind, "metadata": metadata}));
    conclude(cluster, &path, "Unknown", "RemediationStarted");
    path
}

fn conclude(cluster: &Cluster, path: &str, succeeded: &str, reason: &str) {
    let conditions = json!([
        {"type": "FenceAgentActionSucceeded", "status": "True", "reason": "FenceAgentSucceeded"},
        {"type": "Succeeded", "status": succeeded, "reason": reason},
    ]);
    cluster.admin.patch(path, json!({"status": {"conditions": conditions}}));
}

fn await_stage(claim: &Claim, stage: &str) {
    claim.await_annotations(|it| it[RECORD].as_str().is_some_and(|it| it.contains(stage)));
}

pub fn a_failed_timed_out_or_doubled_remediation_does_not_count(cluster: &Cluster) {
    let (_remediator, host) = (Remediator::acting(cluster, "agents"), Host::new(cluster, "agents"));
    let claim = host.local_claim_in("agents");
    host.set_ready("Unknown");
    let named =
        |name| json!({"name": name, "annotations": {"remediation.medik8s.io/node-name": "agents"}});
    let failed = start(cluster, FENCE_AGENTS, named("failed"));
    claim.await_cause("AwaitingFencing", "the FenceAgentsRemediation failed has not finished");
    conclude(cluster, &failed, "False", "FenceAgentFailed");
    claim.await_cause("NoNodeRemediation", "failed has failed or timed out");
    cluster.admin.delete(&failed);

    let late = start(cluster, FENCE_AGENTS, named("late"));
    cluster.admin.patch(&late, json!({"metadata": {"annotations": {TIMED_OUT: "then"}}}));
    conclude(cluster, &late, "True", "RemediationFinishedSuccessfully");
    claim.await_cause("NoNodeRemediation", "late has failed or timed out");
    assert!(claim.events("ClaimStuck").is_empty());

    // NodeHealthCheck escalates, and leaves the one that it has timed out.
    let next = start(cluster, FENCE_AGENTS, named("next"));
    conclude(cluster, &next, "True", "RemediationFinishedSuccessfully");
    let id = claim.await_mark()[REQUEST_ID].take();
    let double = host.start_fencing();
    claim.await_hold("DoubledRemediation");
    assert_eq!(claim.answer(), id);
    let witness =
        host.claim("agents", "witness-of-agents", json!({"local": {"path": "/w"}}), HOSTNAME);
    witness.await_event("DoubledRemediation");
    claim.assert_intact();
    cluster.admin.delete(&double);
    claim.await_gone();
}

pub fn a_vanished_remediation_pauses_and_its_successor_asks_anew(cluster: &Cluster) {
    let (_remediator, host) = (Remediator::acting(cluster, "again"), Host::new(cluster, "again"));
    let claim = host.local_claim_in("again");
    let fencing = host.die();
    claim.await_mark();
    cluster.admin.delete(&fencing);
    claim.await_hold("NoNodeRemediation");
    let first = claim.answer();
    host.complete(&host.start_fencing());
    let second =
        claim.await_annotations(|it| it[REQUEST_ID].is_string() && it[REQUEST_ID] != first);
    assert!(second[CONSENT].is_null() && second[CONSENT_ID].is_null(), "{second}");
    claim.assert_intact();
}

pub fn deleting_the_dead_node_strands_no_claim(cluster: &Cluster) {
    let (_remediator, host) = (Remediator::acting(cluster, "gone"), Host::new(cluster, "gone"));
    let of_flags = host.claim(APPS, "gone-flags", json!({"local": {"path": "/d"}}), HOSTNAME);
    let claims = [host.local_claim_in("gone"), of_flags.with_pod("gone")];
    host.set_ready("Unknown");
    let fencing = start(cluster, FENCE_AGENTS, json!({"name": "gone"}));
    conclude(cluster, &fencing, "True", "RemediationFinishedSuccessfully");
    claims.iter().for_each(|claim| await_stage(claim, "fenced"));
    drop(host);
    conclude(cluster, &fencing, "False", "RemediationFinishedNodeNotFound");
    for claim in claims {
        await_stage(&claim, r#""stage":"gone""#);
        claim.assert_intact();
        claim.answer();
        claim.await_gone();
    }
}

pub fn a_node_that_registers_again_has_recovered(cluster: &Cluster) {
    let (_remediator, host) = (Remediator::acting(cluster, "back"), Host::new(cluster, "back"));
    let claim = host.local_claim_in("back");
    let fencing = host.die();
    claim.await_mark();
    drop(host);
    await_stage(&claim, r#""stage":"gone""#);
    cluster.admin.delete(&fencing);
    let _host = Host::new(cluster, "back");
    claim.await_annotations(Value::is_null);
    claim.assert_intact();
}

pub fn a_machine_deletion_counts_though_it_is_deleted_as_it_finishes(cluster: &Cluster) {
    let (_remediator, host) = (Remediator::acting(cluster, "cloud"), Host::new(cluster, "cloud"));
    let claim = host.local_claim_in("cloud");
    let annotations = json!({"machine.openshift.io/machine": "default/machine-7"});
    cluster.admin.patch(&host.path(), json!({"metadata": {"annotations": annotations}}));
    host.set_ready("Unknown");
    let owner = json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine", "name": "machine-7", "uid": "7"});
    let deletion =
        start(cluster, MACHINE_DELETION, json!({"name": "machine-7", "ownerReferences": [owner]}));
    claim.await_hold("AwaitingFencing");
    drop(host);
    conclude(cluster, &deletion, "True", "MachineDeleted");
    cluster.admin.delete(&deletion);
    claim.answer();
    claim.await_gone();
}

pub fn a_new_machine_of_the_same_name_keeps_only_the_claims_that_it_runs(cluster: &Cluster) {
    let (_remediator, host) = (Remediator::acting(cluster, "metal"), Host::new(cluster, "metal"));
    let lost = host.local_claim_in("metal");
    let kept =
        host.claim("metal", "kept", json!({"local": {"path": "/d"}}), HOSTNAME).with_pod("metal");
    host.set_ready("Unknown");
    let deletion = start(cluster, MACHINE_DELETION, json!({"name": "metal"}));
    [&lost, &kept].into_iter().for_each(|claim| claim.await_hold("AwaitingFencing"));
    drop(host);
    let _host = Host::new(cluster, "metal");
    // One has started there, and the other's status is still the old Node's last word.
    for (claim, year) in [(&kept, 2990), (&lost, 2020)] {
        let state = json!({"running": {"startedAt": format!("{year}-01-01T00:00:00Z")}});
        let status =
            json!({"phase": "Running", "containerStatuses": [{"name": "db", "state": state}]});
        let path = format!("{}/status", claim.pod_path(&claim.name));
        cluster.admin.patch(&path, json!({"status": status}));
    }
    conclude(cluster, &deletion, "True", "MachineDeleted");
    assert!(kept.await_event("ClaimUnmarked").contains("runs on the new Node"));

    // The new Node's kubelet is there to end the pod.
    lost.answer();
    assert!(lost.await_event("PodDeleted").starts_with("deleted pod metal"));
    let pod = cluster.admin.get(&lost.pod_path("metal")).unwrap();
    assert!(lost.is_deleted() && pod["metadata"]["deletionGracePeriodSeconds"] == 30, "{pod}");
    kept.assert_intact();
}

pub fn a_recovery_just_before_the_nodes_deletion_ends_the_outage(cluster: &Cluster) {
    let host = Host::new(cluster, "brief");
    let (claim, controller) = (host.local_claim(), Controller::acting(cluster, &[LONG_LEASE]));
    host.die();
    claim.await_hold("AwaitingConsent");
    controller.process.freeze();
    claim.answer();
    host.set_ready("True");
    drop(host);
    controller.process.signal(nix::sys::signal::Signal::SIGCONT);
    claim.await_cause("ClaimUnmarked", "was ready again before it was deleted");
}
