//! A cluster with what the controller works on.

use std::borrow::Borrow;

use serde_json::json;
use spdk_agent_tests::Process;
use spdk_agent_tests::cluster::{API_PORT, Cluster};

use crate::app::REMEDIATION_API;
use crate::relay::{PLAIN_PORT, plain_proxy};
use crate::rig::*;

pub struct Stage {
    _controller: Option<Controller>,
    _helpers: [Process; 2],
    cluster: Cluster,
}

impl Stage {
    pub fn without_medik8s() -> Self {
        let cluster = Cluster::enter();
        Self { _controller: None, _helpers: prepare(&cluster), cluster }
    }

    pub fn with_medik8s() -> Self {
        let stage = Self::without_medik8s();
        install_health_check(&stage.cluster);
        install_template(&stage.cluster);
        stage
    }

    pub fn with_a_controller() -> Self {
        let stage = Self::with_medik8s();
        let flags = ["--max-unhealthy-nodes=99", LONG_LEASE];
        Self { _controller: Some(Controller::acting(&stage.cluster, &flags)), ..stage }
    }
}

impl Borrow<Cluster> for Stage {
    fn borrow(&self) -> &Cluster {
        &self.cluster
    }
}

/// Also installs medik8s's CRDs.
pub fn install_health_check(cluster: &Cluster) {
    apply(cluster, "tests/fixtures/controller/medik8s.yaml", &[]);
    install(cluster, "remediation.medik8s.io/v1alpha1", "", "NodeHealthCheck");
}

pub fn install_template(cluster: &Cluster) {
    install(cluster, REMEDIATION_API, "/namespaces/default", "SelfNodeRemediationTemplate");
}

fn install(cluster: &Cluster, api: &str, scope: &str, kind: &str) {
    let collection = format!("/apis/{api}{scope}/{}s", kind.to_lowercase());
    let object = json!({"apiVersion": api, "kind": kind, "metadata": {"name": "workers"}});
    until("the CRD is served", || cluster.admin.send("POST", &collection, &object).status == 201);
}

/// Returns the processes that must last as long as the cluster.
fn prepare(cluster: &Cluster) -> [Process; 2] {
    // What really keeps a claim while a pod has it, and what makes the next of each.
    let manager = Process::spawn(
        (cluster.command("kube-controller-manager"))
            .args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"])
            .arg(cluster.admin_kubeconfig())
            .arg("--controllers=pvc-protection,statefulset"),
    );
    apply(cluster, "manifests/controller.yaml", &[]);
    apply(cluster, "tests/fixtures/controller/storage-nodes.yaml", &[]);
    for name in [APPS, MORE_APPS, UNLISTED] {
        add_namespace(cluster, name);
    }
    let token = cluster.token("spdk-agent-controller", None);
    let kubeconfig = cluster.kubeconfig("controller", &token, API_PORT);
    [manager, plain_proxy(cluster, &kubeconfig, PLAIN_PORT)]
}
