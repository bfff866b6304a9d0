//! What medik8s's remediations say of a Node.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

const NODE_NAME_KEY: &str = "remediation.medik8s.io/node-name";
const TIMED_OUT_KEY: &str = "remediation.medik8s.io/nhc-timed-out";
/// On a Node: its Machine, as `namespace/name`.
pub const MACHINE_KEY: &str = "machine.openshift.io/machine";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fencer {
    SelfNode,
    FenceAgents,
    MachineDeletion,
}

impl Fencer {
    pub const ALL: [Self; 3] = [Self::SelfNode, Self::FenceAgents, Self::MachineDeletion];

    pub fn group(self) -> &'static str {
        match self {
            Self::SelfNode => "self-node-remediation.medik8s.io",
            Self::FenceAgents => "fence-agents-remediation.medik8s.io",
            Self::MachineDeletion => "machine-deletion-remediation.medik8s.io",
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::SelfNode => "SelfNodeRemediation",
            Self::FenceAgents => "FenceAgentsRemediation",
            Self::MachineDeletion => "MachineDeletionRemediation",
        }
    }

    fn target(self, object: &DynamicObject) -> Target {
        let annotated = object.annotations().get(NODE_NAME_KEY);
        let machine = object.owner_references().iter().find(|owner| owner.kind == "Machine");
        let named = match (self, machine) {
            (Self::SelfNode, _) => annotated.or(object.labels().get(NODE_NAME_KEY)),
            (Self::FenceAgents, _) => annotated,
            (Self::MachineDeletion, None) => None,
            (Self::MachineDeletion, Some(machine)) => {
                let namespace = object.namespace().unwrap_or_default();
                return Target::Machine(format!("{namespace}/{}", machine.name));
            }
        };
        Target::Node(named.cloned().unwrap_or_else(|| object.name_any()))
    }

    fn progress(self, object: &DynamicObject) -> Progress {
        let status = &object.data["status"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let succeeded = conditions.find(|it| it["type"] == "Succeeded").unwrap_or(&Value::Null);
        let reason = succeeded["reason"].as_str().unwrap_or_default();
        if object.annotations().contains_key(TIMED_OUT_KEY) {
            return Progress::Failed;
        }
        match (self, succeeded["status"].as_str(), reason, status["phase"].as_str()) {
            (_, Some("False"), ..) if reason.ends_with("NodeNotFound") => Progress::NodeMissing,
            (_, Some("False"), ..) => Progress::Failed,
            (Self::SelfNode, .., Some("Reboot-Completed")) => Progress::Rebooted,
            (Self::SelfNode, .., Some("Fencing-Completed"))
            | (Self::FenceAgents, Some("True"), "RemediationFinishedSuccessfully", _)
            | (Self::MachineDeletion, Some("True"), "MachineDeleted", _) => Progress::Finished,
            _ => Progress::Running,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Running,
    /// The Node has fenced itself, and its workloads are still to be deleted.
    Rebooted,
    Finished,
    /// The fencer cannot find the Node. That overwrites an earlier success.
    NodeMissing,
    /// It has failed, or NodeHealthCheck has timed it out.
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Target {
    Node(String),
    Machine(String),
}

/// A remediation of any of the fencers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fencing {
    pub fencer: Fencer,
    pub name: String,
    pub uid: String,
    target: Target,
    pub progress: Progress,
    /// Its `timeAssumedRebooted` says nothing: the Node may have come back and failed again by then.
    pub created: Option<Timestamp>,
}

impl Fencing {
    /// `None` for one that is being deleted, which is how NodeHealthCheck calls it off.
    pub fn decode(fencer: Fencer, object: &DynamicObject) -> Option<Self> {
        object.metadata.deletion_timestamp.is_none().then(|| Self {
            fencer,
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            target: fencer.target(object),
            progress: fencer.progress(object),
            created: object.creation_timestamp().map(|time| time.0),
        })
    }

    /// One that is older than the Node was for an earlier Node of that name.
    pub fn is_for(&self, node: &Node) -> bool {
        self.names(&node.name_any(), node.annotations().get(MACHINE_KEY))
            && self.created >= node.creation_timestamp().map(|time| time.0)
    }

    pub fn names(&self, node: &str, machine: Option<&String>) -> bool {
        match &self.target {
            Target::Node(name) => name == node,
            Target::Machine(name) => Some(name) == machine,
        }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.progress, Progress::NodeMissing | Progress::Failed)
    }
}

impl std::fmt::Display for Fencing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} {}", self.fencer.kind(), self.name)
    }
}
