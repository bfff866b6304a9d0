//! Writes to a claim and its pods. Each delete follows a decision of its own, on fresh reads.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::{Resource, ResourceExt};

use super::decide::{Verdict, decide};
use super::history::History;
use super::marks::{self, claims, full_name};
use super::{RemediationSettings, observe};
use crate::controller::Leadership;
use crate::k8s::client::request::{Failure, send};
use crate::k8s::publish::events::Note;

pub(super) async fn carry_out(
    leadership: &Leadership<'_>,
    settings: &RemediationSettings,
    history: &mut History,
    claim: &PersistentVolumeClaim,
    verdict: Verdict,
) -> Result<(), Failure> {
    let (marks, client, name) = (&settings.marks, &leadership.connection.client, full_name(claim));
    let note = match verdict {
        Verdict::Healthy | Verdict::NotLocal(_) | Verdict::Hold { .. } => return Ok(()),
        Verdict::DeleteClaim { .. } | Verdict::DeletePods { .. } => {
            return delete(leadership, settings, history, claim).await;
        }
        Verdict::Renew(mark) => return marks::renew(client, claim, &mark).await,
        Verdict::Mark(mark) => {
            marks.set(client, claim, Some(&mark)).await?;
            let voided = if marks.has_consent(claim) { "; earlier consent is void" } else { "" };
            let message = format!("claim {name} is stuck on {}{voided}", mark.node);
            Note::warning("ClaimStuck", message)
        }
        Verdict::Unmark(cause) => {
            marks.set(client, claim, None).await?;
            let message = format!("removed the mark and any consent from claim {name}: {cause}");
            if claim.metadata.deletion_timestamp.is_some() {
                let message =
                    format!("{message}. It is deleted already, and goes with its last pod");
                Note::warning("ClaimUnmarked", message)
            } else {
                Note::normal("ClaimUnmarked", message)
            }
        }
    };
    leadership.reporter.announce(claim.object_ref(&()), note).await;
    Ok(())
}

/// Deletes the claim and then its pods, one by one, for as long as all guards allow it.
async fn delete(
    leadership: &Leadership<'_>,
    settings: &RemediationSettings,
    history: &mut History,
    claim: &PersistentVolumeClaim,
) -> Result<(), Failure> {
    let (connection, name) = (leadership.connection, full_name(claim));
    let namespace = claim.namespace().unwrap_or_default();
    let Some(mut case) = observe::case(connection, claim).await? else { return Ok(()) };
    // Pods that appear meanwhile wait for the next scan, or a ReplicaSet could keep us here.
    for _ in 0..=case.pods.len() {
        let note = match decide(settings, &observe::world(connection, history).await?, &case) {
            Verdict::DeleteClaim { node } => {
                // With the version, a consent that is withdrawn at this moment still counts.
                let params = DeleteParams::default().preconditions(Preconditions {
                    uid: case.claim.uid(),
                    resource_version: case.claim.resource_version(),
                });
                let claims = claims(&connection.client, &namespace);
                unless_gone(send(claims.delete(&claim.name_any(), &params)).await)?;
                case.claim.metadata.deletion_timestamp = Some(Time(Timestamp::now()));
                let message =
                    format!("deleted claim {name}: {node} is fenced, and its operator consents");
                Note::warning("ClaimDeleted", message)
            }
            Verdict::DeletePods { node, pods } => {
                let Some((pod, uid)) = pods.into_iter().next() else { return Ok(()) };
                // With the version, a pod that has just found a live node is spared.
                let judged = case.pods.extract_if(.., |other| other.name_any() == pod).next();
                let resource_version = judged.and_then(|pod| pod.resource_version());
                let params = (DeleteParams::default().grace_period(0))
                    .preconditions(Preconditions { uid, resource_version });
                let pods = observe::pods(connection, &namespace);
                unless_gone(send(pods.delete(&pod, &params)).await)?;
                let message = format!("force-deleted pod {pod}, whose claim {name} was on {node}");
                Note::warning("PodDeleted", message)
            }
            // The next scan comes to the same verdict, and explains it.
            _ => {
                let message = "a fresh look no longer allows a delete".to_owned();
                return Err(Failure { code: Failure::CONFLICT, message });
            }
        };
        leadership.reporter.announce(claim.object_ref(&()), note).await;
        if case.pods.is_empty() {
            break;
        }
        // A claim whose pods were never scheduled goes at once. Those pods are still to be deleted.
        case = match observe::case(connection, claim).await? {
            Some(fresh) => fresh,
            None => observe::with_fresh_pods(connection, case).await?,
        };
    }
    Ok(())
}

fn unless_gone<T>(result: Result<T, Failure>) -> Result<(), Failure> {
    match result {
        Err(failure) if failure.code != Failure::NOT_FOUND => Err(failure),
        _ => Ok(()),
    }
}
