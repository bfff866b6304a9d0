//! Drive health on the Node and in the StorageAgent. Neither has figures, so rest costs no write.

use k8s_openapi::api::core::v1::Node;

use super::conditions::{self, Statement};
use super::reconciler::{Context, Outcome, Reconciler};
use super::view::View;
use crate::drive_health::{DriveHealth, State};
use crate::k8s::client::names::DRIVE_UNHEALTHY;
use crate::k8s::client::request::Failure;
use crate::k8s::kinds::storage_agent::DriveStatus;

pub fn observe(drive: DriveHealth) -> DriveStatus {
    DriveStatus {
        serial: drive.serial,
        slot: drive.slot.and_then(|slot| slot.try_into().ok()),
        physical_slot: drive.physical_slot,
        health: drive.state.name().into(),
        faults: drive.faults,
    }
}

/// The status, the reason and the message. `None` if no drive's health is followed.
fn verdict(drives: &[DriveStatus]) -> Option<(&'static str, &'static str, String)> {
    let named = |states: &[State]| {
        let found = drives.iter().filter(|it| states.iter().any(|state| it.health == state.name()));
        let found = Vec::from_iter(found.map(|drive| {
            let what =
                if drive.faults.is_empty() { &drive.health } else { &drive.faults.join(", ") };
            format!("drive {}: {what}", drive.serial.escape_debug())
        }));
        (!found.is_empty()).then(|| found.join("; "))
    };
    if let Some(failing) = named(&[State::Failing]) {
        return Some(("True", "DriveFailing", failing));
    }
    if let Some(unread) = named(&[State::Stale, State::Unknown]) {
        return Some(("Unknown", "NoCurrentReading", unread));
    }
    named(&[State::Ok]).map(|_| ("False", "DrivesHealthy", "no NVMe drive reports a fault".into()))
}

/// It writes by itself, since an admission policy that predates it must not hold up the others.
pub struct DriveConditionReconciler;

impl Reconciler for DriveConditionReconciler {
    const OBJECTS: &'static str = "conditions";

    async fn reconcile(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Outcome, Failure> {
        let Some(drives) = &view.drives else { return Ok(Outcome::Idle) };
        // A worker with nothing to follow gets no condition, but what it once said must not stand.
        let lapsed = conditions::find(node, DRIVE_UNHEALTHY)
            .map(|_| ("Unknown", "NotMonitored", "no drive's health is read".into()));
        let verdict = verdict(drives).or(lapsed);
        let statement = verdict.as_ref().map(|(status, reason, message)| Statement {
            name: DRIVE_UNHEALTHY,
            status,
            reason,
            message,
        });
        conditions::publish(context, node, Vec::from_iter(statement)).await
    }
}
