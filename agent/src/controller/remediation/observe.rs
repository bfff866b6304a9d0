//! Fresh reads. No watch's copy ever reaches a decision.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};

use super::decide::{Case, World};
use super::fencing::Fencing;
use super::history::History;
use super::marks::claims;
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::{Failure, send};
use crate::k8s::client::watch::Watchable;

/// One of medik8s's custom resources.
pub struct Kind {
    group: &'static str,
    pub name: &'static str,
}

const SELF_NODE_REMEDIATION: &str = "self-node-remediation.medik8s.io";
pub const HEALTH_CHECKS: Kind = Kind { group: "remediation.medik8s.io", name: "NodeHealthCheck" };
pub const TEMPLATES: Kind =
    Kind { group: SELF_NODE_REMEDIATION, name: "SelfNodeRemediationTemplate" };
pub const FENCINGS: Kind = Kind { group: SELF_NODE_REMEDIATION, name: "SelfNodeRemediation" };

impl Kind {
    /// In all namespaces.
    pub fn api(&self, connection: &Connection) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk(self.group, "v1alpha1", self.name);
        Api::all_with(connection.client.clone(), &ApiResource::from_gvk(&kind))
    }

    /// No CRD means no objects.
    async fn list(&self, connection: &Connection) -> Result<Vec<DynamicObject>, Failure> {
        match list(self.api(connection)).await {
            Err(failure) if failure.code == Failure::NOT_FOUND => Ok(Vec::new()),
            result => result,
        }
    }
}

pub async fn list<K: Watchable>(api: Api<K>) -> Result<Vec<K>, Failure> {
    Ok(send(api.list(&ListParams::default())).await?.items)
}

pub fn pods(connection: &Connection, namespace: &str) -> Api<Pod> {
    Api::namespaced(connection.client.clone(), namespace)
}

/// The Nodes come last, so that a recovery is seen as late as can be.
pub async fn world(connection: &Connection, history: &mut History) -> Result<World, Failure> {
    let mut missing = Vec::new();
    for kind in [HEALTH_CHECKS, TEMPLATES] {
        if kind.list(connection).await?.is_empty() {
            missing.push(kind.name);
        }
    }
    let fencings = FENCINGS.list(connection).await?.iter().filter_map(Fencing::decode).collect();
    let nodes = history.list_nodes(&connection.all()).await?;
    Ok(World { nodes, history: history.clone(), fencings, missing })
}

/// Reads one claim's case again, or `None` if that very claim is gone.
pub async fn case(
    connection: &Connection,
    known: &PersistentVolumeClaim,
) -> Result<Option<Case>, Failure> {
    let namespace = known.namespace().unwrap_or_default();
    // Pods name a claim without its uid. Listed before it, they cannot be those of a successor.
    let pods = list(pods(connection, &namespace)).await?;
    let claim = send(claims(&connection.client, &namespace).get_opt(&known.name_any())).await?;
    let Some(claim) = claim.filter(|claim| claim.uid() == known.uid()) else { return Ok(None) };
    let volume = match volume_name(&claim) {
        Some(name) => send(connection.all::<PersistentVolume>().get_opt(name)).await?,
        None => None,
    };
    Ok(Some(Case::new(claim, volume, &pods)))
}

pub fn volume_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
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
}

fn uses(pod: &Pod, claim: &str) -> bool {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(|volume| {
        volume.persistent_volume_claim.as_ref().is_some_and(|source| source.claim_name == claim)
            || volume.ephemeral.is_some() && format!("{}-{}", pod.name_any(), volume.name) == claim
    })
}

/// For a claim that is gone: the pods that it had, as they are now.
pub async fn with_fresh_pods(connection: &Connection, mut case: Case) -> Result<Case, Failure> {
    let mut fresh = list(pods(connection, &case.claim.namespace().unwrap_or_default())).await?;
    fresh.retain(|pod| case.pods.iter().any(|known| known.uid() == pod.uid()));
    case.pods = fresh;
    Ok(case)
}
