//! Remediation on a PodRemediator's terms.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE};
use spdk_agent_tests::{agent_binary, run};

use crate::app::*;
use crate::relay::Relay;
use crate::remediator::{REMEDIATORS, Remediator, manifest};
use crate::rig::*;

pub fn the_api_server_refuses_a_bad_spec_with_its_cause(cluster: &Cluster) {
    for (spec, cause) in [
        (json!({"namespaces": ["Not_A_Name"]}), "spec.namespaces[0]"),
        (json!({"namespaces": ["a", "a"]}), "Duplicate value"),
        (json!({"maxUnhealthyNodes": 0}), "spec.maxUnhealthyNodes"),
        (json!({"consentPollInterval": "999ms"}), "must be at least 1s"),
        (json!({"periodicPollInterval": "soon"}), "spec.periodicPollInterval"),
        (json!({"dryRun": "false"}), "spec.dryRun"),
    ] {
        let reply = cluster.admin.send("POST", REMEDIATORS, &manifest("bad", spec));
        assert!(reply.status == 422 && reply.message().contains(cause), "{cause}: {reply:?}");
    }
    let remediator = Remediator::create(cluster, "fixed", json!({}));
    for namespaces in [json!(["apps"]), json!(["simplyblock"])] {
        let change = json!({"spec": {"namespaces": namespaces}});
        let reply = cluster.admin.send("PATCH", &remediator.path, &change);
        assert!(reply.message().contains("namespaces cannot be changed"), "{reply:?}");
    }
    // It has no rights in its own namespace, and so no marks there that would keep it.
    let ready = remediator.await_condition("Ready", "Error");
    assert!(ready.starts_with("False: namespace simplyblock") && ready.contains("forbidden"));
    remediator.remove();
}

pub fn the_default_is_a_dry_run_and_kubectl_shows_it(cluster: &Cluster) {
    add_namespace(cluster, "trial");
    let spec = json!({"namespaces": ["trial"], "maxUnhealthyNodes": 99});
    let (remediator, host) =
        (Remediator::create(cluster, "trial", spec), Host::new(cluster, "trial"));
    let claim = host.local_claim_in("trial");
    host.die();
    claim.await_cause("DryRun", "with dryRun: false, the controller would mark claim trial/trial");
    assert!(claim.annotations().is_null());
    await_object(cluster, &remediator.path, |it| it["status"]["waitingClaims"] == 1);
    let table =
        run(cluster.kubectl().args(["get", "podremediators", "trial", "-n", NAMESPACE])).success();
    let words = Vec::from_iter(table.split_whitespace().take(11));
    assert_eq!(words.join(" "), "NAME READY MODE NAMESPACES WAITING AGE trial True DryRun trial 1");

    remediator.edit(json!({"dryRun": false}));
    claim.answer();
    claim.await_gone();
}

pub fn it_asks_after_fencing_and_takes_only_an_answer_to_that_request(cluster: &Cluster) {
    let (remediator, host) = (Remediator::acting(cluster, "ids"), Host::new(cluster, "ids"));
    let claim = host.local_claim_in("ids");
    host.set_ready("Unknown");
    let fencing = host.start_fencing();
    claim.await_hold("AwaitingFencing");
    assert!([STUCK, REQUEST_ID, REMEDIATOR].iter().all(|key| claim.annotations()[key].is_null()));
    claim.consent();
    cluster.admin.patch(&fencing, json!({"status": {"phase": "Reboot-Completed"}}));
    let first = claim.await_mark();
    let node_uid = cluster.admin.get(&host.path()).unwrap()["metadata"]["uid"].take();
    assert_eq!(first["remediation.openstack.org/fencing-node-uid"], node_uid);
    assert!(first[REMEDIATOR] == remediator.uid && first[CONSENT].is_null(), "{first}");

    claim.consent();
    claim.await_cause("AwaitingConsent", "needs acceptBareConsent");
    host.set_ready("True");
    claim.await_annotations(Value::is_null);
    host.set_ready("Unknown");
    assert_ne!(claim.await_mark()[REQUEST_ID], first[REQUEST_ID]);
    // An answer to the first outage, which comes late. No setting makes it count.
    remediator.edit(json!({"acceptBareConsent": true}));
    claim.annotate(json!({CONSENT: "true", CONSENT_ID: first[REQUEST_ID]}));
    claim.await_cause("AwaitingConsent", "is not its remediation.openstack.org/request-id");
    claim.annotate(json!({CONSENT_ID: null}));
    claim.await_gone();
}

pub fn pausing_keeps_consent_and_disabling_removes_it(cluster: &Cluster) {
    let (remediator, host) = (Remediator::acting(cluster, "modes"), Host::new(cluster, "modes"));
    let claim = host.local_claim_in("modes");
    remediator.edit(json!({"remediationPaused": true}));
    host.die();
    claim.answer();
    claim.await_hold("Paused");
    remediator.edit(json!({"disabled": true}));
    claim.await_annotations(Value::is_null);
    assert!(remediator.await_condition("Ready", "Disabled").starts_with("True"));

    remediator.edit(json!({"disabled": false}));
    assert!(claim.await_mark()[CONSENT].is_null());
    claim.answer();
    remediator.edit(json!({"remediationPaused": false}));
    claim.await_gone();
}

