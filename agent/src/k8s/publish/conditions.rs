//! The Node's conditions. They are written when they change, and never as a heartbeat: the Lease is that.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;

use super::events::Note;
use super::reconciler::{Context, Outcome, Reconciler};
use super::view::View;
use crate::base::health::Finding;
use crate::k8s::client::names::{CONFIG_INVALID, DNS_UNPUBLISHED, SPDK_UNREACHABLE};
use crate::k8s::client::request::{Failure, patch_params};

/// A condition, and what it says while all is well.
struct Kind {
    name: &'static str,
    reason: &'static str,
    message: &'static str,
}

const SPDK: Kind = Kind {
    name: SPDK_UNREACHABLE,
    reason: "SpdkReachable",
    message: "no SPDK instance has crashed or stalled",
};
const CONFIG: Kind = Kind {
    name: CONFIG_INVALID,
    reason: "ConfigValid",
    message: "nothing is wrong with the slot configuration",
};
const DNS: Kind = Kind {
    name: DNS_UNPUBLISHED,
    reason: "DnsPublished",
    message: "the worker's EndpointSlices are in place",
};

pub fn find<'a>(node: &'a Node, name: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}

/// What a condition should say.
pub(super) struct Statement<'a> {
    pub name: &'static str,
    pub status: &'static str,
    pub reason: &'static str,
    pub message: &'a str,
}

impl Kind {
    /// `None` if we cannot tell.
    fn statement<'a>(&self, finding: &'a Finding) -> Option<Statement<'a>> {
        let (status, reason, message) = match finding {
            Finding::Unknown => return None,
            Finding::Fine => ("False", self.reason, self.message),
            Finding::Trouble { reason, message } => ("True", *reason, message.as_str()),
        };
        Some(Statement { name: self.name, status, reason, message })
    }
}

impl Statement<'_> {
    /// The condition to write, unless `old` says the same.
    fn update(&self, old: Option<&NodeCondition>, now: Timestamp) -> Option<NodeCondition> {
        let Self { name, status, reason, message } = *self;
        let unturned = old.filter(|old| old.status == status);
        // NodeHealthCheck measures from this time, so it comes from the Node and not from our memory.
        let since = unturned.and_then(|old| old.last_transition_time.clone());
        let is_current = unturned.is_some_and(|old| {
            (old.reason.as_deref(), old.message.as_deref()) == (Some(reason), Some(message))
        });
        (!is_current).then(|| NodeCondition {
            type_: name.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_transition_time: since.or(Some(Time(now))),
            last_heartbeat_time: Some(Time(now)),
        })
    }
}

/// New trouble is news, and so is its end. A first "all is well" is not.
fn note(old: Option<&NodeCondition>, new: &NodeCondition) -> Option<Note> {
    let NodeCondition { type_, status, reason, message, .. } = new;
    let text = format!("{type_} is {status}: {}", message.as_deref()?);
    match old {
        Some(old) if (&old.status, &old.reason) == (status, reason) => None,
        _ if status == "True" => Some(Note::warning(reason.as_deref()?, text)),
        Some(_) => Some(Note::normal(reason.as_deref()?, text)),
        None => None,
    }
}

pub struct ConditionReconciler;

impl Reconciler for ConditionReconciler {
    const OBJECTS: &'static str = "conditions";

    async fn reconcile(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Outcome, Failure> {
        let reported = find(node, SPDK.name).filter(|condition| condition.status == "True");
        let spdk = view.spdk.finding(reported.and_then(|condition| condition.message.as_deref()));
        let statements =
            [SPDK.statement(&spdk), CONFIG.statement(&view.config), DNS.statement(&view.dns)];
        publish(context, node, Vec::from_iter(statements.into_iter().flatten())).await
    }
}

/// Writes those of the `statements` that the Node does not make yet.
pub(super) async fn publish(
    context: &Context<'_>,
    node: &Node,
    statements: Vec<Statement<'_>>,
) -> Result<Outcome, Failure> {
    let (mut conditions, mut notes) = (Vec::new(), Vec::new());
    for statement in statements {
        let old = find(node, statement.name);
        if let Some(new) = statement.update(old, Timestamp::now()) {
            notes.extend(note(old, &new));
            conditions.push(new);
        }
    }
    if conditions.is_empty() {
        return Ok(Outcome::Idle);
    }
    // A plain merge patch would erase the kubelet's conditions.
    let patch = Patch::Strategic(json!({
        "metadata": {"resourceVersion": node.resource_version()},
        "status": {"conditions": conditions},
    }));
    let (nodes, params) = (context.worker.connection.all::<Node>(), patch_params());
    let request = nodes.patch_status(&context.worker.name, &params, &patch);
    context.write(ConditionReconciler::OBJECTS, request).await?;
    context.announce(node, notes);
    Ok(Outcome::Wrote)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let [early, late] = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        let trouble = |message: &str| Finding::Trouble { reason: "R", message: message.into() };
        let update = |old: Option<&NodeCondition>, finding: &Finding, now| {
            DNS.statement(finding)?.update(old, now)
        };
        let old = update(None, &trouble("one"), early).unwrap();

        assert_eq!(update(Some(&old), &trouble("one"), late), None);
        assert_eq!(update(Some(&old), &Finding::Unknown, late), None);
        let reworded = update(Some(&old), &trouble("two"), late).unwrap();
        assert_eq!(reworded.last_transition_time, Some(Time(early)));
        assert_eq!(note(Some(&old), &reworded), None);
        let healed = update(Some(&old), &Finding::Fine, late).unwrap();
        assert_eq!(healed.last_transition_time, Some(Time(late)));
        assert!(note(Some(&old), &healed).is_some() && note(None, &healed).is_none());
    }
}
