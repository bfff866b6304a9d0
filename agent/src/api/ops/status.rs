//! The JSON of `/status` and `spdk-agent status --json`.

use std::path::PathBuf;
use std::sync::Arc;

use probes::Unreadable;
use serde::{Deserialize, Serialize};
use spdk_client::{CallInfo, Lane, Link, Stage};

use crate::base::health::Finding;
use crate::base::tasks;
use crate::drive_health::{self, DriveHealth};
use crate::host::vdo::StackReport;
use crate::instances::persistence::{Report, Standing};
use crate::instances::{Ending, Instance, Instances, State, UnreadableRecord, label_for, rfc3339};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub instances: Vec<InstanceStatus>,
    #[serde(default)]
    pub unreadable_records: Vec<UnreadableRecord>,
    /// `None` from `proxy`, and where they cannot be listed.
    #[serde(default)]
    pub vdo: Option<Vec<StackReport>>,
    /// All that is wrong, or cannot be seen. `None` from an agent of an earlier release.
    #[serde(default)]
    pub troubles: Option<Vec<Trouble>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trouble {
    /// One word in CamelCase.
    pub reason: String,
    pub port: Option<u16>,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub port: u16,
    pub socket: PathBuf,
    pub state: State,
    /// In RFC 3339: when SPDK began to listen, stalled or ended, or else the state began.
    pub since: Option<String>,
    /// As the host counts.
    pub pid: Option<u32>,
    /// Of SPDK's main thread, such as `D (disk sleep)`.
    pub process_state: Option<String>,
    /// The kernel function in which that thread sleeps.
    pub waits_in: Option<String>,
    pub restarts: Option<u64>,
    pub last_end: Option<Ending>,
    /// `Some` while the previous password works too.
    pub rotation: Option<RotationStatus>,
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
pub struct RotationStatus {
    /// In RFC 3339. `None` if this agent has seen no such call.
    pub previous_used_at: Option<String>,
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
    /// Of the `shown` ones among the `instances`. Only `run` has the rest. It blocks.
    pub fn of(
        instances: &Instances,
        shown: &[Arc<Instance>],
        vdo: Option<Result<Vec<StackReport>, Unreadable>>,
        config: Option<Finding>,
        drives: &[DriveHealth],
        is_settings_file_bad: bool,
    ) -> Self {
        let unreadable_records = instances.unreadable_records();
        let instances = Vec::from_iter(shown.iter().map(|instance| InstanceStatus::of(instance)));
        let mut troubles = Vec::from_iter(
            instances.iter().zip(shown).filter_map(|(status, it)| status.trouble(it)),
        );
        troubles.extend(config.and_then(Trouble::of_config));
        troubles.extend(drives.iter().filter_map(Trouble::of_drive));
        troubles.extend(unreadable_records.iter().map(|record| {
            Trouble::new("RecordUnreadable", format!("{}: {}", record.path.display(), record.error))
        }));
        match &vdo {
            Some(Ok(stacks)) => troubles.extend(stacks.iter().filter_map(Trouble::of_stack)),
            Some(Err(error)) => troubles.push(Trouble::new("VdoUnknown", error)),
            None => {}
        }
        troubles.extend(is_settings_file_bad.then(|| {
            let message = "the last good users and passwords are in force: see the agent's log";
            Trouble::new("SettingsFileBad", message)
        }));
        troubles.extend(tasks::check().err().map(|cause| Trouble::new("AgentNotLive", cause)));
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            instances,
            unreadable_records,
            vdo: vdo.and_then(Result::ok),
            troubles: Some(troubles),
        }
    }
}

impl Trouble {
    fn new(reason: &str, message: impl ToString) -> Self {
        Self { reason: reason.into(), port: None, message: message.to_string() }
    }

    /// A missing drive is among these.
    fn of_config(finding: Finding) -> Option<Self> {
        match finding {
            Finding::Fine => None,
            Finding::Trouble { reason, message } => Some(Self::new(reason, message)),
            Finding::Unknown => Some(Self::new(
                "DrivesUnknown",
                "cannot tell yet whether the slots have their drives",
            )),
        }
    }

    fn of_drive(drive: &DriveHealth) -> Option<Self> {
        use drive_health::State::{Failing, Ok, Stale, Unknown, Unsupported};
        let (reason, cause) = match drive.state {
            Ok | Unsupported => return None,
            Failing => ("DriveFailing", drive.faults.join(", ")),
            Stale | Unknown => {
                ("DriveHealthUnknown", drive.unread.clone().unwrap_or("no current reading".into()))
            }
        };
        Some(Self::new(reason, format!("drive {}: {cause}", drive.serial)))
    }

    fn of_stack(stack: &StackReport) -> Option<Self> {
        let mode = stack.statistics.as_ref().map(|it| &it.mode).filter(|mode| *mode != "normal");
        let cause = (stack.orphaned.then(|| "its device is gone".into()))
            .or(stack.error.clone())
            .or(mode.map(|mode| format!("it is {mode}")))?;
        Some(Self::new("VdoUnhealthy", format!("volume {}: {cause}", stack.volume)))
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
        let history = &instance.history;
        let is_there = matches!(health.link, Some(Link::Connected | Link::Stalled));
        let process = is_there.then(|| history.process()).flatten();
        let rotation =
            instance.spec.credentials.rotation().map(|it| RotationStatus {
                previous_used_at: it.previous_used_at.and_then(rfc3339),
            });
        Self {
            since: history.since(&health).and_then(rfc3339),
            pid: process.as_ref().map(|it| it.pid),
            process_state: process.as_ref().and_then(|it| it.state.clone()),
            waits_in: process.and_then(|it| it.waits_in),
            restarts: Some(history.restarts()),
            last_end: history.last_end(),
            rotation,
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

    fn trouble(&self, instance: &Instance) -> Option<Trouble> {
        let is_gone = self.state == State::Stopped
            && !matches!(self.link.state.as_str(), "connected" | "stalled");
        let unsaved = self.persistence.as_ref().filter(|it| it.state == Standing::SaveFailed);
        let (reason, message) = match instance.check() {
            Err(_) if is_gone && instance.history.is_stopped_on_purpose() => return None,
            Err(cause) if self.link.state == "stalled" => {
                ("SpdkStalled", format!("{cause}; {}", self.describe_process()))
            }
            Err(cause) if self.state == State::Crashed => ("SpdkCrashed", cause),
            Err(cause) => ("SpdkNotServing", cause),
            Ok(()) => ("ConfigNotSaved", unsaved?.problem.clone().unwrap_or_default()),
        };
        Some(Trouble { port: Some(self.port), ..Trouble::new(reason, message) })
    }

    fn describe_process(&self) -> String {
        let Some((pid, state)) = self.pid.zip(self.process_state.as_ref()) else {
            return "the state of its process is unknown".into();
        };
        let place = self.waits_in.as_ref().map(|function| format!(", in {function}"));
        format!("process {pid} is in state {state}{}", place.unwrap_or_default())
    }
}
