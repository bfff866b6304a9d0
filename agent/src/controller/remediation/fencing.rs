//! What medik8s's resources say of a Node's outage.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::k8s::conditions;

const NODE_NAME_KEY: &str = "remediation.medik8s.io/node-name";
pub const FENCED_PHASE: &str = "Fencing-Completed";

/// A SelfNodeRemediation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fencing {
    pub name: String,
    pub uid: String,
    pub node: String,
    pub is_complete: bool,
    /// Its `timeAssumedRebooted` says nothing: the Node may have come back and failed again by then.
    pub created: Option<Timestamp>,
}

impl Fencing {
    /// `None` for one that is being deleted, which is how NodeHealthCheck calls it off.
    pub fn decode(object: &DynamicObject) -> Option<Self> {
        let named = object.annotations().get(NODE_NAME_KEY).or(object.labels().get(NODE_NAME_KEY));
        let status = &object.data["status"];
        object.metadata.deletion_timestamp.is_none().then(|| Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            node: named.cloned().unwrap_or_else(|| object.name_any()),
            is_complete: status["phase"] == FENCED_PHASE,
            created: object.creation_timestamp().map(|time| time.0),
        })
    }
}

/// One stretch of time in which a Node is not ready.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outage {
    node: String,
    since: Option<Timestamp>,
}

impl Outage {
    /// `None` if the Node is ready.
    pub fn of(node: &Node) -> Option<Self> {
        let ready = conditions::find(node, "Ready");
        let since = ready.and_then(|ready| Some(ready.last_transition_time.as_ref()?.0));
        (ready.is_none_or(|ready| ready.status != "True"))
            .then(|| Self { node: node.name_any(), since })
    }

    /// The furthest one of this outage. One from before it has fenced a Node that has run since.
    pub fn fencing<'a>(&self, all: &'a [Fencing]) -> Option<&'a Fencing> {
        let current = all.iter().filter(|it| it.node == self.node && it.created >= self.since);
        current.max_by_key(|it| (it.is_complete, &it.uid))
    }

    /// Differs for the next outage, even if nobody saw the Node ready in between.
    pub fn id(&self, fencing: &Fencing) -> String {
        let since = self.since.map_or("unknown".into(), |since| since.to_string());
        format!("v1/{since}/{}", fencing.uid)
    }
}
