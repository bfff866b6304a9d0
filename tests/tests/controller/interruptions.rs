//! Controllers that die or lose their Lease, and a cluster that changes under their hands.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, paths};
use spdk_agent_tests::{OPS_PORT, eventually};

use crate::agents::{ATTEMPTS, CONDITIONS, expire, publish, storage_worker};
use crate::app::*;
use crate::relay::Relay;
use crate::rig::*;

pub fn a_restart_spends_no_attempt(cluster: &Cluster) {
    let (worker, launch) = storage_worker(cluster, "counted");
    publish(cluster, &worker, &launch);
    let port = TcpListener::bind((worker.address.as_str(), OPS_PORT)).unwrap();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    thread::spawn(move || {
        port.incoming().for_each(|_call| _ = counter.fetch_add(1, Ordering::SeqCst))
    });
    let await_record = |failed: u32| {
        let read = |lease: &Value| {
            serde_json::from_str::<Value>(lease["metadata"]["annotations"][ATTEMPTS].as_str()?).ok()
        };
        let is_right = |lease: &Value| read(lease).is_some_and(|it| it["failed"] == failed);
        read(&await_object(cluster, &worker.lease_path(), is_right)).unwrap()
    };
    let make_due = |mut record: Value| {
        record["next"] = "2020-01-01T00:00:00Z".into();
        let annotations = json!({ATTEMPTS: record.to_string()});
        cluster
            .admin
            .patch(&worker.lease_path(), json!({"metadata": {"annotations": annotations}}));
    };

    let controller = Controller::spawn(cluster, &["--agent-retry-delay=1h"]);
    expire(cluster, &worker);
    make_due(await_record(0));
    let record = await_record(1);
    drop(controller);
    let controller = Controller::spawn(cluster, &["--agent-retry-delay=1h"]);
    until("it has looked at the Lease", || {
        let labels = [("node", "counted"), ("state", "retrying")];
        scrape(controller.address).values("spdk_agent_controller_agent_state", &labels) == [1.0]
    });
    assert_eq!((await_record(1), calls.load(Ordering::SeqCst)), (record.clone(), 1));

    make_due(record);
    let record = await_record(2);
    assert_ne!(worker.condition(CONDITIONS[0])["status"], "Unknown");
    make_due(record);
    worker.await_condition(CONDITIONS[0], "Unknown");
    assert_eq!(calls.load(Ordering::SeqCst), 3);
}

fn claim_request(method: &str, name: &str) -> String {
    format!("{method} /api/v1/namespaces/{APPS}/persistentvolumeclaims/{name}?")
}

fn pod_delete(name: &str) -> String {
    format!("DELETE /api/v1/namespaces/{APPS}/pods/{name}?")
}

pub fn a_kill_at_any_step_is_resumed(cluster: &Cluster) {
    let (host, relay) = (Host::new(cluster, "crash"), Relay::start(cluster));
    let claim = host.local_claim();
    claim.add_pod("crash-2", "crash");
    host.die();
    let kill_before = |request: &str| {
        let trap = relay.trap(request);
        let controller = Controller::acting(cluster, &[&relay.flag]);
        let _lost = trap.caught();
        drop(controller);
    };

    kill_before(&claim_request("PATCH", "crash"));
    assert!(claim.annotations().is_null());
    let controller = Controller::acting(cluster, &[]);
    let mark = claim.await_mark();
    drop(controller);
    claim.consent();
    kill_before(&claim_request("DELETE", "crash"));
    claim.assert_intact();
    kill_before(&pod_delete("crash"));
    assert!(claim.is_deleted() && claim.has_pod());
    kill_before(&pod_delete("crash-2"));
    assert!(!claim.has_pod());
    assert_eq!(claim.annotations()[OUTAGE], mark[OUTAGE]);
    let _controller = Controller::acting(cluster, &[]);
    claim.await_gone();
    assert_eq!(cluster.admin.get(&claim.pod_path("crash-2")), None);
}

