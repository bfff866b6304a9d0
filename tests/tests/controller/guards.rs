//! The handshake, and what holds back one claim.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;

use crate::app::*;
use crate::rig::*;

pub fn the_handshake_gives_a_stateful_set_a_new_claim(cluster: &Cluster) {
    let host = Host::new(cluster, "set");
    let claim = host.claim(MORE_APPS, "data-db-0", json!({"local": {"path": "/data"}}), HOSTNAME);
    let (labels, containers) = (json!({"app": "db"}), json!([{"name": "db", "image": "db"}]));
    let spec = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"nodeName": "set", "containers": containers}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}],
    });
    let sets = format!("/apis/apps/v1/namespaces/{MORE_APPS}/statefulsets");
    cluster.admin.create(&sets, json!({"metadata": {"name": "db"}, "spec": spec}));
    let pod = await_object(cluster, &claim.pod_path("db-0"), |_| true);

    host.die();
    assert_eq!(claim.await_mark()[STUCK], "set");
    claim.consent();
    let new = await_object(cluster, &claim.path, |it| it["metadata"]["uid"] != claim.uid);
    assert!(new["metadata"]["annotations"][STUCK].is_null() && new["spec"]["volumeName"].is_null());
    let is_new = |it: &Value| it["metadata"]["uid"] != pod["metadata"]["uid"];
    await_object(cluster, &claim.pod_path("db-0"), is_new);
    for step in ["ClaimStuck", "ClaimDeleted", "PodDeleted"] {
        claim.await_event(step);
    }
    assert_eq!(claim.events("ClaimDeleted").len(), 1);
}

pub fn each_step_waits_for_the_one_before(cluster: &Cluster) {
    let host = Host::new(cluster, "steps");
    let claim = host.local_claim();
    claim.add_pod("steps-unscheduled", "");
    claim.consent();
    host.set_ready("False");
    // Its name is this Node's, but its annotation counts for more.
    let annotations = json!({"remediation.medik8s.io/node-name": "another"});
    host.complete(&host.remediate(json!({"name": "steps", "annotations": annotations})));
    claim.await_hold("NoNodeRemediation");
    assert_eq!(claim.annotations(), json!({CONSENT: "true"}));

    let labels = json!({"remediation.medik8s.io/node-name": "steps"});
    let fencing = host.remediate(json!({"generateName": "steps-", "labels": labels}));
    assert!(claim.await_mark()[CONSENT].is_null(), "consent in advance must not count");
    claim.await_hold("AwaitingConsent");
    claim.consent();
    claim.await_hold("AwaitingFencing");
    host.complete(&fencing);
    claim.await_gone();
    until("both pods are gone", || {
        cluster.admin.get(&claim.pod_path("steps-unscheduled")).is_none()
    });
}

pub fn only_local_claims_in_listed_namespaces_are_touched(cluster: &Cluster) {
    let host = Host::new(cluster, "kinds");
    let csi = |driver| json!({"csi": {"driver": driver, "volumeHandle": "v"}});
    let claim =
        |namespace, name, source, key| host.claim(namespace, name, source, key).with_pod("kinds");
    let local = claim(APPS, "lvm", csi("topolvm.io"), HOSTNAME);
    let unlisted = claim(UNLISTED, "unlisted", csi("topolvm.io"), HOSTNAME);
    let others = [
        claim(APPS, "zonal", csi("ebs.csi.aws.com"), ZONE),
        claim(APPS, "zonal-local", json!({"local": {"path": "/data"}}), ZONE),
        claim(APPS, "fabric", csi("csi.simplyblock.io"), HOSTNAME),
        claim(APPS, "nfs", json!({"nfs": {"server": "nfs.invalid", "path": "/"}}), HOSTNAME),
    ];
    host.set_ready("Unknown");
    host.complete(&host.remediate(json!({"name": "kinds"})));

    // Not even this outage's own mark, with consent, makes a claim local.
    let mut marks = local.await_mark();
    marks[CONSENT] = "true".into();
    for claim in others.iter().chain([&unlisted, &local]) {
        claim.annotate(marks.clone());
    }
    local.await_gone();
    for claim in others {
        claim.await_hold("ClaimUnmarked");
        assert!(claim.events("ClaimStuck").is_empty() && claim.annotations().is_null());
    }
    unlisted.assert_intact();
    assert_eq!(unlisted.annotations(), marks);
}

pub fn consent_counts_for_one_outage(cluster: &Cluster) {
    let host = Host::new(cluster, "twice");
    let claim = host.local_claim();
    host.set_ready("Unknown");
    let fencing = host.start_fencing();
    claim.await_mark();
    claim.consent();
    claim.await_hold("AwaitingFencing");
    host.set_ready("True");
    claim.await_annotations(Value::is_null);

    host.set_ready("Unknown");
    let second = claim.await_mark();
    claim.consent();
    // A third outage, as a controller sees it that was down while the Node was up.
    host.set_ready("Unknown");
    host.complete(&fencing);
    let third = claim.await_annotations(|it| it[OUTAGE] != second[OUTAGE]);
    assert!(third[CONSENT].is_null() && third[STUCK] == "twice", "{third}");
    claim.assert_intact();
    claim.consent();
    claim.await_gone();
}

pub fn fencing_counts_for_one_outage(cluster: &Cluster) {
    let host = Host::new(cluster, "left-over");
    let claim = host.local_claim();
    let fencing = host.start_fencing();
    host.complete(&fencing);
    cluster
        .admin
        .patch(&fencing, json!({"status": {"timeAssumedRebooted": "2990-01-01T00:03:00Z"}}));
    host.patch_ready(
        json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2990-01-01T00:00:00Z"}),
    );
    claim.await_hold("NoNodeRemediation");
    assert!(claim.annotations().is_null());
}

pub fn a_pod_on_another_node_holds_the_claim(cluster: &Cluster) {
    let host = Host::new(cluster, "shared");
    let claim = host.local_claim();
    claim.add_pod("shared-elsewhere", "a-live-node");
    host.die();
    claim.await_mark();
    claim.consent();
    claim.await_hold("UsedElsewhere");
}

pub fn fencing_that_is_being_deleted_does_not_count(cluster: &Cluster) {
    let host = Host::new(cluster, "called-off");
    let claim = host.local_claim();
    host.set_ready("Unknown");
    let fencing = host.start_fencing();
    cluster.admin.patch(&fencing, json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    let mut marks = claim.await_mark();
    cluster.admin.delete(&fencing);
    host.complete(&fencing);
    claim.await_annotations(Value::is_null);

    // Nor does it with the mark that it once led to, and consent.
    marks[CONSENT] = "true".into();
    claim.annotate(marks);
    claim.await_annotations(Value::is_null);
    claim.assert_intact();
}

pub fn an_unscheduled_pod_waits_for_the_handshake_and_goes_with_its_claim(cluster: &Cluster) {
    let host = Host::new(cluster, "pending");
    let claim = host.unscheduled_claim();
    host.die();
    claim.await_hold("AwaitingConsent");
    claim.consent();
    claim.await_gone();
}
