//! A worker whose agent runs as inside simplyblock's DaemonSet.

use serde_json::json;

use super::{Cluster, NAMESPACE, Worker};
use crate::Launch;

/// The service account of simplyblock's DaemonSet, and of SPDK pods.
pub const HOSTED_ACCOUNT: &str = "simplyblock-storage-node-sa";

impl Cluster {
    /// Creates that account, with the rights that simplyblock's operator gives it.
    pub fn add_hosted_account(&self) {
        let rule = |group: &str, resource: &str, verbs: &str| {
            let verbs = Vec::from_iter(verbs.split(' '));
            json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
        };
        let (rbac, role) = ("rbac.authorization.k8s.io", "simplyblock-storage-node-role");
        let items = json!([
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": HOSTED_ACCOUNT}},
            {"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": role},
             "rules": [
                rule("", "pods", "get list watch create delete"),
                rule("batch", "jobs", "get list watch create delete"),
                rule("", "nodes", "get list watch update patch"),
            ]},
            {"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding",
             "metadata": {"name": role},
             "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role},
             "subjects": [{"kind": "ServiceAccount", "name": HOSTED_ACCOUNT, "namespace": NAMESPACE}]},
        ]);
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    }

    /// Like [`worker`](Self::worker), under the account of [`add_hosted_account`](Self::add_hosted_account).
    pub fn hosted_worker(&self, name: &str) -> Worker<'_> {
        self.worker_as(name, HOSTED_ACCOUNT)
    }
}

impl Worker<'_> {
    /// The agent as the DaemonSet starts it, but with this worker's folders and address.
    pub fn hosted_launch(&self) -> Launch {
        self.launch()
            .without("NODE_NAME")
            .env("SPDK_AGENT_HOSTED", "true")
            .env("HOSTNAME", &self.name)
            .flag("--health-socket", self.folder.join("health.sock"))
            .flag("--host-state-dir", self.folder.join("state"))
            .flag("--host-run-dir", self.folder.join("run"))
            // Never this machine's.
            .env("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/nonexistent")
    }
}