pub fn a_change_just_before_a_delete_stops_it(cluster: &Cluster) {
    let relay = Relay::start(cluster);
    let _controller = Controller::acting(cluster, &[&relay.flag, LONG_LEASE]);
    let catch = |host: &Host, claim: &Claim, request: &str| {
        host.die();
        claim.await_hold("AwaitingConsent");
        let trap = relay.trap(request);
        claim.consent();
        trap.caught()
    };
    let consent_until = |name: &str, request: &str| {
        let host = Host::new(cluster, name);
        let claim = host.local_claim();
        let request = catch(&host, &claim, request);
        (host, claim, request)
    };

    // Unscheduled pods outlast their claim. They are deleted, but not one that has found a Node.
    let host = Host::new(cluster, "placed");
    let placed = host.unscheduled_claim();
    placed.add_pod("placed-2", "");
    let request = catch(&host, &placed, &pod_delete("placed"));
    until("the claim is gone", || cluster.admin.get(&placed.path).is_none());
    let trap = relay.trap(&pod_delete("placed-2"));
    request.release();
    let (request, second) = (trap.caught(), placed.pod_path("placed-2"));
    let binding = json!({"metadata": {"name": "placed-2"}, "target": {"name": "a-live-node"}});
    cluster.admin.create(&format!("{second}/binding"), binding);
    request.release();
    drop(host);

    // Only the second look, after the scan has decided to delete, gets a single volume.
    let (host, claim, request) =
        consent_until("recovers", "GET /api/v1/persistentvolumes/recovers");
    host.set_ready("True");
    request.release();
    claim.await_hold("ClaimUnmarked");
    assert!(claim.annotations().is_null());
    // Scans run in turn, so by now the earlier deletes have been answered.
    assert!(!placed.has_pod() && cluster.admin.get(&second).is_some());

    let (host, claim, request) = consent_until("regrets", &claim_request("DELETE", "regrets"));
    claim.annotate(json!({CONSENT: "false"}));
    request.release();
    host.set_ready("True");
    claim.await_hold("ClaimUnmarked");

    // The claim is lost, but a pod that may be running again is not force-deleted.
    let (host, claim, request) = consent_until("late", &claim_request("DELETE", "late"));
    host.set_ready("True");
    request.release();
    assert!(claim.await_event("ClaimUnmarked").contains("deleted already"));
    assert!(claim.has_pod());

    let (host, claim, request) = consent_until("reborn", &pod_delete("reborn"));
    host.set_ready("True");
    // A second pod keeps the claim, and with it the Event that ends this scenario.
    claim.add_pod("reborn-2", "reborn");
    cluster.admin.delete(&format!("{}?gracePeriodSeconds=0", claim.pod_path("reborn")));
    claim.add_pod("reborn", "reborn");
    request.release();
    claim.await_event("ClaimUnmarked");
    assert!(claim.has_pod(), "a new pod of the same name was deleted");
}

pub fn of_two_controllers_one_acts(cluster: &Cluster) {
    let (host, relay) = (Host::new(cluster, "pair"), Relay::start(cluster));
    let claim = host.local_claim();
    let first = Controller::acting(cluster, &[&relay.flag]);
    first.await_ready();
    let mut second = Controller::acting(cluster, &[]);
    let lease = format!("{}/spdk-agent-controller", paths::LEASES);
    let holder = || cluster.admin.get(&lease).unwrap()["spec"]["holderIdentity"].take();
    let actors = |reason| {
        claim.await_event(reason);
        Vec::from_iter(claim.events(reason).iter().map(|event| event["source"]["host"].clone()))
    };
    host.die();
    assert_eq!(actors("ClaimStuck"), [holder()]);
    assert_eq!(second.ops().get("/readyz").status, 200, "a standby is ready");

    // The first can still do all but learn what has become of its Lease.
    relay.refuse("/leases/spdk-agent-controller");
    eventually("the second takes over", || second.is_leader());
    assert!(!first.is_leader());
    claim.consent();
    claim.await_gone();
    assert_eq!(actors("ClaimDeleted"), [holder()]);
    assert_eq!(actors("PodDeleted"), [holder()]);

    second.process.signal(Signal::SIGTERM);
    assert_eq!(second.process.wait().code(), Some(0));
    assert_eq!(holder(), Value::Null);
}
