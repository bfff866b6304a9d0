//! Why the agent cannot make a host right, and what a person can do.

use probes::Unreadable;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}: {fix}")]
pub struct Obstacle {
    pub problem: String,
    pub fix: String,
    /// The host may be right. We cannot see it.
    pub is_unknown: bool,
}

impl Obstacle {
    pub fn new(problem: impl ToString, fix: impl ToString) -> Self {
        Self { problem: problem.to_string(), fix: fix.to_string(), is_unknown: false }
    }

    pub fn unknown(problem: impl ToString, fix: impl ToString) -> Self {
        Self { is_unknown: true, ..Self::new(problem, fix) }
    }
}

impl From<Unreadable> for Obstacle {
    fn from(error: Unreadable) -> Self {
        Self::unknown(error, "run the agent as root, with the host's /proc under --host-root")
    }
}
