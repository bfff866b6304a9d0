//! What a decision is made from.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::fencing::Fencing;
use super::history::History;
use super::outage::Outage;
use super::policy::{Policies, Policy};

pub const PREREQUISITES_MISSING: &str = "PrerequisitesMissing";

/// What holds for all claims.
#[derive(Debug, Clone, Default)]
pub struct World {
    pub policies: Policies,
    pub nodes: Vec<Node>,
    pub history: History,
    pub fencings: Vec<Fencing>,
    /// The uids of the MachineDeletionRemediations that were seen to finish.
    pub deleted_machines: HashSet<String>,
    /// The kinds that remediation needs, and of which there is no object.
    pub missing: Vec<&'static str>,
    /// A kind of remediation that we may not list.
    pub forbidden: Option<&'static str>,
}

impl World {
    pub fn unhealthy_nodes(&self) -> usize {
        self.nodes.iter().filter_map(Outage::of).count()
    }

    /// The flags do with the rights on SelfNodeRemediations alone.
    pub fn lack(&self, policy: &Policy) -> Option<String> {
        let forbidden = self.forbidden.filter(|_| !policy.is_of_flags());
        forbidden.map(|kind| format!("the controller may not list {kind}s")).or_else(|| {
            let missing = self.missing.join(" and no ");
            (!missing.is_empty()).then(|| format!("there is no {missing}"))
        })
    }

    /// What keeps `policy` from asking for consent and from deleting: a reason and a cause.
    pub fn stop(&self, policy: &Policy) -> Option<(&'static str, String)> {
        let (count, budget) = (self.unhealthy_nodes(), policy.budget);
        let excess = (count > budget).then(|| {
            let setting = policy.spell("--max-unhealthy-nodes", "maxUnhealthyNodes");
            let cause = format!("{count} Nodes are not ready, and {setting} is {budget}");
            ("TooManyUnhealthyNodes", cause)
        });
        self.lack(policy).map(|cause| (PREREQUISITES_MISSING, cause)).or(excess)
    }
}

/// A claim, and what belongs to it.
#[derive(Debug, Clone)]
pub struct Case {
    pub claim: PersistentVolumeClaim,
    pub volume: Option<PersistentVolume>,
    pub pods: Vec<Pod>,
}

impl Case {
    /// `pods` are all of the claim's namespace.
    pub fn new(
        claim: PersistentVolumeClaim,
        volume: Option<PersistentVolume>,
        pods: &[Pod],
    ) -> Self {
        let name = claim.name_any();
        let pods = pods.iter().filter(|pod| uses(pod, &name)).cloned().collect();
        Self { claim, volume, pods }
    }

    pub fn volume_uid(&self) -> String {
        self.volume.as_ref().and_then(ResourceExt::uid).unwrap_or_default()
    }

    pub fn is_deleted(&self) -> bool {
        self.claim.metadata.deletion_timestamp.is_some()
    }
}

fn uses(pod: &Pod, claim: &str) -> bool {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(|volume| {
        volume.persistent_volume_claim.as_ref().is_some_and(|source| source.claim_name == claim)
            || volume.ephemeral.is_some() && format!("{}-{}", pod.name_any(), volume.name) == claim
    })
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}
