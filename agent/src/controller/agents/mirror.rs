//! Shows the record on an agent's Lease in its StorageAgent.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::api::Patch;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Context;
use super::fleet::{Facts, Member};
use super::silence::{MAX_ATTEMPTS, Step};
use crate::k8s::client::request::{Failure, Retry, patch_params, send};
use crate::k8s::kinds::Condition;
use crate::k8s::kinds::storage_agent::{
    ConnectionState, ConnectionStatus, REACHABLE, StorageAgent,
};

const WHAT: &str = "report in the StorageAgents";
/// A live agent puts its Lease back well within this time.
const REPAIR_TIME: Duration = Duration::from_secs(5);

/// A StorageAgent without the agent's part, which is most of it.
#[derive(Debug, Clone, Deserialize, Resource)]
#[resource(inherit = StorageAgent)]
pub struct ControllersPart {
    metadata: ObjectMeta,
    status: Option<Status>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    connection: Option<ConnectionStatus>,
    conditions: Vec<Condition>,
}

/// All that we keep of a StorageAgent.
#[derive(Clone, PartialEq)]
pub struct Shown {
    version: Option<String>,
    status: Status,
}

impl Shown {
    pub fn of(object: ControllersPart) -> Self {
        Self {
            version: object.metadata.resource_version,
            status: object.status.unwrap_or_default(),
        }
    }
}

/// How many writes may be in flight. A new fleet's first reports must not hold up news.
pub struct Lanes {
    first_reports: Semaphore,
    news: Semaphore,
    /// One for all, since what fails one write fails thousands.
    retry: RefCell<Retry>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            first_reports: Semaphore::new(4),
            news: Semaphore::new(16),
            retry: RefCell::default(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    FirstReport,
    News,
    NoLease,
}

/// `None` while the Lease seems expired but has no record: only a fresh read can tell, and start one.
fn connection(facts: &Facts, retry_delay: Duration) -> Option<ConnectionStatus> {
    let (state, record) = match facts.step(retry_delay)? {
        Step::Begin => return None,
        Step::Alive(_) | Step::Forget => (ConnectionState::Connected, None),
        Step::Wait(_) | Step::Try { .. } => {
            (ConnectionState::Retrying, facts.lease.as_ref()?.attempts())
        }
        Step::GiveUp => (ConnectionState::Failed, facts.lease.as_ref()?.attempts()),
    };
    Some(ConnectionStatus {
        state,
        attempts: record.map(|it| it.failed.cast_signed()),
        next_attempt_time: record.and_then(|it| it.next).map(|time| format!("{time:.0}")),
        last_error: record.and_then(|it| it.error.clone()),
    })
}

/// What the StorageAgent should show, if that differs, with the version that it replaces.
fn update(facts: &Facts, retry_delay: Duration) -> Option<(Occasion, Shown)> {
    let Shown { version, status: old } = facts.shown.as_ref()?;
    let is_blank = *old == Status::default();
    let (connection, since) = match &facts.lease {
        Some(lease) => (Some(connection(facts, retry_delay)?), lease.since()),
        None if is_blank => return None,
        None => (None, String::new()),
    };
    let state = connection.as_ref().map(|it| it.state);
    let (holds, reason, message) = match state {
        None => (None, "NoLease", "the agent has no Lease".into()),
        Some(ConnectionState::Connected) => {
            (Some(true), "Connected", "the agent renews its Lease, or answers".into())
        }
        Some(ConnectionState::Retrying) => {
            (None, "Retrying", format!("the agent has been silent {since}"))
        }
        Some(ConnectionState::Failed) => (
            Some(false),
            "Failed",
            format!("the agent has been silent {since}, and {MAX_ATTEMPTS} attempts have failed"),
        ),
    };
    let mut conditions = vec![Condition::new(REACHABLE, holds, reason, &message, &old.conditions)];
    conditions.extend(old.conditions.iter().filter(|it| it.r#type != REACHABLE).cloned());
    let occasion = match state {
        None => Occasion::NoLease,
        Some(ConnectionState::Connected) if is_blank => Occasion::FirstReport,
        Some(_) => Occasion::News,
    };
    let status = Status { connection, conditions };
    (status != *old).then(|| (occasion, Shown { version: version.clone(), status }))
}

/// Writes each change. No step waits for that.
pub async fn run(context: &Context<'_>, member: &Member) -> Infallible {
    let (lanes, mut changes) = (&context.reports, member.facts.subscribe());
    let update = |facts: &Facts| update(facts, context.settings.retry_delay);
    loop {
        context.fleet.until_known().await;
        let Some((occasion, _)) = update(&changes.borrow_and_update()) else {
            let _ = changes.changed().await;
            continue;
        };
        let pending = |facts: &Facts| Some(update(facts).filter(|it| it.0 == occasion)?.1);
        let turn = async {
            if occasion == Occasion::NoLease {
                sleep(REPAIR_TIME).await;
            }
            let is_first = occasion == Occasion::FirstReport;
            if is_first { &lanes.first_reports } else { &lanes.news }.acquire().await
        };
        let place = tokio::select! {
            place = turn => place,
            _ = changes.wait_for(|facts| pending(facts).is_none()) => continue,
        };
        let Some(new) = pending(&changes.borrow()) else { continue };
        // Boxed, or each agent at rest would hold the memory of a request.
        if let Err(failure) = Box::pin(write(context, &member.name, &new)).await {
            // With its place kept, so that all writes slow down.
            sleep(lanes.back_off(failure)).await;
            continue;
        }
        lanes.retry.borrow_mut().succeeded(WHAT);
        drop(place);
        let is_newer =
            |facts: &Facts| facts.shown.as_ref().is_none_or(|it| it.version != new.version);
        let _ = timeout(context.leadership.rescan_interval, changes.wait_for(is_newer)).await;
    }
}

impl Lanes {
    fn back_off(&self, failure: Failure) -> Duration {
        let mut retry = self.retry.borrow_mut();
        if failure.code == Failure::FORBIDDEN {
            retry.slow_down();
        }
        retry.failed(WHAT, failure)
    }
}

/// It is no failure if the object has changed or gone: the watch will bring that.
async fn write(context: &Context<'_>, name: &str, new: &Shown) -> Result<(), Failure> {
    let patch = json!({"metadata": {"resourceVersion": new.version}, "status": new.status});
    let api = context.leadership.connection.namespaced::<ControllersPart>();
    match send(api.patch_status(name, &patch_params(), &Patch::Merge(patch))).await {
        Err(failure) if !matches!(failure.code, Failure::CONFLICT | Failure::NOT_FOUND) => {
            Err(failure)
        }
        _ => Ok(()),
    }
}
