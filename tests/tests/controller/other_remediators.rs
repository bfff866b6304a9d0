//! Claims that another remediator has signed.

use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{agent_binary, run};

use crate::app::*;
use crate::rig::*;

pub fn their_claims_are_never_marked_unmarked_or_deleted(cluster: &Cluster) {
    let host = Host::new(cluster, "theirs");
    let claim = |name| {
        host.claim(APPS, name, json!({"local": {"path": "/data"}}), HOSTNAME).with_pod("theirs")
    };
    let [ours, marked, signed, taken, later] =
        ["ours", "marked", "signed", "taken", "later"].map(claim);
    later.annotate(json!({STUCK: "theirs", CONSENT: "true", RECORD: r#"{"version":2}"#}));
    marked.annotate(json!({STUCK: "theirs", CONSENT: "true", REMEDIATOR: "paused"}));
    signed.annotate(json!({REMEDIATOR: "paused"}));
    let before = [&marked, &signed, &later].map(Claim::annotations);

    let controller = Controller::acting(cluster, &[]);
    host.die();
    taken.await_mark();
    taken.annotate(json!({CONSENT: "true", REMEDIATOR: "later"}));
    let taken_before = taken.annotations();
    ours.await_mark();
    ours.consent();
    ours.await_gone();
    let assert_untouched = || {
        assert_eq!([&marked, &signed, &later].map(Claim::annotations), before);
        assert_eq!(taken.annotations(), taken_before);
        [&marked, &signed, &taken, &later].into_iter().for_each(Claim::assert_intact);
    };
    assert_untouched();
    assert!(marked.await_event("OtherRemediator").contains(REMEDIATOR));
    assert!(later.await_event("OtherRemediator").contains("stuck-record in version 2"));

    // The witness comes last in a scan, so its mark goes after theirs would have.
    let witness = claim("witness");
    witness.await_mark();
    host.set_ready("True");
    witness.await_event("ClaimUnmarked");
    assert_untouched();

    drop(controller);
    let mut cleanup = cluster.sandbox.command(agent_binary());
    cleanup.env("KUBECONFIG", cluster.sandbox.path("controller.kubeconfig"));
    run(cleanup.args(["cleanup", "--remediate-namespaces", APPS])).success();
    assert_untouched();
}
