//! Decides what to do about an agent that may have fallen silent.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

/// On an expired Lease: the [`Attempts`], as JSON.
pub const ATTEMPTS_ANNOTATION: &str = "storage.simplyblock.io/health-attempts";
pub const MAX_ATTEMPTS: u32 = 3;
const FORMAT_VERSION: u32 = 1;
const MAX_ERROR_LENGTH: usize = 256;
/// For a Lease that does not say.
const DEFAULT_DURATION: Duration = Duration::from_secs(40);

/// All that we keep of an agent's Lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Heartbeat {
    pub uid: Option<String>,
    pub version: Option<String>,
    pub renewed: Option<Timestamp>,
    duration: Duration,
    has_record: bool,
    /// `None` also for a record of an earlier silence, or of another format.
    attempts: Option<Attempts>,
}

impl Heartbeat {
    pub fn of(lease: &Lease) -> Self {
        let spec = lease.spec.as_ref();
        let renewed = spec.and_then(|spec| Some(spec.renew_time.as_ref()?.0));
        let seconds = spec.and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        let record = lease.annotations().get(ATTEMPTS_ANNOTATION);
        let attempts = (record.and_then(|text| serde_json::from_str::<Attempts>(text).ok()))
            .filter(|it| it.version == FORMAT_VERSION && it.renewed == renewed)
            // The agent can write the record too.
            .map(|it| Attempts { error: it.error.as_deref().map(shortened), ..it });
        Self {
            uid: lease.uid(),
            version: lease.resource_version(),
            renewed,
            duration: seconds.map_or(DEFAULT_DURATION, Duration::from_secs),
            has_record: record.is_some(),
            attempts,
        }
    }

    pub fn attempts(&self) -> Option<&Attempts> {
        self.attempts.as_ref()
    }

    pub fn since(&self) -> String {
        self.renewed.map_or("from the start".into(), |time| format!("since {time:.0}"))
    }
}

/// How far we are with trying an agent's health port.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    version: u32,
    /// The Lease's last renewal. It ties the count to one silence.
    renewed: Option<Timestamp>,
    pub failed: u32,
    /// `None` after the last.
    pub next: Option<Timestamp>,
    /// Why the latest one failed. Older controllers neither write nor mind it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Attempts {
    /// After `failed` attempts. The waits are 1, 2 and 4 times `delay`.
    pub fn after(failed: u32, lease: &Heartbeat, delay: Duration, now: Timestamp) -> Self {
        let next = (failed < MAX_ATTEMPTS).then(|| later(now, delay * (1 << failed)));
        Self { version: FORMAT_VERSION, renewed: lease.renewed, failed, next, error: None }
    }

    pub fn with_error(self, error: &str) -> Self {
        Self { error: Some(shortened(error)), ..self }
    }

    /// Whether we could have written it.
    fn is_plausible(&self, delay: Duration, now: Timestamp) -> bool {
        match self.next {
            Some(next) => {
                self.failed < MAX_ATTEMPTS && next <= later(now, delay * (1 << MAX_ATTEMPTS))
            }
            None => self.failed == MAX_ATTEMPTS,
        }
    }
}

fn shortened(error: &str) -> String {
    error.chars().take(MAX_ERROR_LENGTH).collect()
}

pub fn later(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// An agent's last sign of life, by our own clock wherever we can: the worker's may be wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heard {
    renewed: Option<Timestamp>,
    at: Timestamp,
}

impl Heard {
    pub fn update(before: Option<Self>, lease: &Heartbeat, now: Timestamp) -> Self {
        let renewed = lease.renewed;
        match before {
            Some(before) if renewed == before.renewed => before,
            Some(before) if renewed > before.renewed => Self { renewed, at: now },
            _ => Self { renewed, at: renewed.unwrap_or(Timestamp::UNIX_EPOCH).min(now) },
        }
    }

    /// An answer on the health port is as good as a renewal.
    pub fn answered(&mut self, now: Timestamp) {
        self.at = now;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// It counts as alive until then.
    Alive(Timestamp),
    /// It is alive, and its Lease still has a record.
    Forget,
    /// The Lease has expired.
    Begin,
    Wait(Timestamp),
    Try {
        failed: u32,
    },
    /// All attempts have failed.
    GiveUp,
}

impl Step {
    pub fn decide(lease: &Heartbeat, heard: Heard, delay: Duration, now: Timestamp) -> Self {
        let expiry = later(heard.at, lease.duration);
        if now < expiry {
            return if lease.has_record { Self::Forget } else { Self::Alive(expiry) };
        }
        match lease.attempts().filter(|it| it.is_plausible(delay, now)) {
            None => Self::Begin,
            Some(Attempts { next: None, .. }) => Self::GiveUp,
            Some(&Attempts { next: Some(next), .. }) if now < next => Self::Wait(next),
            Some(&Attempts { failed, .. }) => Self::Try { failed },
        }
    }

    pub fn state(self) -> &'static str {
        match self {
            Self::Alive(_) | Self::Forget => "alive",
            Self::Begin | Self::Wait(_) | Self::Try { .. } => "retrying",
            Self::GiveUp => "unreachable",
        }
    }
}

#[cfg(test)]
mod tests;
