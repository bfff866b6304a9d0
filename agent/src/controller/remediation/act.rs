//! Writes to a claim and its pods. Each delete follows a decision of its own, on fresh reads.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::{Resource, ResourceExt};

use super::decide::{Verdict, decide};
use super::marks::{Marks, annotate, claims, full_name};
use super::observe::{self, Observer};
use crate::controller::Leadership;
use crate::k8s::client::request::{Failure, send};
use crate::k8s::publish::events::Note;

pub(super) async fn carry_out(
    leadership: &Leadership<'_>,
    marks: &Marks,
    observer: &mut Observer<'_>,
    claim: &PersistentVolumeClaim,
    verdict: Verdict,
) -> Result<(), Failure> {
    let (client, name) = (&leadership.connection.client, full_name(claim));
    let note = match verdict {
        Verdict::Idle | Verdict::NotLocal(_) | Verdict::Hold { .. } | Verdict::Report(_) => {
            return Ok(());
        }
        Verdict::DeleteClaim { .. } | Verdict::DeletePod { .. } => {
            return delete(leadership, marks, observer, claim).await;
        }
        Verdict::Renew(mark) => return annotate(client, claim, marks.renewal(Some(&mark))).await,
        Verdict::Mark(mark) => {
            annotate(client, claim, marks.replacement(Some(&mark))).await?;
            if mark.record.request.is_none() {
                return Ok(());
            }
            let voided = if marks.has_answer(claim) { "; earlier consent is void" } else { "" };
            let message = format!("claim {name} is stuck on {}{voided}", mark.record.node);
            Note::warning("ClaimStuck", message)
        }
        Verdict::Unmark(cause) => {
            annotate(client, claim, marks.replacement(None)).await?;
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
    marks: &Marks,
    observer: &mut Observer<'_>,
    claim: &PersistentVolumeClaim,
) -> Result<(), Failure> {
    let (connection, name) = (leadership.connection, full_name(claim));
    let namespace = claim.namespace().unwrap_or_default();
    let Some(mut case) = observe::case(connection, claim).await? else { return Ok(()) };
    // Pods that appear meanwhile wait for the next scan, or a ReplicaSet could keep us here.
    for _ in 0..=case.pods.len() {
        let note = match decide(marks, &observer.world().await?, &case) {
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
            Verdict::DeletePod { node, pod, is_forced } => {
                // With the version, a pod that has just found a live node is spared.
                let judged = case.pods.extract_if(.., |other| other.name_any() == pod).next();
                let (uid, resource_version) =
                    judged.map(|pod| (pod.uid(), pod.resource_version())).unwrap_or_default();
                let params = DeleteParams {
                    grace_period_seconds: is_forced.then_some(0),
                    preconditions: Some(Preconditions { uid, resource_version }),
                    ..DeleteParams::default()
                };
                let pods = observe::pods(connection, &namespace);
                unless_gone(send(pods.delete(&pod, &params)).await)?;
                let done = if is_forced { "force-deleted" } else { "deleted" };
                let message = format!("{done} pod {pod}, whose claim {name} was on {node}");
                Note::warning("PodDeleted", message)
            }
            // The next scan comes to the same verdict, and explains it.
            _ => {
                let message = "a fresh look allows no further delete".to_owned();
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
