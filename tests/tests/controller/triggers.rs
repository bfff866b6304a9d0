//! What starts a scan.

use serde_json::json;
use spdk_agent_tests::cluster::{Cluster, paths};

use crate::app::Host;
use crate::relay::Relay;
use crate::rig::*;

/// About two seconds, in which many scans could start.
const QUIET_TICKS: usize = 6;

pub fn a_change_of_readiness_starts_a_scan_and_a_heartbeat_does_not(cluster: &Cluster) {
    let (host, relay) = (Host::new(cluster, "beating"), Relay::start(cluster));
    let (claim, ready) = (host.local_claim(), Host::new(cluster, "beating-ready"));
    host.die();
    let controller = Controller::acting(cluster, &[&relay.flag]);
    claim.await_hold("AwaitingConsent");

    let scans = || relay.count("/nodehealthchecks?");
    // The controller's reads of its Lease are its own clock, however busy the machine is.
    let ticks = || relay.count(&format!("GET {}/spdk-agent-controller", paths::LEASES));
    let mut year = 2020;
    // The scans that its start has caused may spoil a round. Scans for heartbeats would spoil all.
    until("heartbeats pass without a scan", || {
        let (before, end, mut is_leader) = (scans(), ticks() + QUIET_TICKS, true);
        until("the controller has had time", || {
            year += 1;
            let time = format!("{year}-01-01T00:00:00Z");
            for node in [&host, &ready] {
                node.patch_ready(json!({"type": "Ready", "lastHeartbeatTime": time}));
            }
            is_leader &= controller.is_leader();
            ticks() >= end || scans() > before
        });
        is_leader && scans() == before
    });

    host.set_ready("True");
    claim.await_hold("ClaimUnmarked");
}
