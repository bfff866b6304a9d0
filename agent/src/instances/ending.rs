//! How an SPDK has ended, as far as anyone has seen it.

use std::fmt;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::folders::shell_word;

/// A shell, or a container's runtime, adds this to the number of a signal.
const SIGNAL_BASE: i32 = 128;
const MAX_NOTE_SIZE: u64 = 4096;

/// `None` means unknown, and not that there was none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    #[serde(serialize_with = "write_time", deserialize_with = "read_time")]
    pub time: Option<SystemTime>,
    pub exit_code: Option<i32>,
    /// Such as `SIGKILL`.
    pub signal: Option<String>,
    pub out_of_memory: Option<bool>,
    /// In the words of whoever ran it.
    pub reason: Option<String>,
    /// The command that shows its log.
    pub log: Option<String>,
    /// Whether that log has been removed with its workload.
    pub is_log_gone: bool,
    /// Whether it was killed through the node API.
    pub was_ordered: bool,
}

impl Ending {
    pub fn of_container(exit_code: i32) -> Self {
        let signal = Signal::try_from(exit_code.saturating_sub(SIGNAL_BASE)).ok();
        Self {
            exit_code: Some(exit_code),
            signal: signal.map(|it| it.to_string()),
            ..Self::default()
        }
    }

    /// What `spdk@.service` has noted beside `socket`.
    pub(super) fn noted_beside(socket: &Path) -> Option<Self> {
        let path = socket.with_added_extension("ended");
        let file = path.symlink_metadata().ok();
        let file = file.filter(|it| it.is_file() && it.len() <= MAX_NOTE_SIZE)?;
        let ending = Self::of_unit(&fs::read_to_string(path).ok()?)?;
        Some(Self { time: file.modified().ok(), ..ending })
    }

    /// From a unit's name, `$SERVICE_RESULT`, `$EXIT_CODE` and `$EXIT_STATUS`.
    fn of_unit(note: &str) -> Option<Self> {
        let [unit, result, how, status] = Vec::from_iter(note.split_whitespace())[..] else {
            return None;
        };
        Some(Self {
            exit_code: status.parse().ok().filter(|_| how == "exited"),
            signal: (how != "exited").then(|| format!("SIG{status}")),
            out_of_memory: Some(result == "oom-kill"),
            reason: Some(result.into()),
            log: Some(format!("journalctl --unit {}", shell_word(unit))),
            ..Self::default()
        })
    }

    /// Whether it was ordered, or systemd has stopped its unit in good order.
    pub(super) fn was_meant(&self) -> bool {
        self.was_ordered || self.reason.as_deref() == Some("success")
    }

    /// Whether all that is known is that SPDK could not be reached.
    pub(super) fn is_a_guess(&self) -> bool {
        *self == Self { time: self.time, ..Self::default() }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = [
            self.was_ordered.then(|| "stopped on request".into()),
            (self.out_of_memory == Some(true)).then(|| "out of memory".into()),
            self.signal.as_ref().map(|signal| format!("signal {signal}")),
            self.exit_code.map(|code| format!("exit code {code}")),
            self.reason.as_ref().map(|reason| format!("reported as {reason}")),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
        f.write_str(if facts.is_empty() { "unknown" } else { &facts })
    }
}

/// `None` for a time that stands for none, as a runtime's year 1 or 1970 does.
pub fn rfc3339(time: SystemTime) -> Option<String> {
    const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
    (UNIX_EPOCH < time && time < UNIX_EPOCH + YEAR_10000)
        .then(|| humantime::format_rfc3339_seconds(time).to_string())
}

fn write_time<S: Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    time.and_then(rfc3339).serialize(serializer)
}

fn read_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SystemTime>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|it| humantime::parse_rfc3339(&it)).transpose().map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_told_in_words() {
        let of_unit = |note| Ending::of_unit(note).unwrap_or_default();
        for (ending, words) in [
            (Ending::of_container(1), "exit code 1"),
            (Ending::of_container(139), "signal SIGSEGV, exit code 139"),
            (Ending::of_container(255), "exit code 255"),
            (of_unit("a.service exit-code exited 1\n"), "exit code 1, reported as exit-code"),
            (of_unit("a.service core-dump dumped ABRT"), "signal SIGABRT, reported as core-dump"),
            (
                of_unit("a.service oom-kill killed KILL"),
                "out of memory, signal SIGKILL, reported as oom-kill",
            ),
            (of_unit("a.service timeout"), "unknown"),
        ] {
            assert_eq!(ending.to_string(), words);
        }
        assert_eq!(rfc3339(UNIX_EPOCH - Duration::from_secs(1)), None);
    }
}
