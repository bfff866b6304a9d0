//! Fresh reads. No watch's copy ever reaches a decision.

use std::cell::RefCell;
use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Node, NodeStatus, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};

use super::fencing::{Fencer, Fencing, MACHINE_KEY};
use super::history::History;
use super::marks::claims;
use super::policy::{Policies, Policy};
use super::world::{Case, World};
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::{Failure, send};
use crate::k8s::client::watch::Watchable;
use crate::k8s::kinds::if_defined;
use crate::k8s::kinds::pod_remediator::PodRemediator;
use crate::k8s::publish::conditions;

const NODES_PER_PAGE: u32 = 500;

/// One of medik8s's custom resources.
pub struct Kind {
    group: &'static str,
    pub name: String,
}

impl Kind {
    pub fn health_checks() -> Self {
        Self { group: "remediation.medik8s.io", name: "NodeHealthCheck".into() }
    }

    pub fn fencings(fencer: Fencer) -> Self {
        Self { group: fencer.group(), name: fencer.kind().into() }
    }

    pub fn templates(fencer: Fencer) -> Self {
        Self { group: fencer.group(), name: format!("{}Template", fencer.kind()) }
    }

    /// In all namespaces.
    pub fn api(&self, connection: &Connection) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk(self.group, "v1alpha1", &self.name);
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

pub async fn remediators(connection: &Connection) -> Result<Vec<PodRemediator>, Failure> {
    let listed = list(connection.namespaced()).await;
    Ok(if_defined::<PodRemediator, _>(&connection.client, listed).await?.unwrap_or_default())
}

/// Reads the world, and remembers what a later look could not tell.
pub struct Observer<'a> {
    pub connection: &'a Connection,
    pub flags: &'a Policy,
    pub history: History,
    /// NodeHealthCheck deletes such a remediation the moment that it finishes, so a watch has to see it.
    pub deleted_machines: &'a RefCell<HashSet<String>>,
}

impl Observer<'_> {
    /// The Nodes come last, so that a recovery is seen as late as can be.
    pub async fn world(&mut self) -> Result<World, Failure> {
        let (connection, mut world) = (self.connection, World::default());
        if Kind::health_checks().list(connection).await?.is_empty() {
            world.missing.push("NodeHealthCheck");
        }
        let mut has_template = false;
        for fencer in Fencer::ALL {
            let read = async {
                has_template =
                    has_template || !Kind::templates(fencer).list(connection).await?.is_empty();
                Kind::fencings(fencer).list(connection).await
            };
            match read.await {
                Ok(all) => {
                    world.fencings.extend(all.iter().filter_map(|it| Fencing::decode(fencer, it)))
                }
                Err(failure)
                    if failure.code == Failure::FORBIDDEN && fencer != Fencer::SelfNode =>
                {
                    world.forbidden = Some(fencer.kind());
                }
                Err(failure) => return Err(failure),
            }
        }
        if !has_template {
            world.missing.push("SelfNodeRemediationTemplate, nor a template of another fencer");
        }
        world.deleted_machines = self.deleted_machines.borrow().clone();
        world.policies = Policies::rank(&remediators(connection).await?, self.flags);
        world.nodes = self.nodes().await?;
        Ok(World { history: self.history.clone(), ..world })
    }

    async fn nodes(&mut self) -> Result<Vec<Node>, Failure> {
        let (api, mut nodes) = (self.connection.all(), Vec::new());
        let mut params = ListParams::default().limit(NODES_PER_PAGE);
        loop {
            let page = send(api.list(&params)).await?;
            nodes.extend(page.items.into_iter().map(slim));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.history.catch_up(&api, &nodes, page.metadata.resource_version).await?;
                return Ok(nodes);
            }
        }
    }
}

/// Most of a Node is its images and managed fields, and a cluster may have thousands.
fn slim(mut node: Node) -> Node {
    let conditions = conditions::find(&node, "Ready").map(|ready| vec![ready.clone()]);
    node.annotations_mut().retain(|key, _| key == MACHINE_KEY);
    node.metadata.managed_fields = None;
    let status = Some(NodeStatus { conditions, ..NodeStatus::default() });
    Node { metadata: node.metadata, spec: None, status }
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

/// For a claim that is gone: the pods that it had, as they are now.
pub async fn with_fresh_pods(connection: &Connection, mut case: Case) -> Result<Case, Failure> {
    let mut fresh = list(pods(connection, &case.claim.namespace().unwrap_or_default())).await?;
    fresh.retain(|pod| case.pods.iter().any(|known| known.uid() == pod.uid()));
    case.pods = fresh;
    Ok(case)
}
