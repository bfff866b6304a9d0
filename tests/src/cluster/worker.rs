//! A Node, and the pod-bound token of its agent. No kubelet is needed for either.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::{AGENT_ACCOUNT, API_PORT, Audited, Cluster, paths, poll};
use crate::Launch;

/// A worker of a [`Cluster`].
#[derive(Debug)]
pub struct Worker<'a> {
    /// Its Node's name.
    pub name: String,
    /// Its Node's InternalIP. Slices take no loopback address, so nothing listens there.
    pub address: String,
    /// Where its agent listens.
    pub listen: IpAddr,
    /// A folder of its own, whose `host/` is the agent's `--host-root`.
    pub folder: PathBuf,
    /// Its agent's token.
    pub token: String,
    /// A kubeconfig file with that token.
    pub kubeconfig: PathBuf,
    cluster: &'a Cluster,
}

impl Cluster {
    /// Adds a Node that is ready, and an agent's pod on it.
    pub fn worker(&self, name: &str) -> Worker<'_> {
        self.worker_as(name, AGENT_ACCOUNT)
    }

    /// Like [`worker`](Self::worker), where the pod has another service account.
    pub fn worker_as(&self, name: &str, account: &str) -> Worker<'_> {
        let number = 11 + self.workers.fetch_add(1, Ordering::Relaxed);
        let (pod, address) = (format!("agent-{number}"), format!("198.51.100.{number}"));
        self.create_node(name, &address);
        let containers = json!([{"name": "agent", "image": "spdk-agent"}]);
        let spec =
            json!({"nodeName": name, "serviceAccountName": account, "containers": containers});
        self.admin.create(paths::PODS, json!({"metadata": {"name": pod}, "spec": spec}));
        let token = self.token(account, Some(&pod));
        let folder = self.sandbox.path(&pod);
        fs::create_dir_all(folder.join("host")).expect("create a worker's folder");
        Worker {
            name: name.to_owned(),
            address,
            listen: Ipv4Addr::new(127, 0, 0, number).into(),
            folder,
            kubeconfig: self.kubeconfig(&pod, &token, API_PORT),
            token,
            cluster: self,
        }
    }

    /// Creates a Node as a kubelet registers it.
    pub fn create_node(&self, name: &str, address: &str) -> Value {
        let status = json!({
            "addresses": [
                {"type": "Hostname", "address": "not-the-node-name"},
                {"type": "ExternalIP", "address": "192.0.2.1"},
                {"type": "InternalIP", "address": address},
            ],
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        self.admin.create(paths::NODES, json!({"metadata": {"name": name}, "status": status}))
    }
}

impl Worker<'_> {
    /// `spdk-agent run` on this worker, with no instance.
    pub fn launch(&self) -> Launch {
        Launch::daemon(&self.cluster.sandbox)
            .listen(self.listen)
            .env("NODE_NAME", &self.name)
            .env("KUBECONFIG", &self.kubeconfig)
            .flag("--host-root", self.folder.join("host"))
            .flag("--state-dir", self.folder.join("state"))
            .flag("--run-dir", self.folder.join("run"))
    }

    /// The path of its Node.
    pub fn path(&self) -> String {
        format!("{}/{}", paths::NODES, self.name)
    }

    /// Its Node.
    #[track_caller]
    pub fn node(&self) -> Value {
        self.cluster.admin.get(&self.path()).expect("the Node exists")
    }

    /// Patches its Node's status, as the admin.
    #[track_caller]
    pub fn patch_status(&self, status: Value) {
        self.cluster.admin.patch(&format!("{}/status", self.path()), json!({"status": status}));
    }

    /// One of its Node's conditions, or null.
    pub fn condition(&self, name: &str) -> Value {
        let node = self.node();
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == name).cloned().unwrap_or_default()
    }

    /// Waits until a condition has `status`, and returns it.
    #[track_caller]
    pub fn await_condition(&self, name: &str, status: &str) -> Value {
        poll(&format!("{name} is {status} on {}", self.name), || {
            Some(self.condition(name)).filter(|condition| condition["status"] == status)
        })
    }

    /// The path of its agent's Lease.
    pub fn lease_path(&self) -> String {
        format!("{}/{}", paths::LEASES, self.name)
    }

    /// The path of its StorageAgent.
    pub fn storage_agent_path(&self) -> String {
        format!("{}/{}", paths::STORAGE_AGENTS, self.name)
    }

    /// The requests made with its token so far.
    pub fn requests(&self) -> Vec<Audited> {
        self.cluster.requests().into_iter().filter(|request| request.node == self.name).collect()
    }
}
