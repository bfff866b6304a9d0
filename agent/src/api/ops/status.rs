//! The JSON of `/status` and `spdk-agent status --json`.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spdk_client::{CallInfo, Lane, Stage};

use crate::host::vdo::StackReport;
use crate::instances::persistence::Report;
use crate::instances::{Instance, Instances, State, UnreadableRecord, label_for};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub instances: Vec<InstanceStatus>,
    #[serde(default)]
    pub unreadable_records: Vec<UnreadableRecord>,
    /// `None` from `proxy`, and where they cannot be listed.
    #[serde(default)]
    pub vdo: Option<Vec<StackReport>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub port: u16,
    pub socket: PathBuf,
    pub state: State,
    pub link: LinkStatus,
    pub port_error: Option<String>,
    /// Whether a proxy in SPDK's pod has the port, so that its calls and failures are not here.
    #[serde(default)]
    pub has_sidecar: bool,
    pub spdk_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persistence: Option<Report>,
    pub calls: Vec<CallStatus>,
    pub failures: Vec<FailureStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub state: String,
    pub attempts: u32,
    pub last_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CallStatus {
    pub method: String,
    pub stage: Stage,
    #[serde(default)]
    pub lane: Lane,
    pub age_seconds: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FailureStatus {
    pub method: Option<String>,
    pub reason: String,
    pub sent: bool,
    pub detail: String,
    /// Of the latest, in RFC 3339.
    pub time: String,
    /// How many like failures this entry stands for.
    pub count: u64,
}

impl Status {
    /// Of the `shown` ones among the `instances`.
    pub fn of(instances: &Instances, shown: &[Arc<Instance>]) -> Self {
        let unreadable_records = instances.unreadable_records();
        let instances = shown.iter().map(|instance| InstanceStatus::of(instance)).collect();
        Self { version: env!("CARGO_PKG_VERSION").into(), instances, unreadable_records, vdo: None }
    }
}

impl InstanceStatus {
    fn of(instance: &Instance) -> Self {
        let health = instance.health.borrow().clone();
        let (attempts, last_error) = health.attempts().unzip();
        let call = |call: CallInfo| CallStatus {
            method: label_for(&call.method).into(),
            stage: call.stage,
            lane: call.lane,
            age_seconds: call.age.as_millis() as f64 / 1000.0,
        };
        let failures = instance.calls.recent_failures().into_iter().map(|recent| FailureStatus {
            method: recent.failure.method,
            reason: recent.failure.reason.into(),
            sent: recent.failure.sent,
            detail: recent.failure.detail,
            time: humantime::format_rfc3339_millis(recent.time).to_string(),
            count: recent.count,
        });
        Self {
            port: instance.port(),
            socket: instance.spec.socket.clone(),
            state: health.state,
            link: LinkStatus {
                state: health.link_name().into(),
                attempts: attempts.unwrap_or(0),
                last_error: last_error.map(Into::into),
            },
            port_error: health.port_error,
            has_sidecar: instance.spec.has_sidecar,
            spdk_version: instance.client.version().map(|version| version.version),
            persistence: instance.persistence.as_ref().map(|it| it.report()),
            calls: instance.client.snapshot().calls.into_iter().map(call).collect(),
            failures: failures.collect(),
        }
    }
}
