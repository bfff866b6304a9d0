//! The rights that each part of publishing needs, and whether we have them.

use std::time::Duration;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use tokio::time::sleep;

use super::events::CLUSTER_NAMESPACE;
use crate::k8s::client::Worker;
use crate::k8s::client::request::{Failure, Retry, post_params, send};

/// A role that is installed later takes effect without a restart.
const RECHECK_INTERVAL: Duration = Duration::from_secs(300);
const OWN_GROUP: &str = "node-agent.storage.simplyblock.io";
const READ: &[&str] = &["list", "watch"];
const KEEP: &[&str] = &["list", "watch", "create", "patch"];

#[derive(Debug, Clone, Copy)]
enum Scope {
    Cluster,
    OwnNamespace,
    Namespace(&'static str),
}

/// Verbs, and the group and resource that they apply to.
type Need = (&'static [&'static str], &'static str, &'static str, Scope);

/// Something that the agent can do without.
#[derive(Debug)]
pub struct Part {
    pub name: &'static str,
    needs: &'static [Need],
}

pub const LABELS: Part = Part {
    name: "capability labels",
    needs: &[(&["list", "watch", "patch"], "", "nodes", Scope::Cluster)],
};
pub const CONDITIONS: Part =
    Part { name: "Node conditions", needs: &[(&["patch"], "", "nodes/status", Scope::Cluster)] };
pub const DNS: Part = Part {
    name: "DNS records",
    needs: &[
        (KEEP, "discovery.k8s.io", "endpointslices", Scope::OwnNamespace),
        (READ, "storage.simplyblock.io", "storagenodes", Scope::OwnNamespace),
        (READ, "storage.simplyblock.io", "storagenodesets", Scope::OwnNamespace),
        (READ, "storage.simplyblock.io", "storageclusters", Scope::OwnNamespace),
    ],
};
pub const LEASE: Part = Part {
    name: "heartbeats",
    needs: &[(KEEP, "coordination.k8s.io", "leases", Scope::OwnNamespace)],
};
pub const STORAGE_AGENT: Part = Part {
    name: "StorageAgents",
    needs: &[
        (KEEP, OWN_GROUP, "storageagents", Scope::OwnNamespace),
        (&["patch"], OWN_GROUP, "storageagents/status", Scope::OwnNamespace),
    ],
};
pub const EVENTS: Part = Part {
    name: "Events",
    needs: &[(&["create"], "", "events", Scope::Namespace(CLUSTER_NAMESPACE))],
};
/// Hosted mode cannot do without this one.
pub const PODS: Part = Part {
    name: "SPDK pods",
    needs: &[(&["get", "list", "watch", "create", "delete"], "", "pods", Scope::OwnNamespace)],
};

impl Part {
    /// The rights that we lack, such as `patch nodes/status`.
    pub async fn lacking(&self, worker: &Worker) -> Result<Vec<String>, Failure> {
        let mut lacking = Vec::new();
        for need @ (verbs, _, resource, _) in self.needs {
            for verb in *verbs {
                if !is_allowed(worker, verb, need).await? {
                    lacking.push(format!("{verb} {resource}"));
                }
            }
            // One resource says enough, and every question is a request.
            if !lacking.is_empty() {
                break;
            }
        }
        Ok(lacking)
    }

    /// Waits until we have its rights. It says once that we lack them.
    pub(super) async fn await_rights(&self, worker: &Worker) {
        let (name, mut retry, mut is_logged) = (self.name, Retry::default(), false);
        loop {
            match self.lacking(worker).await {
                Ok(lacking) if lacking.is_empty() => break,
                Ok(lacking) => {
                    if !std::mem::replace(&mut is_logged, true) {
                        let lacking = lacking.join(", ");
                        tracing::warn!("{name} are off: the service account may not {lacking}");
                    }
                    sleep(RECHECK_INTERVAL).await;
                }
                Err(failure) => {
                    sleep(retry.failed(&format!("ask for the rights on {name}"), failure)).await;
                }
            }
        }
        if is_logged {
            tracing::info!("{name} are on: the service account has their rights now");
        }
    }
}

async fn is_allowed(worker: &Worker, verb: &str, need: &Need) -> Result<bool, Failure> {
    let (_, group, resource, scope) = *need;
    let mut parts = resource.split('/').map(str::to_owned);
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: parts.next(),
        subresource: parts.next(),
        namespace: match scope {
            Scope::Cluster => None,
            Scope::OwnNamespace => Some(worker.connection.namespace.clone()),
            Scope::Namespace(name) => Some(name.into()),
        },
        ..ResourceAttributes::default()
    });
    let review: SelfSubjectAccessReview =
        send(worker.connection.all().create(&post_params(), &review)).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
