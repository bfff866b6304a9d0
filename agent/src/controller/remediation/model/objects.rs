//! The objects of a story, as the API server would send them.

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::super::fencing::Fencer;

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

pub fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// `home` is alone in its zone, and the other's host name label is `home`.
pub fn node(name: &str, created: i64, status: &str, since: i64) -> Node {
    let host = if name == "home" { "h" } else { "home" };
    let labels = json!({HOSTNAME: host, ZONE: host, "topology.lvms.io/node": host, "rack": "r"});
    let uid = format!("{name}-{created}");
    object(json!({
        "metadata": {"name": name, "uid": uid, "labels": labels, "creationTimestamp": at(created)},
        "status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": at(since)}]},
    }))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Running,
    Finished,
    Failed,
    /// It had finished, and NodeHealthCheck gave up on it all the same.
    TimedOut,
    NodeNotFound,
}

/// A remediation of `home`, whose uid is the time of its creation.
pub fn remediation(fencer: Fencer, created: i64, outcome: Outcome) -> DynamicObject {
    let success = match fencer {
        Fencer::SelfNode => "RemediationFinished",
        Fencer::FenceAgents => "RemediationFinishedSuccessfully",
        Fencer::MachineDeletion => "MachineDeleted",
    };
    let (status, reason, phase) = match outcome {
        Outcome::Running => ("Unknown", "RemediationStarted", "Pre-Reboot-Completed"),
        Outcome::Finished | Outcome::TimedOut => ("True", success, "Fencing-Completed"),
        Outcome::Failed => ("False", "RemediationFailed", "Pre-Reboot-Completed"),
        Outcome::NodeNotFound => ("False", "RemediationFinishedNodeNotFound", ""),
    };
    let timed_out = json!({"remediation.medik8s.io/nhc-timed-out": "then"});
    let annotations = (outcome == Outcome::TimedOut).then_some(timed_out);
    let (uid, created) = (created.to_string(), at(created));
    object(json!({
        "metadata": {"name": "home", "uid": uid, "creationTimestamp": created, "annotations": annotations},
        "status": {"phase": phase, "conditions": [{"type": "Succeeded", "status": status, "reason": reason}]},
    }))
}

/// Volumes, and whether each is local to `home`.
pub fn volumes() -> Vec<(PersistentVolume, bool)> {
    let term = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let pin = |key, value| term(key, "In", &[value]);
    let by_name =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["home"]}]});
    let csi = |driver| json!({"csi": {"driver": driver, "volumeHandle": "v"}});
    let local = json!({"local": {"path": "/d"}});
    let taken = json!({"local": {"path": "/d"}, "claimRef": {"name": "data", "uid": "earlier"}});
    let table = [
        (local.clone(), vec![pin(HOSTNAME, "h")], true),
        (local.clone(), vec![by_name], true),
        (json!({"hostPath": {"path": "/d"}}), vec![pin(HOSTNAME, "h")], true),
        (csi("lvms"), vec![pin("topology.lvms.io/node", "h"), pin(HOSTNAME, "h")], true),
        (local.clone(), vec![], false),
        (local.clone(), vec![pin(ZONE, "h")], false),
        (local.clone(), vec![pin("rack", "r")], false),
        (local.clone(), vec![pin(HOSTNAME, "gone")], false),
        (local.clone(), vec![term(HOSTNAME, "NotIn", &["h"])], false),
        (local, vec![term(HOSTNAME, "In", &["h", "gone"])], false),
        (taken, vec![pin(HOSTNAME, "h")], false),
        (csi("ebs"), vec![pin(ZONE, "h")], false),
        (csi("replicated"), vec![pin(HOSTNAME, "h"), pin(HOSTNAME, "home")], false),
        (csi("replicated"), vec![pin(HOSTNAME, "h"), pin(ZONE, "h")], false),
        (csi("csi.simplyblock.io"), vec![pin(HOSTNAME, "h")], false),
        (json!({"nfs": {"server": "s", "path": "/d"}}), vec![pin(HOSTNAME, "h")], false),
    ];
    let build = |(mut spec, terms, is_local): (Value, Vec<Value>, bool)| {
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": terms}});
        (object(json!({"metadata": {"uid": "volume"}, "spec": spec})), is_local)
    };
    table.map(build).into()
}
