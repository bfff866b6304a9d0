//! A PodRemediator, as an administrator handles it.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;

use crate::rig::{add_namespace, await_object, until};

const API: &str = "node-agent.storage.simplyblock.io/v1alpha1";
pub const REMEDIATORS: &str =
    "/apis/node-agent.storage.simplyblock.io/v1alpha1/namespaces/simplyblock/podremediators";

pub fn manifest(name: &str, spec: Value) -> Value {
    json!({"apiVersion": API, "kind": "PodRemediator", "metadata": {"name": name}, "spec": spec})
}

/// Dropping it asks for its deletion.
pub struct Remediator<'a> {
    cluster: &'a Cluster,
    pub path: String,
    pub uid: Value,
}

impl<'a> Remediator<'a> {
    pub fn create(cluster: &'a Cluster, name: &str, spec: Value) -> Self {
        let uid = cluster.admin.create(REMEDIATORS, manifest(name, spec))["metadata"]["uid"].take();
        Self { cluster, path: format!("{REMEDIATORS}/{name}"), uid }
    }

    /// One that acts in `namespace`, however many Nodes the other scenarios have failed.
    pub fn acting_in(cluster: &'a Cluster, name: &str, namespace: &str) -> Self {
        let spec = json!({"namespaces": [namespace], "dryRun": false, "maxUnhealthyNodes": 99});
        Self::create(cluster, name, spec)
    }

    /// Like that, in a new namespace of its own name.
    pub fn acting(cluster: &'a Cluster, name: &str) -> Self {
        add_namespace(cluster, name);
        Self::acting_in(cluster, name, name)
    }

    /// Changes the spec, and waits for a scan that goes by it.
    pub fn edit(&self, spec: Value) {
        let edited = self.cluster.admin.patch(&self.path, json!({"spec": spec}));
        await_object(self.cluster, &self.path, |it| {
            it["status"]["observedGeneration"] == edited["metadata"]["generation"]
        });
    }

    /// Waits until the condition `kind` has `reason`, and returns its status and message.
    #[track_caller]
    pub fn await_condition(&self, kind: &str, reason: &str) -> String {
        let find = |object: &Value| {
            let mut all = object["status"]["conditions"].as_array()?.iter();
            let found = all.find(|it| it["type"] == kind && it["reason"] == reason)?;
            Some(format!("{}: {}", found["status"].as_str()?, found["message"].as_str()?))
        };
        find(&await_object(self.cluster, &self.path, |it| find(it).is_some())).unwrap()
    }

    #[track_caller]
    pub fn await_gone(&self) {
        until("the PodRemediator is gone", || self.cluster.admin.get(&self.path).is_none());
    }

    #[track_caller]
    pub fn remove(&self) {
        self.cluster.admin.delete(&self.path);
        self.await_gone();
    }
}

impl Drop for Remediator<'_> {
    fn drop(&mut self) {
        let _ = self.cluster.admin.try_send("DELETE", &self.path, &Value::Null);
    }
}
