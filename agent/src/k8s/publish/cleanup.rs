//! Finds and removes what the agent has published for a worker.

use std::fmt;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, Preconditions};
use serde_json::json;

use super::conditions;
use super::slices::belongs_to;
use crate::k8s::client::request::{Failure, patch_params, send};
use crate::k8s::client::{Worker, names};
use crate::k8s::kinds::if_defined;
use crate::k8s::kinds::storage_agent::StorageAgent;

const SLICES_AT_ONCE: u32 = 100;

/// Something of ours. An object's uid keeps us from deleting another that has taken its name.
#[derive(Debug)]
pub enum Published {
    Slice { name: String, uid: Option<String> },
    Lease { name: String, uid: Option<String> },
    StorageAgent { name: String, uid: Option<String>, version: Option<String> },
    Condition(&'static str),
    Label(String),
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Slice { name, .. } => write!(f, "EndpointSlice {name}"),
            Self::Lease { name, .. } => write!(f, "Lease {name}"),
            Self::StorageAgent { name, .. } => write!(f, "StorageAgent {name}"),
            Self::Condition(name) => write!(f, "condition {name}"),
            Self::Label(name) => write!(f, "label {name}"),
        }
    }
}

/// All that is ours, or `None` if there is neither that nor such a Node. An admin's labels are not ours.
pub async fn find(
    worker: &Worker,
    with_labels: bool,
    warn: fn(&str),
) -> Result<Option<Vec<Published>>, Failure> {
    let Worker { name, connection } = worker;
    let mut found = find_slices(worker).await?;
    found.extend(find_storage_agent(worker, warn).await?);
    let lease = send(connection.namespaced::<Lease>().get_opt(names::lease_name(name))).await?;
    let node = send(connection.all::<Node>().get_opt(name)).await?;

    let lease = lease.filter(|lease| {
        lease.labels().get(names::LEASE_MANAGER_LABEL).is_some_and(|by| by == names::MANAGER)
    });
    let is_set = |name: &&str| node.iter().any(|node| conditions::find(node, name).is_some());
    found.extend(names::CONDITIONS.into_iter().filter(is_set).map(Published::Condition));
    // The Lease goes last, so that a run that was cut short leaves no strays.
    found.extend(lease.map(|lease| Published::Lease { name: lease.name_any(), uid: lease.uid() }));
    let Some(node) = node else { return Ok(Some(found).filter(|found| !found.is_empty())) };
    if with_labels {
        let labels = probes::capabilities::names().map(names::capability_label);
        let is_ours =
            |label: &String| node.annotations().contains_key(&names::managed_by_annotation(label));
        found.extend(labels.filter(is_ours).map(Published::Label));
    }
    Ok(Some(found))
}

/// A slice may have lost the label of its Node, so all of ours are read, a page at a time.
async fn find_slices(worker: &Worker) -> Result<Vec<Published>, Failure> {
    let selector = format!("{}={}", names::SLICE_MANAGER_LABEL, names::MANAGER);
    let mut params = ListParams::default().labels(&selector).limit(SLICES_AT_ONCE);
    let mut found = Vec::new();
    loop {
        let page = send(worker.connection.namespaced::<EndpointSlice>().list(&params)).await?;
        let own = page.iter().filter(|slice| belongs_to(slice, &worker.name));
        found.extend(own.map(|it| Published::Slice { name: it.name_any(), uid: it.uid() }));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(found);
        }
    }
}

async fn find_storage_agent(worker: &Worker, warn: fn(&str)) -> Result<Option<Published>, Failure> {
    let Worker { name, connection } = worker;
    let read = send(connection.namespaced::<StorageAgent>().get_metadata_opt(name)).await;
    let found = match if_defined::<StorageAgent, _>(&connection.client, read).await {
        // With an earlier release's rights. The DNS record must go all the same.
        Err(failure) if failure.code == Failure::FORBIDDEN => {
            warn(&format!("any StorageAgent {name} stays until its Node is deleted: {failure}"));
            None
        }
        found => found?.flatten(),
    };
    Ok(found.map(|it| Published::StorageAgent {
        name: it.name_any(),
        uid: it.uid(),
        version: it.resource_version(),
    }))
}

/// Conditions with none of our objects suggest that those lie in another namespace.
pub fn has_stray_conditions(found: &[Published]) -> bool {
    found.iter().any(|it| matches!(it, Published::Condition(_)))
        && !found.iter().any(Published::is_object)
}

impl Published {
    /// Whether it is an object in our namespace, and no part of the Node.
    pub fn is_object(&self) -> bool {
        !matches!(self, Self::Condition(_) | Self::Label(_))
    }

    /// Removes it. What is gone already counts as removed.
    pub async fn remove(&self, worker: &Worker) -> Result<(), Failure> {
        let (connection, nodes) = (&worker.connection, worker.connection.all::<Node>());
        let exactly = |uid: &Option<String>| {
            DeleteParams::default()
                .preconditions(Preconditions { uid: uid.clone(), resource_version: None })
        };
        let result = match self {
            Self::Slice { name, uid } => {
                let slices = connection.namespaced::<EndpointSlice>();
                send(slices.delete(name, &exactly(uid))).await.map(drop)
            }
            Self::Lease { name, uid } => {
                send(connection.namespaced::<Lease>().delete(name, &exactly(uid))).await.map(drop)
            }
            Self::StorageAgent { name, uid, version } => {
                let as_seen = Preconditions { uid: uid.clone(), resource_version: version.clone() };
                let params = DeleteParams::default().preconditions(as_seen);
                send(connection.namespaced::<StorageAgent>().delete(name, &params)).await.map(drop)
            }
            Self::Condition(name) => {
                let conditions = json!([{"type": name, "$patch": "delete"}]);
                let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
                send(nodes.patch_status(&worker.name, &patch_params(), &patch)).await.map(drop)
            }
            Self::Label(label) => {
                let patch = Patch::Merge(json!({"metadata": {
                    "labels": {label: null},
                    "annotations": {names::managed_by_annotation(label): null},
                }}));
                send(nodes.patch(&worker.name, &patch_params(), &patch)).await.map(drop)
            }
        };
        result.or_else(|failure| (failure.code == Failure::NOT_FOUND).then_some(()).ok_or(failure))
    }
}
