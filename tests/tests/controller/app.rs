//! A Node with claims on it. The test plays the kubelet, medik8s and the application's operator.

use std::cell::Cell;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, paths};

use crate::rig::{APPS, await_event, await_object, events, until};

pub const STUCK: &str = "remediation.openstack.org/pvc-stuck-on-node";
pub const CONSENT: &str = "remediation.openstack.org/safe-to-delete";
pub const REQUEST_ID: &str = "remediation.openstack.org/request-id";
pub const CONSENT_ID: &str = "remediation.openstack.org/consent-id";
pub const REMEDIATOR: &str = "remediation.openstack.org/remediator-uid";
pub const RECORD: &str = "storage.simplyblock.io/stuck-record";
pub const OUTAGE: &str = "storage.simplyblock.io/stuck-in-outage";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REMEDIATION_API: &str = "self-node-remediation.medik8s.io/v1alpha1";
const FENCINGS: &str =
    "/apis/self-node-remediation.medik8s.io/v1alpha1/namespaces/default/selfnoderemediations";

/// Dropping it deletes the Node, which then no longer counts against the budget.
pub struct Host<'a> {
    pub name: String,
    cluster: &'a Cluster,
    transitions: Cell<u32>,
}

impl<'a> Host<'a> {
    /// It is alone in its zone. Its labels' value is not its name.
    pub fn new(cluster: &'a Cluster, name: &str) -> Self {
        let host = Self { name: name.to_owned(), cluster, transitions: Cell::new(0) };
        let metadata =
            json!({"name": name, "labels": {HOSTNAME: host.label(), ZONE: host.label()}});
        cluster.admin.create(paths::NODES, json!({"metadata": metadata}));
        host.set_ready("True");
        host
    }

    fn label(&self) -> String {
        format!("label-of-{}", self.name)
    }

    pub fn set_ready(&self, status: &str) {
        self.set_ready_in(2020, status);
    }

    /// With a time after that of every fencing so far, as it is in a real cluster.
    pub fn set_ready_after_fencing(&self, status: &str) {
        self.set_ready_in(2990, status);
    }

    fn set_ready_in(&self, year: u32, status: &str) {
        self.transitions.set(self.transitions.get() + 1);
        let since = format!("{year}-01-01T00:{:02}:00Z", self.transitions.get());
        self.patch_ready(json!({"type": "Ready", "status": status, "lastTransitionTime": since}));
    }

    pub fn patch_ready(&self, condition: Value) {
        let path = format!("{}/status", self.path());
        self.cluster.admin.patch(&path, json!({"status": {"conditions": [condition]}}));
    }

    /// Creates a SelfNodeRemediation with `metadata`, and returns its path.
    pub fn remediate(&self, metadata: Value) -> String {
        let (kind, status) = ("SelfNodeRemediation", json!({"phase": "Pre-Reboot-Completed"}));
        let object = json!({"apiVersion": REMEDIATION_API, "kind": kind, "metadata": metadata, "status": status});
        let created = self.cluster.admin.create(FENCINGS, object);
        format!("{FENCINGS}/{}", created["metadata"]["name"].as_str().unwrap())
    }

    /// As NodeHealthCheck does it: under a name with a random suffix.
    pub fn start_fencing(&self) -> String {
        let annotations = json!({"remediation.medik8s.io/node-name": self.name});
        self.remediate(
            json!({"generateName": format!("{}-", self.name), "annotations": annotations}),
        )
    }

    pub fn complete(&self, fencing: &str) {
        self.cluster.admin.patch(fencing, json!({"status": {"phase": "Fencing-Completed"}}));
    }

    pub fn path(&self) -> String {
        format!("{}/{}", paths::NODES, self.name)
    }

    /// Fails, and is fenced.
    pub fn die(&self) -> String {
        self.set_ready("Unknown");
        let fencing = self.start_fencing();
        self.complete(&fencing);
        fencing
    }

