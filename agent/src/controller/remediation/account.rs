//! A PodRemediator's finalizer and status: what one scan owes to the resource.

use std::collections::BTreeSet;

use kube::api::Patch;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::policy::Policy;
use super::world::{PREREQUISITES_MISSING, World};
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::{Failure, patch_params, send};
use crate::k8s::kinds::Condition;
use crate::k8s::kinds::pod_remediator::{FINALIZER, PodRemediator, PodRemediatorStatus};

/// The reason that application operators know from OpenStack's resource of this name.
const NO_INPUT: &str = "NHC/SNRNotFound";

pub struct Account {
    api: Api<PodRemediator>,
    /// As of our last write. A write fails if somebody else has changed it since.
    pub resource: PodRemediator,
    pub policy: Policy,
    pub waiting_claims: i32,
    /// The first thing that went wrong with its work.
    pub trouble: Option<String>,
    /// Where it may have marks.
    marked: BTreeSet<String>,
}

impl Account {
    pub fn new(connection: &Connection, resource: PodRemediator) -> Self {
        let marked = resource.status.iter().flat_map(|it| it.marked_namespaces.clone()).collect();
        let (api, policy) = (connection.namespaced(), Policy::of(&resource));
        Self { api, resource, policy, waiting_claims: 0, trouble: None, marked }
    }

    /// Makes sure that a mark in `namespace` cannot outlive the resource. Call it before each.
    pub async fn prepare_to_mark(&mut self, namespace: &str) -> Result<(), Failure> {
        self.set_finalizer(true).await?;
        self.marked.insert(namespace.to_owned());
        let marked_namespaces = self.marked.iter().cloned().collect();
        let status = self.resource.status.clone().unwrap_or_default();
        self.set_status(PodRemediatorStatus { marked_namespaces, ..status }).await
    }

    /// Notes what a complete list of the namespace's claims has shown.
    pub fn saw_marks(&mut self, namespace: &str, has_marks: bool) {
        if has_marks {
            self.marked.insert(namespace.to_owned());
        } else {
            self.marked.remove(namespace);
        }
    }

    /// Writes the status, or lets a deleted resource go once it has no marks.
    ///
    /// `world` is `None` if it could not be read.
    pub async fn close(&mut self, world: Option<&World>) -> Result<(), Failure> {
        if self.policy.is_deleted && self.marked.is_empty() {
            return self.set_finalizer(false).await;
        }
        if !self.policy.is_deleted {
            self.set_finalizer(true).await?;
        }
        let status = PodRemediatorStatus {
            observed_generation: self.resource.metadata.generation.unwrap_or_default(),
            mode: self.policy.mode().into(),
            namespaces: self.policy.namespaces.join(","),
            waiting_claims: self.waiting_claims,
            marked_namespaces: self.marked.iter().cloned().collect(),
            conditions: self.conditions(world),
        };
        self.set_status(status).await
    }

    fn conditions(&self, world: Option<&World>) -> Vec<Condition> {
        let before = self.resource.status.as_ref().map_or(&[][..], |it| &it.conditions);
        let input = |holds, reason, text| Condition::new("InputReady", holds, reason, text, before);
        let lack = world.map(|world| world.lack(&self.policy));
        let input = match &lack {
            None => input(None, "Error", "the cluster cannot be read"),
            Some(Some(cause)) => input(Some(false), NO_INPUT, cause),
            Some(None) => input(Some(true), "Found", "there is a NodeHealthCheck and a template"),
        };
        let trouble = self.trouble.clone().map(|cause| ("Error", cause));
        let obstacle = trouble.or_else(|| self.obstacle(world?));
        let holds = Some(obstacle.is_none());
        let (reason, message) =
            obstacle.unwrap_or((self.policy.mode(), "nothing is in its way".into()));
        vec![input, Condition::new("Ready", holds, reason, &message, before)]
    }

    fn obstacle(&self, world: &World) -> Option<(&'static str, String)> {
        if self.policy.is_withdrawn {
            return None;
        }
        let taken = self.policy.namespaces.iter().find_map(|namespace| {
            let other = world.policies.in_charge(namespace)?.remediator.as_ref()?;
            let cause = format!("the PodRemediator {} is in charge of {namespace}", other.name);
            (self.policy.uid() != Some(&other.uid)).then_some(("NamespaceTaken", cause))
        });
        match world.stop(&self.policy) {
            Some((PREREQUISITES_MISSING, cause)) => Some((NO_INPUT, cause)),
            stop => stop.or(taken),
        }
    }

    async fn set_finalizer(&mut self, is_wanted: bool) -> Result<(), Failure> {
        let mut finalizers = self.resource.finalizers().to_vec();
        if finalizers.iter().any(|it| it == FINALIZER) == is_wanted {
            return Ok(());
        }
        finalizers.retain(|it| it != FINALIZER);
        finalizers.extend(is_wanted.then(|| FINALIZER.to_owned()));
        let patch = self.versioned(json!({"metadata": {"finalizers": finalizers}}));
        let name = self.resource.name_any();
        self.resource = send(self.api.patch(&name, &patch_params(), &patch)).await?;
        Ok(())
    }

    async fn set_status(&mut self, status: PodRemediatorStatus) -> Result<(), Failure> {
        if self.resource.status.as_ref() != Some(&status) {
            let (name, patch) =
                (self.resource.name_any(), self.versioned(json!({"status": status})));
            self.resource = send(self.api.patch_status(&name, &patch_params(), &patch)).await?;
        }
        Ok(())
    }

    fn versioned(&self, mut patch: Value) -> Patch<Value> {
        patch["metadata"]["resourceVersion"] = self.resource.resource_version().into();
        Patch::Merge(patch)
    }
}
