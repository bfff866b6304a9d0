//! Where one outage ends, and the next begins.

use nix::sys::signal::Signal;
use serde_json::Value;
use spdk_agent_tests::cluster::Cluster;

use crate::app::*;
use crate::rig::*;

/// Fails with `Ready=False`, up to the operator's consent. Returns the fencing and the annotations.
fn fail_with_consent(host: &Host, claim: &Claim) -> (String, Value) {
    host.set_ready("False");
    let fencing = host.start_fencing();
    claim.await_mark();
    claim.consent();
    claim.await_hold("AwaitingFencing");
    (fencing, claim.annotations())
}

pub fn the_reboot_of_the_fencing_is_part_of_the_outage(cluster: &Cluster) {
    let host = Host::new(cluster, "rebooted");
    let claim = host.local_claim();
    let (fencing, _) = fail_with_consent(&host, &claim);
    host.set_ready_after_fencing("Unknown");
    host.set_ready_after_fencing("False");
    host.complete(&fencing);
    claim.await_gone();
    assert!(claim.events("ClaimUnmarked").is_empty());
    assert_eq!(claim.events("ClaimStuck").len(), 1);
}

pub fn a_restarted_controller_knows_the_outage_from_the_mark(cluster: &Cluster) {
    let host = Host::new(cluster, "remembered");
    let (claim, controller) = (host.local_claim(), Controller::acting(cluster, &[]));
    let (fencing, before) = fail_with_consent(&host, &claim);
    host.set_ready_after_fencing("Unknown");
    assert_eq!(claim.await_annotations(|it| it[OUTAGE] != before[OUTAGE])[CONSENT], "true");
    drop(controller);
    host.complete(&fencing);
    let _controller = Controller::acting(cluster, &[]);
    claim.await_gone();
}

pub fn a_recovery_between_two_scans_ends_the_outage(cluster: &Cluster) {
    let host = Host::new(cluster, "blink");
    let (claim, controller) = (host.local_claim(), Controller::acting(cluster, &[LONG_LEASE]));
    let (fencing, _) = fail_with_consent(&host, &claim);
    controller.process.signal(Signal::SIGSTOP);
    host.set_ready_after_fencing("True");
    host.set_ready_after_fencing("Unknown");
    controller.process.signal(Signal::SIGCONT);
    host.complete(&fencing);
    claim.await_hold("NoNodeRemediation");
    assert!(claim.annotations().is_null());
}