    /// A claim on a `local` volume, named after the Node, and its pod.
    pub fn local_claim(&self) -> Claim<'a> {
        self.local_claim_in(APPS)
    }

    pub fn local_claim_in(&self, namespace: &'a str) -> Claim<'a> {
        self.claim_with_pod_on(namespace, &self.name)
    }

    /// Like that, with a pod that has no Node yet. Such a pod does not keep a deleted claim.
    pub fn unscheduled_claim(&self) -> Claim<'a> {
        self.claim_with_pod_on(APPS, "")
    }

    fn claim_with_pod_on(&self, namespace: &'a str, node: &str) -> Claim<'a> {
        self.claim(namespace, &self.name, json!({"local": {"path": "/data"}}), HOSTNAME)
            .with_pod(node)
    }

    /// A claim on a volume of `source`, which is tied to this Node's value of the label `key`.
    pub fn claim(&self, namespace: &'a str, name: &str, mut source: Value, key: &str) -> Claim<'a> {
        let mut spec = claim_spec();
        spec["volumeName"] = name.into();
        let claims = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
        let claim =
            self.cluster.admin.create(&claims, json!({"metadata": {"name": name}, "spec": spec}));
        let uid = claim["metadata"]["uid"].clone();

        let pin = json!({"key": key, "operator": "In", "values": [self.label()]});
        source["nodeAffinity"] =
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [pin]}]}});
        source["accessModes"] = spec["accessModes"].take();
        source["capacity"] = json!({"storage": "1Gi"});
        source["claimRef"] = json!({"namespace": namespace, "name": name, "uid": uid});
        let volume = json!({"metadata": {"name": name}, "spec": source});
        self.cluster.admin.create("/api/v1/persistentvolumes", volume);
        let path = format!("{claims}/{name}");
        Claim { cluster: self.cluster, namespace, name: name.to_owned(), path, uid }
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        let _ = self.cluster.admin.try_send("DELETE", &self.path(), &Value::Null);
    }
}

pub fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

pub struct Claim<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    pub name: String,
    pub path: String,
    pub uid: Value,
}

impl Claim<'_> {
    /// Adds a pod of its own name on `node`.
    pub fn with_pod(self, node: &str) -> Self {
        self.add_pod(&self.name, node);
        self
    }

    pub fn add_pod(&self, name: &str, node: &str) {
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}]);
        let containers = json!([{"name": "db", "image": "db"}]);
        let spec = json!({"nodeName": node, "containers": containers, "volumes": volumes});
        let pods = format!("/api/v1/namespaces/{}/pods", self.namespace);
        self.cluster.admin.create(&pods, json!({"metadata": {"name": name}, "spec": spec}));
    }

    pub fn pod_path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/pods/{name}", self.namespace)
    }

    pub fn annotate(&self, annotations: Value) {
        self.cluster.admin.patch(&self.path, json!({"metadata": {"annotations": annotations}}));
    }

    /// As older operators do it.
    pub fn consent(&self) {
        self.annotate(json!({CONSENT: "true"}));
    }

    /// Waits for a request, consents to it as today's operators do, and returns its id.
    #[track_caller]
    pub fn answer(&self) -> Value {
        let id = self.await_annotations(|it| it[REQUEST_ID].is_string())[REQUEST_ID].take();
        self.annotate(json!({CONSENT: "true", CONSENT_ID: id}));
        id
    }

    pub fn annotations(&self) -> Value {
        self.cluster.admin.get(&self.path).unwrap()["metadata"]["annotations"].take()
    }

    /// Waits until its annotations are right, and returns them.
    #[track_caller]
    pub fn await_annotations(&self, are_right: impl Fn(&Value) -> bool) -> Value {
        let is_right = |claim: &Value| are_right(&claim["metadata"]["annotations"]);
        await_object(self.cluster, &self.path, is_right)["metadata"]["annotations"].take()
    }

    #[track_caller]
    pub fn await_mark(&self) -> Value {
        self.await_annotations(|annotations| annotations[STUCK].is_string())
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        events(self.cluster, self.namespace, &self.name, reason)
    }

    #[track_caller]
    pub fn await_event(&self, reason: &str) -> String {
        await_event(self.cluster, self.namespace, &self.name, reason)
    }

    /// Like [`Self::await_hold`], for a reason that it may have given before with another `cause`.
    #[track_caller]
    pub fn await_cause(&self, reason: &str, cause: &str) {
        let tells = |event: &Value| event["message"].as_str().is_some_and(|it| it.contains(cause));
        until(&format!("{reason} tells: {cause}"), || self.events(reason).iter().any(tells));
        self.assert_intact();
    }

    /// Waits until the controller says why it holds back, and checks that it does.
    #[track_caller]
    pub fn await_hold(&self, reason: &str) {
        self.await_event(reason);
        self.assert_intact();
    }

    pub fn is_deleted(&self) -> bool {
        self.cluster.admin.get(&self.path).is_none_or(|claim| {
            claim["metadata"]["uid"] != self.uid
                || claim["metadata"]["deletionTimestamp"].is_string()
        })
    }

    pub fn has_pod(&self) -> bool {
        self.cluster.admin.get(&self.pod_path(&self.name)).is_some()
    }

    #[track_caller]
    pub fn assert_intact(&self) {
        assert!(!self.is_deleted() && self.has_pod(), "{} or its pod was deleted", self.name);
    }

    /// Waits until it is really gone, and its pod too.
    #[track_caller]
    pub fn await_gone(&self) {
        until(&format!("{} is gone", self.name), || {
            self.cluster.admin.get(&self.path).is_none() && !self.has_pod()
        });
    }
}
