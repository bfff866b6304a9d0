//! What medik8s's resources say of a Node's outage.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::k8s::publish::conditions;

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
    /// The Ready condition's status now: `False`, `Unknown`, or none.
    status: Option<String>,
    since: Option<Timestamp>,
    /// The condition's earlier transitions within this outage, oldest first.
    earlier: Vec<Option<Timestamp>>,
}

impl Outage {
    /// What the Node alone tells of it. `None` if it is ready.
    pub fn of(node: &Node) -> Option<Self> {
        let ready = conditions::find(node, "Ready");
        let changed = ready.and_then(|ready| ready.last_transition_time.clone());
        let status = ready.map(|ready| ready.status.clone());
        (status.as_deref() != Some("True")).then(|| Self {
            node: node.name_any(),
            status,
            since: changed.or(node.creation_timestamp()).map(|time| time.0),
            earlier: Vec::new(),
        })
    }

    /// Joins it to the outage of the Node's version right `before`.
    pub fn after(self, before: Option<Self>) -> Self {
        match before {
            Some(before) if before.ends_as(&self) => before,
            Some(Self { status, since, mut earlier, .. }) if status != self.status => {
                earlier.push(since);
                Self { earlier, ..self }
            }
            // A new time for the same status tells of a change that was never stored.
            _ => self,
        }
    }

    pub fn ends_as(&self, other: &Self) -> bool {
        (&self.status, self.since) == (&other.status, other.since)
    }

    /// The furthest one of this outage. One from before it has fenced a Node that has run since.
    ///
    /// `marked` is the id in a claim's mark, which remembers what an earlier controller has seen.
    pub fn fencing<'a>(&self, all: &'a [Fencing], marked: Option<&str>) -> Option<&'a Fencing> {
        let began = self.earlier.first().unwrap_or(&self.since);
        let belongs =
            |it: &Fencing| it.created >= *began || marked.is_some_and(|id| self.has_id(id, it));
        let current = all.iter().filter(|it| it.node == self.node && belongs(it));
        current.max_by_key(|it| (it.is_complete, &it.uid))
    }

    /// Differs for the next outage, even if nobody saw the Node ready in between.
    pub fn id(&self, fencing: &Fencing) -> String {
        id_at(self.since, fencing)
    }

    /// Whether `id` is its id, or was before the Ready condition changed.
    pub fn has_id(&self, id: &str, fencing: &Fencing) -> bool {
        self.earlier.iter().chain([&self.since]).any(|since| id_at(*since, fencing) == id)
    }
}

fn id_at(since: Option<Timestamp>, fencing: &Fencing) -> String {
    let since = since.map_or("unknown".into(), |since| since.to_string());
    format!("v1/{since}/{}", fencing.uid)
}