pub fn of_two_resources_one_is_in_charge_and_each_takes_its_marks_along(cluster: &Cluster) {
    let (first, host) = (Remediator::acting(cluster, "rivals"), Host::new(cluster, "rivals"));
    let second = Remediator::acting_in(cluster, "rivals-2", "rivals");
    let claim = host.local_claim_in("rivals");
    let foreign = host.claim("rivals", "foreign", json!({"local": {"path": "/data"}}), HOSTNAME);
    foreign.annotate(json!({STUCK: "rivals", REMEDIATOR: "somebody-else"}));
    let untouched = foreign.annotations();
    host.die();
    assert_eq!(claim.await_mark()[REMEDIATOR], first.uid);
    let ready = second.await_condition("Ready", "NamespaceTaken");
    assert_eq!(ready, "False: the PodRemediator rivals is in charge of rivals");

    first.remove();
    claim.await_annotations(|it| it[REMEDIATOR] == second.uid);
    // A dry run writes nothing new, and still leaves nothing behind.
    second.edit(json!({"dryRun": true}));
    claim.answer();
    second.remove();
    assert_eq!((claim.annotations(), foreign.annotations()), (Value::Null, untouched));
    claim.assert_intact();
}

pub fn the_flags_marks_have_an_id_too(cluster: &Cluster) {
    let host = Host::new(cluster, "flag-id");
    let claim = host.local_claim();
    host.die();
    assert!(claim.await_mark()[REMEDIATOR].is_null());
    claim.answer();
    claim.await_gone();
}

pub fn a_mark_of_an_earlier_release_keeps_its_consent(cluster: &Cluster) {
    let host = Host::new(cluster, "upgraded");
    let claim = host.local_claim();
    host.set_ready("Unknown");
    let fencing = host.start_fencing();
    let outage = claim.await_mark()[OUTAGE].take();
    claim.annotate(json!({OUTAGE: outage, CONSENT: "true", RECORD: null, REQUEST_ID: null}));
    assert_eq!(claim.await_annotations(|it| it[REQUEST_ID].is_string())[CONSENT], "true");
    host.complete(&fencing);
    claim.await_gone();
}

pub fn a_resource_wins_over_the_flags_until_it_is_gone(cluster: &Cluster) {
    let host = Host::new(cluster, "overruled");
    let (claim, controller) = (host.local_claim(), Controller::acting(cluster, &[]));
    host.die();
    let of_flags = claim.await_mark();
    let remediator = Remediator::acting_in(cluster, "overruling", APPS);
    claim.await_annotations(|it| it[REMEDIATOR] == remediator.uid);
    let said = "in apps, the PodRemediator overruling wins over --remediate-namespaces";
    assert_eq!(controller.process.log().matches(said).count(), 1);
    claim.annotate(json!({CONSENT: "true", CONSENT_ID: of_flags[REQUEST_ID]}));
    claim.await_cause("AwaitingConsent", "is not its");

    let other = Host::new(cluster, "overruled-2");
    other.set_ready("False");
    remediator.edit(json!({"maxUnhealthyNodes": 1}));
    assert!(
        remediator.await_condition("Ready", "TooManyUnhealthyNodes").starts_with("False: 2 Nodes")
    );
    drop(other);
    remediator.remove();
    let again = claim.await_annotations(|it| it[STUCK].is_string() && it[REMEDIATOR].is_null());
    assert!(again[CONSENT].is_null());
    claim.consent();
    claim.await_gone();
}

pub fn an_edit_stops_a_delete_and_the_finalizer_sees_one_through(cluster: &Cluster) {
    let (remediator, host) = (Remediator::acting(cluster, "last"), Host::new(cluster, "last"));
    let (claim, relay) = (host.local_claim_in("last"), Relay::start(cluster));
    let flags = [&relay.flag, "--remediate-namespaces=", LONG_LEASE];
    let controller = Controller::spawn(cluster, &flags);
    host.die();
    claim.await_hold("AwaitingConsent");

    // Only the second look, after the scan has decided to delete, gets a single volume.
    let trap = relay.trap("GET /api/v1/persistentvolumes/last");
    claim.answer();
    let request = trap.caught();
    cluster.admin.patch(&remediator.path, json!({"spec": {"remediationPaused": true}}));
    request.release();
    claim.await_hold("Paused");

    let trap = relay.trap(&format!("DELETE {}", claim.pod_path("last")));
    cluster.admin.patch(&remediator.path, json!({"spec": {"remediationPaused": false}}));
    let _lost = trap.caught();
    drop(controller);
    cluster.admin.delete(&remediator.path);
    assert!(claim.is_deleted() && claim.has_pod() && cluster.admin.get(&remediator.path).is_some());
    let _controller = Controller::spawn(cluster, &flags);
    remediator.await_gone();
    assert!(!claim.has_pod());
}

pub fn cleanup_removes_what_a_resource_has_left(cluster: &Cluster) {
    let (remediator, host) = (Remediator::acting(cluster, "left"), Host::new(cluster, "left"));
    let (claim, controller) = (host.local_claim_in("left"), Controller::spawn(cluster, &[]));
    host.die();
    claim.await_mark();
    drop(controller);
    cluster.admin.patch(&remediator.path, json!({"metadata": {"finalizers": null}}));
    remediator.remove();
    let mut cleanup = cluster.sandbox.command(agent_binary());
    cleanup.env("KUBECONFIG", cluster.sandbox.path("controller.kubeconfig"));
    run(cleanup.args(["cleanup", "--remediate-namespaces=left"])).success();
    assert!(claim.annotations().is_null());
}
