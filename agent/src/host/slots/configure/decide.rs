//! Decides what becomes of the config that is there. A failure here leaves it in place.

use anyhow::{bail, ensure};

use super::activity::Activity;
use super::{Run, Task};
use crate::host::slots::config::Config;
use crate::host::slots::stamp::{ConfigStamp, DEFAULT_OWNER, Inputs};
use crate::host::slots::store::{ReadError, Snapshot, Stored, json};
use crate::host::slots::survey::{Problem, Survey};

pub enum Decision<'a> {
    /// Leave the files alone. They may hold no valid config.
    Keep(Option<Stored>),
    Adopt(Config, ConfigStamp),
    /// Write a config as it was: one of its files is corrupt, or a failed run set them aside.
    Restore(Stored),
    /// Write the missing twin, and leave the file as it is.
    RebuildTwin(Stored),
    Upgrade,
    Replan(&'a Inputs),
}

impl Run<'_> {
    pub(super) fn decide(&self, snapshot: &Snapshot) -> anyhow::Result<Decision<'_>> {
        let (current, record) = (snapshot.stored(), record_in_force(snapshot));
        let other_owner = record.as_ref().map(|record| &record.owner).filter(|owner| {
            let is_stated =
                self.request.owner.is_some() || matches!(self.request.task, Task::Plan(_));
            is_stated && *owner != self.owner()
        });
        let inputs = match &self.request.task {
            Task::Plan(inputs) => Some(&**inputs),
            Task::PlanAsRecorded | Task::Upgrade => None,
        };
        let is_ours =
            other_owner.is_none() && record.as_ref().is_some_and(|it| Some(&it.inputs) == inputs);
        if is_ours && current.is_ok() && !self.request.replans {
            return Ok(Decision::Keep(current.ok()));
        }
        if let Some(stored) = snapshot.last_valid().filter(|_| is_ours && snapshot.lacks_twin()) {
            return Ok(Decision::RebuildTwin(stored));
        }

        let activity = self.activity(snapshot);
        if let Some(owner) = other_owner
            && (activity != Activity::Idle || inputs.is_none())
        {
            let objection =
                activity.objection().map(|it| format!(", and {it}")).unwrap_or_default();
            bail!("the config belongs to {owner:?}, not to {:?}{objection}", self.owner());
        }

        // Adding or dropping `--owner` makes no other deployment.
        if let Some(owner) = other_owner
            && ![owner, self.owner()].contains(&DEFAULT_OWNER)
            && self.has_owners()
        {
            bail!(
                "the config belongs to {owner:?}, not to {:?}, and a cluster may have a storage \
                 node on it: see `spdk-agent slots`",
                self.owner()
            );
        }

        if let Err(corrupt @ ReadError::Corrupt { .. }) = snapshot.record() {
            self.console.warn(&format!("{corrupt}; going on as if there were no record"));
        }
        let is_newer = matches!(snapshot.record(), Err(ReadError::Unreadable { .. }));
        let reason = match (&current, &record, inputs) {
            (_, _, None) => "--upgrade was given".into(),
            (Err(error), ..) => error.to_string(),
            (Ok(_), Some(record), _) if other_owner.is_some() => {
                format!("the config belongs to {:?}", record.owner)
            }
            _ if self.request.replans && !is_newer => "--replan was given".into(),
            (Ok(_), Some(record), Some(inputs)) => changes(&record.inputs, inputs)?,
            (Ok(_), None, _) if is_newer => "a newer spdk-agent wrote the config's record".into(),
            (Ok(stored), None, Some(inputs)) => match self.adoptable(stored, inputs, &activity) {
                Ok(record) => return Ok(Decision::Adopt(stored.config.clone(), record)),
                Err(misfit) => {
                    format!("the config has no record, and cannot be adopted: {misfit:#}")
                }
            },
        };

        let is_absent = matches!(current, Err(ReadError::Absent(_)));
        if let Some(objection) = activity.objection() {
            ensure!(inputs.is_some(), "{objection}, so --upgrade has changed nothing");
            ensure!(!self.request.replans, "{objection}, so --replan has changed nothing");
            if is_absent && matches!(activity, Activity::Unknown(_)) {
                bail!("{objection}, so no config is planned");
            }
            self.console.warn(&format!("{objection}, so nothing is changed, although {reason}"));
            return Ok(Decision::Keep(current.ok()));
        }
        if is_newer && !is_absent {
            snapshot.record()?;
        }
        let Some(inputs) = inputs else { return Ok(Decision::Upgrade) };
        if let (Err(ReadError::Corrupt { .. }), Some(sound)) = (&current, snapshot.last_valid())
            && is_ours
        {
            self.console
                .warn(&format!("mending one of the two files from the other, since {reason}"));
            return Ok(Decision::Restore(sound));
        }
        let is_asked_for = |it: &ConfigStamp| it.inputs == *inputs && it.owner == self.owner();
        if let Some(withdrawn) = self.store().withdrawn()?.filter(|_| !self.request.replans)
            && withdrawn.record.as_ref().is_some_and(is_asked_for)
        {
            self.console.say("Restoring the config that a failed run set aside.");
            return Ok(Decision::Restore(withdrawn));
        }
        match current {
            // The edit is to this very deployment's file, and --upgrade needs it in place.
            Err(edit @ ReadError::Edited { .. }) if is_ours => return Err(edit.into()),
            Err(ReadError::Absent(_)) => {}
            _ => self.console.warn(&format!("planning anew, since {reason}")),
        }
        Ok(Decision::Replan(inputs))
    }

    pub(super) fn is_another_owners(&self, snapshot: &Snapshot) -> bool {
        record_in_force(snapshot).is_some_and(|record| record.owner != self.owner())
    }

    pub(super) fn warn_of_misfits(&self, stored: &Stored) {
        if self.request.settings.is_out_of_view() {
            return;
        }
        match Survey::for_config(&self.request.settings.host, &stored.config) {
            Ok(survey) => {
                for Problem { message, remedy, .. } in survey.problems(stored) {
                    let advice = remedy.advice(&self.request.settings);
                    self.console.warn(&format!("{message}. Fix: {advice}"));
                }
            }
            Err(error) => self.console.warn(&format!("cannot check the host: {error}")),
        }
    }
}

fn record_in_force(snapshot: &Snapshot) -> Option<ConfigStamp> {
    match (snapshot.stored(), snapshot.last_valid()) {
        (Err(ReadError::Absent(_)), _) => None,
        (_, Some(last_valid)) => last_valid.record,
        (_, None) => snapshot.record().ok().flatten(),
    }
}

fn changes(old: &Inputs, new: &Inputs) -> anyhow::Result<String> {
    let differences = json::differences(&serde_json::to_value(old)?, &serde_json::to_value(new)?);
    Ok(format!("the settings differ: {}", differences.join("; ")))
}
