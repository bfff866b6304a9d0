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
/// For a Lease that does not say.
const DEFAULT_DURATION: Duration = Duration::from_secs(40);

/// How far we are with trying an agent's health port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    version: u32,
    /// The Lease's last renewal. It ties the count to one silence.
    renewed: Option<Timestamp>,
    pub failed: u32,
    /// `None` after the last.
    pub next: Option<Timestamp>,
}

impl Attempts {
    /// After `failed` attempts. The waits are 1, 2 and 4 times `delay`.
    pub fn after(failed: u32, lease: &Lease, delay: Duration, now: Timestamp) -> Self {
        let next = (failed < MAX_ATTEMPTS).then(|| later(now, delay * (1 << failed)));
        Self { version: FORMAT_VERSION, renewed: renewed(lease), failed, next }
    }

    /// `None` also for a record of an earlier silence, or one that we could not have written.
    fn read(lease: &Lease, delay: Duration, now: Timestamp) -> Option<Self> {
        let record: Self =
            serde_json::from_str(lease.annotations().get(ATTEMPTS_ANNOTATION)?).ok()?;
        let is_plausible = match record.next {
            Some(next) => {
                record.failed < MAX_ATTEMPTS && next <= later(now, delay * (1 << MAX_ATTEMPTS))
            }
            None => record.failed == MAX_ATTEMPTS,
        };
        (record.version == FORMAT_VERSION && record.renewed == renewed(lease) && is_plausible)
            .then_some(record)
    }
}

pub fn renewed(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

pub fn later(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// An agent's last sign of life, by our own clock wherever we can: the worker's may be wrong.
#[derive(Debug, Clone, Copy)]
pub struct Heard {
    renewed: Option<Timestamp>,
    at: Timestamp,
}

impl Heard {
    pub fn update(before: Option<Self>, lease: &Lease, now: Timestamp) -> Self {
        let renewed = renewed(lease);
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
    pub fn decide(lease: &Lease, heard: Heard, delay: Duration, now: Timestamp) -> Self {
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        let duration = seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs);
        let expiry = later(heard.at, duration.unwrap_or(DEFAULT_DURATION));
        if now < expiry {
            let has_record = lease.annotations().contains_key(ATTEMPTS_ANNOTATION);
            return if has_record { Self::Forget } else { Self::Alive(expiry) };
        }
        match Attempts::read(lease, delay, now) {
            None => Self::Begin,
            Some(Attempts { next: None, .. }) => Self::GiveUp,
            Some(Attempts { next: Some(next), .. }) if now < next => Self::Wait(next),
            Some(Attempts { failed, .. }) => Self::Try { failed },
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
mod tests {
    use serde_json::json;

    use super::*;

    const DELAY: Duration = Duration::from_secs(5);
    const VERSION_1: &str = include_str!("../../../../tests/fixtures/controller/attempts-v1.json");

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn lease(renewed: i64, record: Option<&str>) -> Lease {
        let annotations = record.map(|record| json!({ATTEMPTS_ANNOTATION: record}));
        let spec = json!({"renewTime": at(renewed), "leaseDurationSeconds": 40});
        serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec}))
            .unwrap()
    }

    /// The step of a controller that has just started.
    fn step(lease: &Lease, now: i64) -> Step {
        Step::decide(lease, Heard::update(None, lease, at(now)), DELAY, at(now))
    }

    #[test]
    fn the_waits_double_and_are_read_back_from_the_lease() {
        assert_eq!(step(&lease(0, None), 39), Step::Alive(at(40)));
        assert_eq!(step(&lease(0, None), 40), Step::Begin);
        let after = |failed, now| {
            let record = Attempts::after(failed, &lease(0, None), DELAY, at(now));
            lease(0, Some(&json!(record).to_string()))
        };
        for (failed, now, next) in [(0, 40, 45), (1, 45, 55), (2, 55, 75)] {
            assert_eq!(step(&after(failed, now), next - 1), Step::Wait(at(next)));
            assert_eq!(step(&after(failed, now), next), Step::Try { failed });
        }
        assert_eq!(step(&after(3, 75), 75), Step::GiveUp);
    }

    #[test]
    fn a_record_counts_for_its_own_silence_only() {
        assert_eq!(step(&lease(0, Some(VERSION_1)), 50), Step::Wait(at(55)));
        assert_eq!(step(&lease(20, Some(VERSION_1)), 50), Step::Forget);
        assert_eq!(step(&lease(1, Some(VERSION_1)), 50), Step::Begin);
    }

    #[test]
    fn a_record_that_makes_no_sense_starts_the_count_afresh() {
        let edits = [("\"version\":1", "\"version\":2"), ("\"failed\":1", "\"failed\":99")];
        for (old, new) in edits.into_iter().chain([("T00:00:55", "T09:00:55"), ("{", "")]) {
            assert_eq!(step(&lease(0, Some(&VERSION_1.replace(old, new))), 50), Step::Begin);
        }
    }

    #[test]
    fn a_workers_wrong_clock_neither_kills_it_nor_keeps_it_alive() {
        for skew in [-3600, 3600] {
            let first = Heard::update(None, &lease(skew, None), at(0));
            let renewed = lease(skew + 10, None);
            let heard = Heard::update(Some(first), &renewed, at(10));
            assert_eq!(Step::decide(&renewed, heard, DELAY, at(49)), Step::Alive(at(50)));
            assert_eq!(Step::decide(&renewed, heard, DELAY, at(50)), Step::Begin);
        }
    }
}
