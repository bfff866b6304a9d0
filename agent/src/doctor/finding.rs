//! One line of the report.

use std::fmt::Display;

use serde::Serialize;

pub(super) const SEE_THE_HOST: &str =
    "run as root, with the host's /proc, /sys, /dev, /boot and /lib/modules under --host-root";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It could not be checked, which is not the same as wrong.
    Unknown,
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub summary: String,
    /// Present unless all is well.
    pub fix: Option<String>,
}

impl Finding {
    /// Whether loading a module is all that it asks for.
    pub fn is_of_modules(&self) -> bool {
        self.check == super::hardware::MODULES.0
    }
}

/// The name of a check, and the way to its findings.
#[derive(Clone, Copy)]
pub(super) struct Check(pub &'static str);

impl Check {
    pub fn ok(self, summary: impl Display) -> Finding {
        Finding { check: self.0, level: Level::Ok, summary: summary.to_string(), fix: None }
    }

    pub fn unknown(self, summary: impl Display, fix: impl Display) -> Finding {
        self.at(Level::Unknown, summary, fix)
    }

    pub fn warning(self, summary: impl Display, fix: impl Display) -> Finding {
        self.at(Level::Warning, summary, fix)
    }

    pub fn failure(self, summary: impl Display, fix: impl Display) -> Finding {
        self.at(Level::Failure, summary, fix)
    }

    pub fn at(self, level: Level, summary: impl Display, fix: impl Display) -> Finding {
        Finding { level, fix: Some(fix.to_string()), ..self.ok(summary) }
    }
}
