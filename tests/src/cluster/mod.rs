//! A real Kubernetes control plane inside a sandbox, with the shipped manifests and cluster DNS.
//!
//! Starting one takes seconds of CPU, so a [`Suite`](crate::Suite) runs several scenarios on it,
//! each with a [`Worker`] of its own.

mod api;
mod audit;
mod control_plane;
mod dns;
mod hosted;
pub mod paths;
mod storage_agents;
mod worker;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicU8;
use std::thread;
use std::time::Duration;

pub use api::{Api, Reply};
pub use audit::Audited;
use control_plane::ControlPlane;
pub use control_plane::{API_PORT, API_SERVICE_ADDRESS};
pub use hosted::HOSTED_ACCOUNT;
use serde_json::{Value, json};
pub use worker::Worker;

use crate::{Sandbox, eventually, run, tool, wait_for};

/// The namespace of the manifests.
pub const NAMESPACE: &str = "simplyblock";
/// The Service of the RPC ports.
pub const PROXY_SERVICE: &str = "simplyblock-spdk-proxy";
/// The Service of the node API.
pub const NODE_API_SERVICE: &str = "simplyblock-storage-node-api";
/// The service account of a storage worker's agent.
pub const AGENT_ACCOUNT: &str = "spdk-agent";

/// What [`Cluster::start`] applies, from `manifests/`.
const MANIFESTS: [&str; 5] =
    ["crds.yaml", "rbac.yaml", "spdk-pods.yaml", "admission-policy.yaml", "services.yaml"];

/// Like [`wait_for`], with longer pauses: each look costs the API server a TLS handshake.
#[track_caller]
pub fn poll<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    wait_for(what, || {
        probe().or_else(|| {
            thread::sleep(Duration::from_millis(100));
            None
        })
    })
}

/// etcd, the API server, the controller manager and CoreDNS. Dropping it stops them.
#[derive(Debug)]
pub struct Cluster {
    /// The sandbox that it runs in.
    pub sandbox: Sandbox,
    /// The API, with all rights.
    pub admin: Api,
    control_plane: ControlPlane,
    workers: AtomicU8,
}

impl Cluster {
    /// Starts a cluster that has our namespace, and nothing else of ours.
    pub fn bare(sandbox: &Sandbox) -> Self {
        let control_plane = ControlPlane::start(sandbox);
        let admin = control_plane.admin.clone();
        admin.create("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE}}));
        Self { sandbox: sandbox.clone(), admin, control_plane, workers: AtomicU8::new(0) }
    }

    /// Starts a cluster with the shipped RBAC, admission policy and Services in force.
    pub fn start(sandbox: &Sandbox) -> Self {
        let cluster = Self::bare(sandbox);
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../manifests");
        let mut apply = cluster.kubectl();
        apply.args(["apply", "--server-side"]);
        for name in MANIFESTS {
            apply.arg("--filename").arg(folder.join(name));
        }
        run(&mut apply).success();
        cluster.await_policy();
        cluster
    }

    /// Like [`start`](Self::start), in a sandbox of its own.
    pub fn enter() -> Self {
        Self::start(&Sandbox::enter())
    }

    /// Waits until the admission policy is enforced, which is a moment after it was applied.
    pub fn await_policy(&self) {
        let agent = self.admin.with_token(&self.token(AGENT_ACCOUNT, None));
        let event = json!({"metadata": {"name": "trial"}, "involvedObject": {"kind": "Node"}});
        // The last policy in the file.
        eventually("the admission policy is enforced", || {
            let reply = agent.send("POST", &format!("{}?dryRun=All", paths::NODE_EVENTS), &event);
            reply.message().contains("ValidatingAdmissionPolicy")
        });
    }

    /// Kills the API server. etcd keeps its data.
    pub fn stop_api_server(&self) {
        self.control_plane.stop_api_server();
    }

    /// Starts it again, and waits until it is ready.
    pub fn start_api_server(&self) {
        self.control_plane.start_api_server();
    }

    /// One of the Kubernetes programs, such as `helm`, with the admin's kubeconfig.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.sandbox.command(tool(format!("kubernetes/bin/{program}")));
        command.env("KUBECONFIG", self.admin_kubeconfig());
        command
    }

    /// `kubectl`, as the admin.
    pub fn kubectl(&self) -> Command {
        self.command("kubectl")
    }

    /// Applies YAML or JSON, as the admin.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let file = tempfile::NamedTempFile::new().expect("create a manifest");
        std::fs::write(&file, manifest).expect("write a manifest");
        run(self.kubectl().args(["apply", "--server-side", "--filename"]).arg(file.path()))
            .success();
    }

    /// The admin's kubeconfig file.
    pub fn admin_kubeconfig(&self) -> &Path {
        &self.control_plane.admin_kubeconfig
    }

    /// The file of the certificate that the API server's is signed with.
    pub fn authority(&self) -> &Path {
        self.control_plane.authority.certificate()
    }

    /// Writes a kubeconfig file for `token` and an API server on `port`.
    pub fn kubeconfig(&self, name: &str, token: &str, port: u16) -> PathBuf {
        control_plane::write_kubeconfig(&self.sandbox, self.authority(), name, token, port)
    }

    /// A token of a service account in our namespace. With `pod` it names that pod's Node.
    #[track_caller]
    pub fn token(&self, account: &str, pod: Option<&str>) -> String {
        let pod = pod.map(|pod| json!({"apiVersion": "v1", "kind": "Pod", "name": pod}));
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let request = self.admin.create(&path, json!({"spec": {"boundObjectRef": pod}}));
        request["status"]["token"].as_str().expect("a token").to_owned()
    }

    /// The Events about a Node.
    pub fn node_events(&self, node: &str) -> Vec<Value> {
        self.admin.list(&format!("{}?fieldSelector=involvedObject.name={node}", paths::NODE_EVENTS))
    }
}
