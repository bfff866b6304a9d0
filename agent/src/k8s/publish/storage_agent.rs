//! The worker's StorageAgent: its spec, and the agent's part of its status.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};

use super::lease::reachable;
use super::reconciler::{Context, Outcome, Reconciler, has_metadata, run_reconciler};
use super::view::View;
use crate::drive_health;
use crate::host::slots::SlotOwner;
use crate::instances::{Instances, State};
use crate::k8s::client::node::as_owner;
use crate::k8s::client::request::{Failure, patch_params, post_params};
use crate::k8s::client::{Worker, names, watch};
use crate::k8s::kinds::storage_agent::{
    AgentStatus, Capability, InstanceStatus, SlotOwnerStatus, StorageAgent, StorageAgentSpec,
};

const PLURAL: &str = "storageagents";
/// The attempt at which a link counts as failed. Counting on would be a write at rest.
const MAX_ATTEMPTS: u32 = 4;

/// Keeps the StorageAgent, wherever the cluster has that kind and lets us.
pub async fn run(ops_address: SocketAddr, context: &Context<'_>) -> Infallible {
    let Worker { name, connection } = context.worker;
    let (api, mut own) = (connection.namespaced::<StorageAgent>(), BTreeMap::new());
    let project = |object| ((), Arc::new(object));
    context.metrics.set_watch(PLURAL, false);
    let follow =
        watch::follow_optional(PLURAL, api, watch::named(name), project, |read| match read {
            Ok(change) => {
                change.apply_to(&mut own);
                context.metrics.set_watch(PLURAL, true);
                context.view.set(|view| &mut view.storage_agent, Some(own.get(&()).cloned()));
            }
            Err(failure) if watch::is_withheld(failure) => {
                context.metrics.forget_watch(PLURAL);
                context.view.set(|view| &mut view.storage_agent, None);
            }
            Err(_) => context.metrics.set_watch(PLURAL, false),
        });
    tokio::select! {
        never = follow => never,
        never = run_reconciler(StorageAgentReconciler { ops_address, sent: None }, context) => never,
    }
}

pub fn observe(instances: &Instances) -> Vec<InstanceStatus> {
    let statuses = instances.all().into_iter().map(|instance| {
        let health = instance.health.borrow();
        InstanceStatus {
            port: instance.port().into(),
            cluster: instance.spec.cluster.clone(),
            state: health.state.name().into(),
            link: health.link_name().into(),
            attempts: health
                .attempts()
                .map_or(0, |(count, _)| count.min(MAX_ATTEMPTS).cast_signed()),
        }
    });
    statuses.collect()
}

/// A new agent has yet to reach SPDK, or to fail at it as often as the one before. That is no news.
fn settled<'a>(new: &'a InstanceStatus, shown: &'a [InstanceStatus]) -> &'a InstanceStatus {
    let old = shown.iter().find(|old| (old.port, &old.cluster) == (new.port, &new.cluster));
    let is_catching_up = |old: &&InstanceStatus| {
        new.link == "connecting"
            || (new.state == old.state && (1..old.attempts).contains(&new.attempts))
    };
    old.filter(is_catching_up).unwrap_or(new)
}

/// What we have not seen yet stays as it is `shown`, so that a restart writes nothing.
fn wanted_status(view: &View, shown: Option<&AgentStatus>) -> AgentStatus {
    let mut status = shown.cloned().unwrap_or_default();
    status.version = env!("CARGO_PKG_VERSION").into();
    status.instances =
        view.instances.iter().map(|new| settled(new, &status.instances).clone()).collect();
    let up = status.instances.iter().filter(|it| it.state == State::Up.name()).count();
    status.instances_up = format!("{up}/{}", status.instances.len());
    if let Some(slots) = &view.slots {
        status.config_owner.clone_from(&slots.owner);
        status.slots = slots.slots.try_into().ok();
        let shown = |owner: &SlotOwner| SlotOwnerStatus {
            slot: owner.slot.and_then(|slot| slot.try_into().ok()),
            cluster: owner.cluster.clone(),
            port: owner.rpc_port.into(),
        };
        status.slot_owners = slots.slot_owners.as_ref().map(|it| it.iter().map(shown).collect());
        status.drives_present = Some(format!("{}/{}", slots.present_drives, slots.drives));
    }
    if let Some(drives) = &view.drives {
        let count = |state: drive_health::State| {
            drives.iter().filter(|it| it.health == state.name()).count()
        };
        let readable = drives.len() - count(drive_health::State::Unsupported);
        status.drives_healthy =
            (readable > 0).then(|| format!("{}/{readable}", count(drive_health::State::Ok)));
        status.drives = Some(drives.clone()).filter(|drives| !drives.is_empty());
    }
    if let Some(counts) = view.vdo {
        status.vdo_stacks = counts.stacks.try_into().ok();
        status.orphaned_vdo_stacks = counts.orphaned.try_into().ok();
    }
    if let Some(report) = &view.capabilities {
        if report.has_host_nqn.capable.is_some() {
            status.host_nqn.clone_from(&report.host_nqn);
        }
        let capabilities = report.capabilities.iter().map(|(name, verdict)| Capability {
            name: (*name).into(),
            capable: verdict.capable,
            evidence: verdict.reason.clone(),
        });
        status.capabilities = capabilities.collect();
        let capable = status.capabilities.iter().filter(|it| it.capable == Some(true));
        status.capable_of = Vec::from_iter(capable.map(|it| it.name.as_str())).join(",");
    }
    status
}

