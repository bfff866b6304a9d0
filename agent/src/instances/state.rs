//! The states of an instance, which decide how its calls fail.

use serde::{Deserialize, Serialize};
use spdk_client::Link;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Its port is closed, so that the control plane tries again later.
    Stopped,
    /// Calls wait for SPDK.
    Starting,
    /// Calls are forwarded, even if SPDK has fallen silent.
    Up,
    /// SPDK had answered and is gone. Calls are dropped at once.
    Crashed,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Stopped, Self::Starting, Self::Up, Self::Crashed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Starting => "starting",
            Self::Up => "up",
            Self::Crashed => "crashed",
        }
    }

    /// The state after the monitor has found `link`.
    pub(super) fn after(self, link: &Link, kind: Kind) -> Self {
        match (self, link, kind) {
            (Self::Stopped, _, Kind::Managed) => Self::Stopped,
            (_, Link::Connected, _) => Self::Up,
            (Self::Up, Link::Retrying { .. } | Link::Failed { .. }, Kind::Held) => Self::Starting,
            (Self::Up, Link::Retrying { .. } | Link::Failed { .. }, _) => Self::Crashed,
            (unchanged, ..) => unchanged,
        }
    }
}

/// Who starts and stops an instance's SPDK.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Somebody else.
    Static,
    /// Somebody else, who can be trusted to bring it back.
    Held,
    /// We do.
    Managed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Health {
    pub state: State,
    /// `None` until the monitor's first finding.
    pub link: Option<Link>,
    /// Why the port is not open although it should be.
    pub port_error: Option<String>,
    /// Why an SPDK that answers does not have its saved configuration.
    pub config_error: Option<String>,
}

impl Health {
    pub const LINK_NAMES: [&str; 5] = ["connecting", "connected", "stalled", "retrying", "failed"];

    pub fn link_name(&self) -> &'static str {
        match self.link {
            None => "connecting",
            Some(Link::Connected) => "connected",
            Some(Link::Stalled) => "stalled",
            Some(Link::Retrying { .. }) => "retrying",
            Some(Link::Failed { .. }) => "failed",
        }
    }

    pub fn is_stalled(&self) -> bool {
        self.link == Some(Link::Stalled)
    }

    /// The failed attempts to reach SPDK, and the last one's error.
    pub fn attempts(&self) -> Option<(u32, &str)> {
        match &self.link {
            Some(Link::Retrying { attempts, error } | Link::Failed { attempts, error }) => {
                Some((*attempts, error))
            }
            _ => None,
        }
    }

    /// Says what keeps the instance from serving calls, if anything does.
    pub fn check(&self) -> Result<(), String> {
        let cause = match (&self.port_error, &self.link, self.attempts()) {
            (Some(error), ..) => error,
            _ if let Some(error) = &self.config_error => error,
            (_, Some(Link::Connected), _) if self.state == State::Stopped => "SPDK has yet to end",
            (_, Some(Link::Connected), _) => return Ok(()),
            (_, Some(Link::Stalled), _) => "stalled: SPDK is connected but does not answer",
            (.., Some((_, error))) => error,
            _ => "SPDK has not answered yet",
        };
        Err(format!("{}: {cause}", self.state.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_killed_instance_is_not_ready_while_its_spdk_still_answers() {
        let check = |state| {
            Health { state, link: Some(Link::Connected), port_error: None, config_error: None }
                .check()
        };
        assert_eq!(check(State::Up), Ok(()));
        assert_eq!(check(State::Stopped), Err("stopped: SPDK has yet to end".into()));
    }
}
