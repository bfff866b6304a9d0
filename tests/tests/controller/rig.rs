//! The controller as a process, and ways to wait for what it does.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, paths};
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::{Metrics, OPS_PORT, Process, agent_binary, eventually, run};

/// The namespaces that controllers remediate.
pub const APPS: &str = "apps";
pub const MORE_APPS: &str = "more-apps";
/// The controller has the rights there, and is not told to use them.
pub const UNLISTED: &str = "unlisted";
pub const STORAGE_NODES: &str =
    "/apis/storage.simplyblock.io/v1alpha2/namespaces/simplyblock/storagenodes";

/// The scenarios that share a controller find it here.
pub const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);

/// It takes longer to start with, but a busy machine does not end the term in the middle of a step.
pub const LONG_LEASE: &str = "--leader-lease-duration=15s";

fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn apply(cluster: &Cluster, path: &str, flags: &[&str]) {
    run(cluster
        .kubectl()
        .args(["apply", "--server-side", "--filename"])
        .arg(file(path))
        .args(flags))
    .success();
}

/// Lets the controller remediate in `namespace`.
pub fn grant(cluster: &Cluster, namespace: &str) {
    apply(cluster, "manifests/controller-remediation.yaml", &["--namespace", namespace]);
}

/// Adds a namespace in which the controller has the rights to remediate.
pub fn add_namespace(cluster: &Cluster, name: &str) {
    cluster.admin.create("/api/v1/namespaces", json!({"metadata": {"name": name}}));
    grant(cluster, name);
    await_object(cluster, &format!("/api/v1/namespaces/{name}/serviceaccounts/default"), |_| true);
}

/// Like `eventually`, at a pace that leaves the API server time for the controller.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || {
        let holds = condition();
        sleep(Duration::from_millis(if holds { 0 } else { 150 }));
        holds
    });
}

#[track_caller]
pub fn await_object(cluster: &Cluster, path: &str, is_right: impl Fn(&Value) -> bool) -> Value {
    let mut found = None;
    until(&format!("{path} is as expected"), || {
        found = cluster.admin.get(path).filter(&is_right);
        found.is_some()
    });
    found.unwrap()
}

pub fn events(cluster: &Cluster, namespace: &str, object: &str, reason: &str) -> Vec<Value> {
    let selector = format!("involvedObject.name={object},reason={reason}");
    cluster.admin.list(&format!("/api/v1/namespaces/{namespace}/events?fieldSelector={selector}"))
}

/// Waits for an Event, and returns its message.
#[track_caller]
pub fn await_event(cluster: &Cluster, namespace: &str, object: &str, reason: &str) -> String {
    let find = || events(cluster, namespace, object, reason).pop();
    until(&format!("{object} has the Event {reason}"), || find().is_some());
    find().unwrap()["message"].as_str().unwrap().to_owned()
}

pub fn scrape(address: Ipv4Addr) -> Metrics {
    Metrics { text: Endpoint::at((address, OPS_PORT)).get("/metrics").body }
}

pub struct Controller {
    pub process: Process,
    pub address: Ipv4Addr,
}

/// How many are running.
static RUNNING: AtomicU8 = AtomicU8::new(0);

impl Controller {
    /// Starts one. It rescans only once an hour, so all that it does shows that a watch woke it.
    pub fn spawn(cluster: &Cluster, flags: &[&str]) -> Self {
        let number = RUNNING.fetch_add(1, Ordering::Relaxed);
        if number == 0 {
            // That spares the wait for a killed leader's Lease to expire.
            let lease = format!("{}/spdk-agent-controller", paths::LEASES);
            cluster.admin.send("DELETE", &lease, &Value::Null);
        }
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + u32::from(number));
        let mut command = cluster.sandbox.command(agent_binary());
        (command
            .arg("controller")
            .env("KUBECONFIG", cluster.sandbox.path("controller.kubeconfig")))
        .arg(format!("--listen={address}"))
        .arg(format!("--remediate-namespaces={APPS},{MORE_APPS}"))
        .args(["--leader-lease-duration=6s", "--agent-retry-delay=100ms", "--rescan-interval=1h"]);
        let mut controller = Self { process: Process::spawn(command.args(flags)), address };
        eventually("the controller listens", || {
            controller.process.assert_running();
            controller.ops().is_open()
        });
        controller
    }

    /// Starts one with `--dry-run=false`.
    pub fn acting(cluster: &Cluster, flags: &[&str]) -> Self {
        Self::spawn(cluster, &[&["--dry-run=false"], flags].concat())
    }

    pub fn ops(&self) -> Endpoint {
        Endpoint::at((self.address, OPS_PORT))
    }

    pub fn is_leader(&self) -> bool {
        scrape(self.address).sum("spdk_agent_controller_leader", &[]) == 1.0
    }

    /// Waits until it has finished a scan, and lacks nothing.
    #[track_caller]
    pub fn await_ready(&self) {
        until("remediation is ready", || {
            let part = [("part", "remediation")];
            scrape(self.address).values("spdk_agent_controller_part_ready", &part) == [1.0]
                && self.ops().get("/readyz").status == 200
        });
    }

    /// Waits until `/readyz` fails with `cause`.
    #[track_caller]
    pub fn await_unready(&self, cause: &str) {
        until(&format!("/readyz says: {cause}"), || {
            let reply = self.ops().get("/readyz");
            reply.status == 503 && reply.body.trim_end().contains(cause)
        });
        assert_eq!(self.ops().get("/livez").status, 200);
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}