struct StorageAgentReconciler {
    ops_address: SocketAddr,
    /// The last patch that was accepted. A CRD of another version may drop part of it.
    sent: Option<Value>,
}

impl StorageAgentReconciler {
    fn wanted(&self, node: &Node) -> StorageAgent {
        let name = node.name_any();
        let ops_address = reachable(self.ops_address, node).map(|address| address.to_string());
        let mut wanted =
            StorageAgent::new(&name, StorageAgentSpec { node_name: name.clone(), ops_address });
        wanted.labels_mut().extend([
            (names::LEASE_MANAGER_LABEL.into(), names::MANAGER.into()),
            (names::NODE_LABEL.into(), names::label_value(&name)),
        ]);
        wanted.owner_references_mut().push(as_owner(node));
        wanted
    }
}

impl Reconciler for StorageAgentReconciler {
    const OBJECTS: &'static str = "storageagent";

    async fn reconcile(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Outcome, Failure> {
        let (api, wanted) = (context.worker.connection.namespaced(), self.wanted(node));
        let found = match &view.storage_agent {
            Some(Some(found)) if found.metadata.deletion_timestamp.is_none() => found,
            Some(None) => {
                context.write(Self::OBJECTS, api.create(&post_params(), &wanted)).await?;
                return Ok(Outcome::Wrote);
            }
            _ => return Ok(Outcome::Idle),
        };
        let shown = found.status.as_ref().and_then(|status| status.agent.as_ref());
        let status = wanted_status(view, shown);
        let is_intact = has_metadata(&**found, &wanted) && found.spec == wanted.spec;
        let mut patch = match is_intact {
            false => json!({"metadata": wanted.metadata, "spec": wanted.spec}),
            true if shown == Some(&status) => return Ok(Outcome::Idle),
            true => json!({"status": {"agent": status}}),
        };
        patch["metadata"]["resourceVersion"] = json!(found.resource_version());
        if self.sent.as_ref() == Some(&patch) {
            return Ok(Outcome::Idle);
        }
        let (name, params, merge) = (found.name_any(), patch_params(), Patch::Merge(&patch));
        match is_intact {
            true => context.write(Self::OBJECTS, api.patch_status(&name, &params, &merge)).await?,
            false => context.write(Self::OBJECTS, api.patch(&name, &params, &merge)).await?,
        }
        self.sent = Some(patch);
        Ok(Outcome::Wrote)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instance(state: &str, link: &str, attempts: i32) -> InstanceStatus {
        InstanceStatus {
            port: 4422,
            cluster: None,
            state: state.into(),
            link: link.into(),
            attempts,
        }
    }

    #[test]
    fn a_new_agent_keeps_what_it_has_not_seen_for_itself() {
        let mut view =
            View { instances: vec![instance("crashed", "failed", 4)], ..View::default() };
        let shown = AgentStatus { slots: Some(2), capable_of: "vdo".into(), ..Default::default() };
        let shown = wanted_status(&view, Some(&shown));
        assert_eq!(
            (shown.slots, &*shown.capable_of, &*shown.instances_up),
            (Some(2), "vdo", "0/1")
        );

        for (new, is_news) in [
            (instance("up", "connecting", 0), false),
            (instance("crashed", "retrying", 1), false),
            (instance("stopped", "retrying", 1), true),
            (instance("up", "connected", 0), true),
        ] {
            view.instances = vec![new];
            assert_eq!(
                wanted_status(&view, Some(&shown)) != shown,
                is_news,
                "{:?}",
                view.instances
            );
        }
    }
}
