//! The controller's part of the StorageAgents, and the pace of its follow-ups.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, Worker, paths};
use spdk_agent_tests::run;

use crate::agents::*;
use crate::relay::Relay;
use crate::rig::*;

/// Waits until `Reachable` has `reason`, and returns the status.
#[track_caller]
fn await_reason(cluster: &Cluster, worker: &Worker, reason: &str) -> Value {
    let is_right = |it: &Value| it["status"]["conditions"][0]["reason"] == reason;
    await_object(cluster, &worker.storage_agent_path(), is_right)["status"].take()
}

fn patch_lease(cluster: &Cluster, worker: &Worker, patch: Value) {
    cluster.admin.patch(&worker.lease_path(), patch);
}

/// Has the record on the Lease say that the next attempt is due.
fn make_due(cluster: &Cluster, worker: &Worker) {
    let lease = cluster.admin.get(&worker.lease_path()).unwrap();
    let text = lease["metadata"]["annotations"][ATTEMPTS].as_str().unwrap();
    let mut record: Value = text.parse().unwrap();
    record["next"] = "2020-01-01T00:00:00Z".into();
    patch_lease(
        cluster,
        worker,
        json!({"metadata": {"annotations": {ATTEMPTS: record.to_string()}}}),
    );
}

/// How many of the controller's requests for the object at `path` were writes, or else reads.
fn count(cluster: &Cluster, path: &str, is_write: bool) -> usize {
    let mut requests = cluster.requests();
    requests.retain(|it| it.user.ends_with("-controller") && it.uri.starts_with(path));
    requests.iter().filter(|it| it.is_write() == is_write).count()
}

fn await_renewal(cluster: &Cluster, worker: &Worker) {
    let before = cluster.admin.get(&worker.lease_path()).unwrap();
    await_object(cluster, &worker.lease_path(), |it| it["spec"] != before["spec"]);
}

pub fn the_retries_show_until_the_agent_is_back(cluster: &Cluster) {
    let (worker, launch) = storage_worker(cluster, "described");
    let path = worker.storage_agent_path();
    let kubectl = |verb| run(cluster.kubectl().args([verb, "storageagent", "described"])).success();
    let column =
        || kubectl("get").lines().nth(1).unwrap().split_whitespace().nth(2).map(String::from);
    let _controller = Controller::spawn(cluster, &["--agent-retry-delay=1h", LONG_LEASE]);
    publish(cluster, &worker, &launch);
    let status = await_reason(cluster, &worker, "Connected");
    assert_eq!(status["connection"], json!({"state": "Connected"}));
    assert_eq!(column().unwrap(), "True");

    expire(cluster, &worker);
    assert_eq!(await_reason(cluster, &worker, "Retrying")["connection"]["attempts"], 0);
    for attempts in 1..=2 {
        make_due(cluster, &worker);
        await_object(cluster, &path, |it| it["status"]["connection"]["attempts"] == attempts);
    }
    let description = Vec::from_iter(kubectl("describe").split_whitespace()).join(" ");
    for part in
        ["Attempts: 2", "Next Attempt Time: 20", "Last Error:", "refused", "State: Retrying"]
    {
        assert!(description.contains(part), "{part}: {description}");
    }
    assert_eq!(column().unwrap(), "Unknown");

    make_due(cluster, &worker);
    let failed = await_reason(cluster, &worker, "Failed");
    assert_eq!(failed["connection"]["attempts"], 3);
    assert!(failed["connection"]["nextAttemptTime"].is_null(), "{failed}");
    await_event(cluster, "default", &worker.name, "AgentRecordsKept");
    assert_eq!((column().unwrap(), &failed["agent"]), ("False".into(), &status["agent"]));

    let agent = launch.spawn();
    assert_eq!(await_reason(cluster, &worker, "Connected")["connection"], status["connection"]);
    cluster.admin.delete(&path);
    await_reason(cluster, &worker, "Connected");

    drop(agent);
    cluster.admin.delete(&worker.lease_path());
    let unknown = await_reason(cluster, &worker, "NoLease");
    assert!(unknown["connection"].is_null() && unknown["conditions"][0]["status"] == "Unknown");
}

