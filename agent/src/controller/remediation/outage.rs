//! One stretch of time in which a Node is not ready, and its id.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::fencing::Fencing;
use crate::k8s::publish::conditions;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outage {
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
            status,
            since: changed.or(node.creation_timestamp()).map(|time| time.0),
            earlier: Vec::new(),
        })
    }

    /// Joins it to the outage of the Node's version right `before`.
    pub fn after(self, before: Option<Self>) -> Self {
        match before {
            Some(before) if before.ends_as(&self) => before,
            Some(Self { status, since, mut earlier }) if status != self.status => {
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

    /// Those of the Node's `fencings` that began within it. An earlier one has fenced a Node that
    /// has run since.
    ///
    /// `marked` is the id in a claim's mark, which remembers what an earlier controller has seen.
    pub fn own<'a>(&self, fencings: &[&'a Fencing], marked: Option<&str>) -> Vec<&'a Fencing> {
        let remembered =
            fencings.iter().filter(|it| marked.is_some_and(|id| self.has_id(id, &it.uid)));
        let began = *self.earlier.first().unwrap_or(&self.since);
        let began = remembered.map(|it| it.created).fold(began, Ord::min);
        fencings.iter().copied().filter(|it| it.created >= began).collect()
    }

    /// Differs for the next outage, even if nobody saw the Node ready in between.
    pub fn id(&self, fencing_uid: &str) -> String {
        id_at(self.since, fencing_uid)
    }

    /// Whether `id` is its id, or was before the Ready condition changed.
    pub fn has_id(&self, id: &str, fencing_uid: &str) -> bool {
        self.earlier.iter().chain([&self.since]).any(|since| id_at(*since, fencing_uid) == id)
    }
}

fn id_at(since: Option<Timestamp>, fencing_uid: &str) -> String {
    let since = since.map_or("unknown".into(), |since| since.to_string());
    format!("v1/{since}/{fencing_uid}")
}

/// The uid of the remediation in an outage's id.
pub fn fencing_uid(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}
