//! Whether SPDK is in trouble. That may get the worker rebooted, so an instance that is merely stopped is not.

use std::collections::{BTreeMap, BTreeSet};

use spdk_client::Link;

use crate::base::health::Finding;
use crate::instances::{Health, Instances, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum InstanceVerdict {
    Fine,
    /// We took it over and await its first answer, or it has just gone and may be back in a moment.
    Unsure,
    /// It has not answered since the agent started: not started yet, or crashed before that.
    Unseen,
    Trouble {
        reason: &'static str,
        what: &'static str,
    },
}

impl InstanceVerdict {
    fn of(health: &Health, is_serving: bool, holds: bool, has_answered: bool) -> Self {
        let trouble = |reason, what| Self::Trouble { reason, what };
        match (health.state, &health.link) {
            (State::Up, None) => Self::Unsure,
            (State::Up, Some(Link::Stalled)) => trouble("SpdkStalled", "does not answer"),
            (State::Up, _) if !is_serving => trouble("SpdkNotServed", "cannot take calls"),
            (State::Up, _) => Self::Fine,
            (State::Stopped | State::Starting, _) if !has_answered => Self::Unseen,
            (State::Stopped, _) => Self::Fine,
            // With --hold, a crash counts as starting.
            (State::Starting, _) if !holds => Self::Fine,
            (_, Some(Link::Failed { .. })) => trouble("SpdkCrashed", "is gone"),
            _ => Self::Unsure,
        }
    }
}

/// The verdict on each instance.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SpdkHealth(BTreeMap<u16, InstanceVerdict>);

impl SpdkHealth {
    /// `answered` gathers the ports of the instances that have been up.
    pub fn observe(instances: &Instances, answered: &mut BTreeSet<u16>) -> Self {
        let standings = instances.all().into_iter().map(|instance| {
            let (port, health) = (instance.port(), instance.health.borrow().clone());
            if matches!(health.state, State::Up | State::Crashed) {
                answered.insert(port);
            }
            // Not `instance.check()`, which may see a later health than this one.
            let is_serving = health.check().is_ok() && !instance.client.snapshot().is_wedged;
            let holds = instance.spec.hold;
            (port, InstanceVerdict::of(&health, is_serving, holds, answered.contains(&port)))
        });
        Self(standings.collect())
    }

    /// `reported` is the trouble that the Node shows now. Restarting the agent must not clear it.
    pub fn finding(&self, reported: Option<&str>) -> Finding {
        let (mut first_reason, mut troubles, mut is_unsure) = (None, Vec::new(), false);
        for (port, verdict) in &self.0 {
            let subject = format!("SPDK on port {port} ");
            match verdict {
                InstanceVerdict::Fine => {}
                InstanceVerdict::Unsure => is_unsure = true,
                InstanceVerdict::Unseen => {
                    is_unsure |= reported.is_some_and(|text| text.contains(&subject))
                }
                InstanceVerdict::Trouble { reason, what } => {
                    first_reason.get_or_insert(*reason);
                    troubles.push(subject + what);
                }
            }
        }
        match first_reason {
            Some(reason) => Finding::Trouble { reason, message: troubles.join("; ") },
            None if is_unsure => Finding::Unknown,
            None => Finding::Fine,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn away(state: State, holds: bool, has_answered: bool) -> SpdkHealth {
        let link = Some(Link::Failed { attempts: 4, error: "refused".into() });
        let health = Health { state, link, port_error: None, config_error: None };
        SpdkHealth([(4422, InstanceVerdict::of(&health, false, holds, has_answered))].into())
    }

    #[test]
    fn only_an_instance_that_went_unasked_is_trouble() {
        let crashed = away(State::Crashed, false, true).finding(None);
        let Finding::Trouble { message, .. } = &crashed else { panic!("{crashed:?}") };
        assert_eq!(away(State::Starting, true, true).finding(None), crashed);
        assert_eq!(away(State::Starting, true, false).finding(None), Finding::Fine);
        assert_eq!(away(State::Stopped, false, false).finding(None), Finding::Fine);
        // A kill ends the trouble, and a restart of the agent does not.
        assert_eq!(away(State::Stopped, false, true).finding(Some(message)), Finding::Fine);
        assert_eq!(away(State::Stopped, false, false).finding(Some(message)), Finding::Unknown);
    }

    #[test]
    fn an_instance_that_was_taken_over_is_unknown_until_it_has_been_asked() {
        let finding = |state, link| {
            let health = Health { state, link, port_error: None, config_error: None };
            SpdkHealth([(4422, InstanceVerdict::of(&health, false, false, true))].into())
                .finding(None)
        };
        assert_eq!(finding(State::Up, None), Finding::Unknown);
        assert_eq!(finding(State::Crashed, None), Finding::Unknown);
        let stalled = finding(State::Up, Some(Link::Stalled));
        assert!(matches!(stalled, Finding::Trouble { reason: "SpdkStalled", .. }), "{stalled:?}");
    }
}