pub fn neither_rest_nor_a_restart_costs_a_write(cluster: &Cluster) {
    let ((alive, launch), (dead, its_launch)) =
        (storage_worker(cluster, "resting"), storage_worker(cluster, "long-dead"));
    let _agent = launch.spawn();
    publish(cluster, &dead, &its_launch);
    expire(cluster, &dead);
    let controller = Controller::spawn(cluster, &[]);
    await_reason(cluster, &alive, "Connected");
    await_reason(cluster, &dead, "Failed");
    let writes = || [&alive, &dead].map(|it| count(cluster, &it.storage_agent_path(), true));
    let before = writes();

    drop(controller);
    let controller = Controller::spawn(cluster, &["--rescan-interval=200ms"]);
    controller.await_ready();
    await_renewal(cluster, &alive);
    assert_eq!(writes(), before);
    assert_eq!(count(cluster, &alive.lease_path(), false), 0);
}

pub fn a_lagging_watch_shows_no_trouble(cluster: &Cluster) {
    let ((worker, launch), relay) = (storage_worker(cluster, "lagged"), Relay::start(cluster));
    publish(cluster, &worker, &launch);
    expire(cluster, &worker);
    // The list has the Lease as expired, and the watch never tells that it is renewed.
    let watch = relay.trap(&format!("GET {}?&watch=true", paths::LEASES));
    let read = format!("GET {} ", worker.lease_path());
    relay.refuse(&read);
    let _controller = Controller::spawn(cluster, &[&relay.flag, LONG_LEASE]);
    let _held = watch.caught();
    until("it takes the Lease for expired", || relay.count(&read) > 0);
    let _agent = launch.spawn();
    await_object(cluster, &worker.lease_path(), |it| {
        it["spec"]["renewTime"].as_str() > Some("2021")
    });
    relay.stop_refusing();
    await_reason(cluster, &worker, "Connected");
    assert_eq!(count(cluster, &worker.lease_path(), true), 0);
    assert_eq!(relay.count(&format!("PATCH {}", worker.storage_agent_path())), 1);
}

pub fn stuck_status_writes_delay_no_verdict(cluster: &Cluster) {
    let ((worker, launch), relay) = (storage_worker(cluster, "unshown"), Relay::start(cluster));
    publish(cluster, &worker, &launch);
    relay.refuse(&format!("PATCH {}", paths::STORAGE_AGENTS));
    let _controller = Controller::spawn(cluster, &[&relay.flag, LONG_LEASE]);
    until("a write has failed", || relay.count(&format!("PATCH {}", paths::STORAGE_AGENTS)) > 0);
    expire(cluster, &worker);
    worker.await_condition(CONDITIONS[0], "Unknown");
    relay.stop_refusing();
    await_reason(cluster, &worker, "Failed");
}

pub fn news_does_not_cut_a_backoff_short(cluster: &Cluster) {
    const EDITS: u32 = 40;
    let ((worker, launch), relay) = (storage_worker(cluster, "paced"), Relay::start(cluster));
    publish(cluster, &worker, &launch);
    expire(cluster, &worker);
    let read = format!("GET {} ", worker.lease_path());
    relay.refuse(&read);
    let _controller = Controller::spawn(cluster, &[&relay.flag, LONG_LEASE]);
    until("a read has failed", || relay.count(&read) > 0);
    for edit in 0..EDITS {
        patch_lease(cluster, &worker, json!({"metadata": {"labels": {"edit": edit.to_string()}}}));
        cluster.admin.get(&worker.lease_path());
    }
    // Twelve waits take over a minute.
    assert!(relay.count(&read) <= 12, "{}", relay.count(&read));
    relay.stop_refusing();
    worker.await_condition(CONDITIONS[0], "Unknown");
}
