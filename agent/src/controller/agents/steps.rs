//! Carries out the steps for one agent.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::fleet::Member;
use super::silence::{ATTEMPTS_ANNOTATION, Attempts, Heartbeat, MAX_ATTEMPTS, Step};
use super::{Context, health_port, membership};
use crate::controller::Leadership;
use crate::k8s::client::request::{Failure, patch_params, send};
use crate::k8s::client::{Worker, names};
use crate::k8s::publish::cleanup::{self, Published};
use crate::k8s::publish::conditions;
use crate::k8s::publish::events::Note;

const UNREACHABLE: &str = "AgentUnreachable";

/// What we remember of the steps for an agent. Losing it costs no attempt.
#[derive(Default)]
pub struct Steps {
    /// What we last said of this silence.
    said: Option<Note>,
}

impl Steps {
    /// Decides again on fresh reads, since a watch may lag, and takes that step.
    pub async fn take(&mut self, context: &Context<'_>, member: &Member) -> Result<(), Failure> {
        let (Context { leadership, settings, .. }, name) = (context, &member.name);
        let node = send(leadership.connection.all::<Node>().get_opt(name)).await?;
        let lease = send(leadership.connection.namespaced::<Lease>().get_opt(name)).await?;
        let (Some(node), Some(lease)) = (node, lease) else { return Ok(()) };
        let (heartbeat, delay) = (Heartbeat::of(&lease), settings.retry_delay);
        let after = |failed| Attempts::after(failed, &heartbeat, delay, Timestamp::now());
        match Step::decide(&heartbeat, member.hear(&heartbeat), delay, Timestamp::now()) {
            Step::Alive(_) | Step::Wait(_) => {}
            Step::Forget => {
                record(leadership, &lease, None).await?;
                tracing::info!("the agent on {name} is back");
            }
            Step::Begin => {
                record(leadership, &lease, Some(after(0))).await?;
                tracing::info!("the Lease of the agent on {name} has expired");
            }
            Step::Try { failed } => match health_port::check(&lease, &node).await {
                Ok(()) => {
                    member.note_answer();
                    record(leadership, &lease, None).await?;
                    let message = format!(
                        "the agent on {name} answers, but has not renewed its Lease {}",
                        heartbeat.since()
                    );
                    self.say(leadership, &node, Note::warning("AgentLeaseStale", message)).await;
                }
                Err(error) => {
                    let (attempt, error) = (failed + 1, format!("{error:#}"));
                    record(leadership, &lease, Some(after(attempt).with_error(&error))).await?;
                    tracing::warn!(
                        "attempt {attempt} of {MAX_ATTEMPTS} at the agent on {name} failed: {error}"
                    );
                }
            },
            Step::GiveUp => {
                declare_unreachable(leadership, &heartbeat, &node).await?;
                match membership::reason(leadership.connection, &settings.storage_selector, &node)
                    .await?
                {
                    None => retire(leadership, &node).await?,
                    Some(reason) => {
                        let message = format!(
                            "{name} keeps its DNS record, though its agent has been silent {}: {reason}",
                            heartbeat.since()
                        );
                        self.say(leadership, &node, Note::normal("AgentRecordsKept", message))
                            .await;
                    }
                }
            }
        }
        Ok(())
    }

    async fn say(&mut self, leadership: &Leadership<'_>, node: &Node, note: Note) {
        if self.said.replace(note.clone()).as_ref() != Some(&note) {
            leadership.reporter.announce(node.object_ref(&()), note).await;
        }
    }
}

/// It fails if the Lease has changed since it was read, as a renewal changes it.
async fn record(
    leadership: &Leadership<'_>,
    lease: &Lease,
    attempts: Option<Attempts>,
) -> Result<(), Failure> {
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": lease.resource_version(),
        "annotations": {ATTEMPTS_ANNOTATION: attempts.map(|attempts| json!(attempts).to_string())},
    }}));
    let leases = leadership.connection.namespaced::<Lease>();
    send(leases.patch(&lease.name_any(), &patch_params(), &patch)).await.map(drop)
}

async fn declare_unreachable(
    leadership: &Leadership<'_>,
    heartbeat: &Heartbeat,
    node: &Node,
) -> Result<(), Failure> {
    let (name, now) = (node.name_any(), Time(Timestamp::now()));
    let message = format!(
        "the agent on {name} has been silent {}, and {MAX_ATTEMPTS} attempts at its health port failed",
        heartbeat.since()
    );
    // An agent that has not set the drives' condition would never take ours back.
    let is_due = |kind: &&str| {
        conditions::find(node, kind)
            .map_or(*kind != names::DRIVE_UNHEALTHY, |it| it.status != "Unknown")
    };
    let changed: Vec<_> = (names::CONDITIONS.into_iter().filter(is_due))
        .map(|kind| {
            json!({
                "type": kind,
                "status": "Unknown",
                "reason": UNREACHABLE,
                "message": message,
                "lastTransitionTime": now,
            })
        })
        .collect();
    if changed.is_empty() {
        return Ok(());
    }
    // A plain merge patch would erase the kubelet's conditions.
    let patch = Patch::Strategic(json!({
        "metadata": {"resourceVersion": node.resource_version()},
        "status": {"conditions": changed},
    }));
    send(leadership.connection.all::<Node>().patch_status(&name, &patch_params(), &patch)).await?;
    leadership.reporter.announce(node.object_ref(&()), Note::warning(UNREACHABLE, message)).await;
    Ok(())
}

/// Deletes the slices, the StorageAgent and then the Lease, which until then reminds us of the rest.
async fn retire(leadership: &Leadership<'_>, node: &Node) -> Result<(), Failure> {
    let worker = Worker { name: node.name_any(), connection: leadership.connection.clone() };
    let mut records =
        cleanup::find(&worker, false, |it| tracing::warn!("{it}")).await?.unwrap_or_default();
    records.retain(Published::is_object);
    records.sort_by_key(|it| matches!(it, Published::Lease { .. }));
    for record in records {
        record.remove(&worker).await?;
        let message = format!(
            "deleted the {record}: {} is no storage worker any more, and its agent is gone",
            worker.name
        );
        let note = Note::normal("AgentRecordDeleted", message);
        leadership.reporter.announce(node.object_ref(&()), note).await;
    }
    Ok(())
}
