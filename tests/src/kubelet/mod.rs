//! Kubelets: a real one with containerd, and a stand-in for SPDK pods.

mod images;
mod real;
mod stand_in;

pub use real::{Kubelet, NODE_ADDRESS};
use serde_json::json;
pub use stand_in::{Pace, StandIn};

use crate::cluster::{Cluster, NAMESPACE};

/// Creates the service account of SPDK pods, as simplyblock's operator does.
pub fn allow_spdk_pods(cluster: &Cluster) {
    let account = json!({"metadata": {"name": "simplyblock-storage-node-sa"}});
    let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts");
    let reply = cluster.admin.send("POST", &path, &account);
    assert!(matches!(reply.status, 201 | 409), "{reply:?}");
}
