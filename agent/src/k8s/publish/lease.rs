//! The heartbeat: a Lease that belongs to the Node, and says how to reach the agent.

use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::reconciler::{Context, Outcome, Reconciler, has_metadata};
use super::view::View;
use crate::k8s::client::names::{self, HOST_NQN_ANNOTATION, OPS_ADDRESS_ANNOTATION};
use crate::k8s::client::node::{as_owner, internal_addresses};
use crate::k8s::client::request::{Failure, patch_params, post_params};

/// The kubelet's own figures.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
const DURATION_SECONDS: i32 = 40;

pub struct LeaseReconciler {
    ops_address: SocketAddr,
    next_renewal: Instant,
}

impl LeaseReconciler {
    pub fn new(ops_address: SocketAddr) -> Self {
        Self { ops_address, next_renewal: Instant::now() }
    }

    fn wanted(&self, node: &Node, host_nqn: Option<&str>) -> Lease {
        let name = node.name_any();
        let labels = [
            (names::LEASE_MANAGER_LABEL.into(), names::MANAGER.into()),
            (names::NODE_LABEL.into(), names::label_value(&name)),
        ];
        let ops_address = reachable(self.ops_address, node).map(|address| address.to_string());
        let annotations =
            [(OPS_ADDRESS_ANNOTATION, ops_address.as_deref()), (HOST_NQN_ANNOTATION, host_nqn)]
                .into_iter()
                .filter_map(|(key, value)| Some((key.into(), value?.into())));
        Lease {
            metadata: ObjectMeta {
                name: Some(names::lease_name(&name).into()),
                labels: Some(labels.into()),
                annotations: Some(annotations.collect()),
                owner_references: Some(vec![as_owner(node)]),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(name),
                lease_duration_seconds: Some(DURATION_SECONDS),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            }),
        }
    }
}

/// A listener on all addresses is reached at the Node's.
pub fn reachable(listener: SocketAddr, node: &Node) -> Option<SocketAddr> {
    if !listener.ip().is_unspecified() {
        return Some(listener);
    }
    let address = internal_addresses(node).find(|ip| listener.is_ipv6() || ip.is_ipv4())?;
    Some(SocketAddr::new(address, listener.port()))
}

fn is_intact(found: &Lease, wanted: &Lease) -> bool {
    let terms = |lease: &Lease| {
        lease.spec.clone().map(|spec| (spec.holder_identity, spec.lease_duration_seconds))
    };
    has_metadata(found, wanted) && terms(found) == terms(wanted)
}

impl Reconciler for LeaseReconciler {
    const OBJECTS: &'static str = "lease";

    async fn reconcile(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Outcome, Failure> {
        let Some(found) = &view.lease else { return Ok(Outcome::Idle) };
        let host_nqn = view.capabilities.as_ref().and_then(|report| report.host_nqn.as_deref());
        let wanted = self.wanted(node, host_nqn);
        let has_none = view
            .capabilities
            .as_ref()
            .is_some_and(|report| report.has_host_nqn.capable == Some(false));
        let drops_nqn =
            has_none && found.iter().any(|it| it.annotations().contains_key(HOST_NQN_ANNOTATION));
        let rest = self.next_renewal.saturating_duration_since(Instant::now());
        let leases = context.worker.connection.namespaced::<Lease>();
        match found {
            Some(found) if is_intact(found, &wanted) && !drops_nqn && !rest.is_zero() => {
                return Ok(Outcome::Due(rest));
            }
            Some(found) => {
                let mut patch = json!(wanted);
                if drops_nqn {
                    patch["metadata"]["annotations"][HOST_NQN_ANNOTATION] = Value::Null;
                }
                let (name, patch) = (found.name_any(), Patch::Merge(patch));
                context.write(Self::OBJECTS, leases.patch(&name, &patch_params(), &patch)).await?;
            }
            None => context.write(Self::OBJECTS, leases.create(&post_params(), &wanted)).await?,
        }
        self.next_renewal = Instant::now() + RENEWAL_INTERVAL;
        Ok(Outcome::Wrote)
    }
}
