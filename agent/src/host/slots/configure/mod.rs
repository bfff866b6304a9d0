//! Brings the config in line with the settings, without disturbing a worker that serves I/O.

mod activity;
mod adopt;
mod apply;
mod changes;
mod decide;
mod journal;
mod owned;
mod propose;
mod upgrade;

use std::fs::File;

pub use activity::{Activity, of_sockets};
use anyhow::{Context, anyhow, bail, ensure};
pub use apply::Step;

use self::decide::Decision;
use self::owned::Encroachment;
use self::propose::Proposal;
use super::config::Config;
use super::owners::OwnerFile;
use super::select::Skipped;
use super::stamp::{ConfigStamp, DEFAULT_OWNER, Inputs};
use super::store::{Snapshot, Store, Stored};
use crate::base::folders::{HostSettings, shell_word};

#[derive(Clone)]
pub struct Request {
    pub settings: HostSettings,
    pub owner: Option<String>,
    /// Which clusters have storage nodes on the slots.
    pub owners: OwnerFile,
    pub task: Task,
    /// Whether to plan anew although the settings are those of the config.
    pub replans: bool,
    pub force: bool,
    pub loads_drivers: bool,
    pub dry_run: bool,
}

#[derive(Clone)]
pub enum Task {
    Plan(Box<Inputs>),
    /// Plan with the settings that the config was made with.
    PlanAsRecorded,
    /// Adopt a hand edit.
    Upgrade,
}

/// Whoever watches a run.
pub trait Console {
    fn say(&self, text: &str);
    fn warn(&self, text: &str);
    fn show_plan(&self, config: Option<&Config>, skipped: &[Skipped], steps: &[Step]);
    /// Asks whether the steps just shown may destroy data. It fails if nobody can answer.
    fn confirm(&self) -> anyhow::Result<bool>;
    /// Asks whether the slots may change as just warned of. With no person to ask, they may.
    fn allows_slot_changes(&self) -> bool;
    /// Step `number` of `count` begins, or with none, the work has ended.
    fn progress(&self, number: usize, count: usize, step: Option<&Step>);
}

/// One run. Everything in it blocks.
pub struct Run<'a> {
    pub request: &'a Request,
    pub console: &'a dyn Console,
    /// Asks whether an instance lives, going by its socket or its pod.
    pub instances: &'a dyn Fn() -> Activity,
}

impl Run<'_> {
    /// Returns the config that is in force afterwards, or that would be after a dry run.
    pub fn execute(&self) -> anyhow::Result<Option<Config>> {
        let _turn = if self.request.dry_run { None } else { Some(self.await_turn()?) };
        let snapshot = match self.request.dry_run {
            true => self.store().peek()?,
            false => self.healed_files()?,
        };
        if !self.request.replans {
            return self.act_on(snapshot);
        }
        Run { request: &self.completed_request(&snapshot)?, ..*self }.act_on(snapshot)
    }

    /// The request, with the config's own owner and settings where it gives none.
    fn completed_request(&self, snapshot: &Snapshot) -> anyhow::Result<Request> {
        let mut request = self.request.clone();
        let set_aside = self.store().set_aside_files()?;
        let recorded = [snapshot].into_iter().chain(&set_aside).find_map(|files| {
            let record = files.last_valid().map_or_else(|| files.record().ok()?, |it| it.record);
            match record {
                Some(record) => Some((Some(record.owner), record.inputs)),
                None => Some((None, Inputs::of(&files.last_valid()?.config)?)),
            }
        });
        let (owner, inputs) = recorded.unzip();
        request.owner = request.owner.or(owner.flatten());
        if let Task::PlanAsRecorded = request.task {
            let inputs =
                inputs.context("no settings are recorded: give --max-lvol and the others")?;
            request.task = Task::Plan(Box::new(inputs));
        }
        Ok(request)
    }

    fn act_on(&self, snapshot: Snapshot) -> anyhow::Result<Option<Config>> {
        match self.decide(&snapshot)? {
            Decision::Keep(stored) => {
                self.report_kept(stored.as_ref());
                Ok(stored.map(|stored| stored.config))
            }
            Decision::Adopt(config, record) => self.adopt(config, &record).map(Some),
            Decision::Restore(stored) => {
                if !self.request.dry_run {
                    self.replace(&stored, Some(&snapshot))?;
                }
                self.warn_of_misfits(&stored);
                self.load_drivers(&stored.config);
                Ok(Some(stored.config))
            }
            Decision::RebuildTwin(stored) => {
                self.rebuild_twin(&snapshot)?;
                self.report_kept(Some(&stored));
                Ok(Some(stored.config))
            }
            Decision::Upgrade => self.upgrade(&snapshot).map(Some),
            Decision::Replan(inputs) => self.replan(inputs, &snapshot).map(Some),
        }
    }

    /// For a run that its settings have stopped: it must not leave another owner's file in force.
    pub fn abandon(&self) -> anyhow::Result<()> {
        if !self.store().path().try_exists()? {
            return Ok(());
        }
        let _turn = self.await_turn()?;
        let snapshot = self.healed_files()?;
        if self.is_another_owners(&snapshot)
            && !self.has_owners()
            && self.activity(&snapshot) == Activity::Idle
        {
            self.set_aside()?;
            self.tell_way_back();
        }
        Ok(())
    }

    fn healed_files(&self) -> anyhow::Result<Snapshot> {
        if let Some(copy) = self.store().set_aside_corrupt_journal()? {
            self.console.warn(&format!("a corrupt journal is set aside as {}", copy.display()));
        }
        Ok(self.store().lock()?.snapshot)
    }

    fn rebuild_twin(&self, basis: &Snapshot) -> anyhow::Result<()> {
        self.console.warn("the read-only twin is missing, so it is rebuilt from the file");
        if self.request.dry_run {
            return Ok(());
        }
        let locked = self.store().lock()?;
        ensure!(*basis == locked.snapshot, "the config has changed meanwhile");
        locked.rebuild_twin()
    }

    fn store(&self) -> Store {
        Store::new(&self.request.settings.state_dir)
    }

    fn owner(&self) -> &str {
        self.request.owner.as_deref().unwrap_or(DEFAULT_OWNER)
    }

    fn await_turn(&self) -> anyhow::Result<File> {
        self.store().await_turn(|| self.console.say("Waiting for another run of configure."))
    }

    fn report_kept(&self, stored: Option<&Stored>) {
        let Some(stored) = stored else { return };
        self.console.show_plan(Some(&stored.config), &[], &[]);
        self.warn_of_misfits(stored);
        if self.request.force {
            self.console.warn("--force has no effect on a config that is kept");
        }
        self.load_drivers(&stored.config);
        self.console.say(&format!("Keeping {}.", self.store().path().display()));
    }

    fn adopt(&self, config: Config, record: &ConfigStamp) -> anyhow::Result<Config> {
        self.console.show_plan(Some(&config), &[], &[]);
        let verb = if self.request.dry_run { "Would adopt" } else { "Adopting" };
        self.console.say(&format!("{verb} {} as it is.", self.store().path().display()));
        if !self.request.dry_run {
            self.store().lock()?.adopt(record)?;
            self.load_drivers(&config);
        }
        Ok(config)
    }

    fn replan(&self, inputs: &Inputs, snapshot: &Snapshot) -> anyhow::Result<Config> {
        let proposal = self.propose(inputs, snapshot).and_then(|proposal| {
            self.spare_owned(
                &self.stamped(inputs, &proposal),
                &proposal.steps,
                self.request.replans,
            )?;
            Ok(proposal)
        });
        // An init container that failed would keep the owner from the node API.
        if let (Err(cause), Ok(stored)) = (&proposal, snapshot.stored())
            && cause.is::<Encroachment>()
            && !self.request.replans
        {
            self.console.warn(&format!("nothing is changed, since {cause}"));
            self.report_kept(Some(&stored));
            return Ok(stored.config);
        }
        if self.request.dry_run {
            return proposal.map(|proposal| proposal.config);
        }
        let agreed = proposal.and_then(|proposal| {
            let is_agreed = match proposal.steps.is_empty() {
                true => !proposal.disturbs_slots || self.console.allows_slot_changes(),
                false => self.console.confirm()?,
            };
            Ok(is_agreed.then_some(proposal))
        });
        if matches!(agreed, Ok(None)) && (!self.is_another_owners(snapshot) || self.has_owners()) {
            bail!("not confirmed, so nothing was changed");
        }
        // A file that was made with these very settings is not stale.
        let record = snapshot.stored().ok().map(|stored| stored.record);
        let is_current = record.is_some_and(|record| match record {
            Some(record) => record.inputs == *inputs && record.owner == self.owner(),
            None => self.request.replans,
        });
        let agreed = match agreed {
            Err(cause) if is_current || self.has_owners() => {
                bail!("{cause:#}; the config stays as it was")
            }
            agreed => agreed,
        };
        // A question can stay open for a long time.
        self.require_idle(snapshot)?;
        let carried_out = agreed.and_then(|it| {
            self.carry_out(inputs, it.context("not confirmed, so no drive was changed")?)
        });
        carried_out.map_err(|cause| match self.set_aside() {
            Ok(()) => {
                self.tell_way_back();
                cause
            }
            Err(failure) => anyhow!("{cause:#}; {failure:#}"),
        })
    }

    fn carry_out(&self, inputs: &Inputs, mut proposal: Proposal) -> anyhow::Result<Config> {
        if !proposal.steps.is_empty() {
            // From here on the drives no longer are as the earlier file says.
            self.set_aside()?;
            self.take_steps(inputs, &mut proposal)?;
        }
        let stored = self.stamped(inputs, &proposal);
        self.write_system_info(&proposal)?;
        self.replace(&stored, None)?;
        self.load_drivers(&stored.config);
        Ok(stored.config)
    }

    fn stamped(&self, inputs: &Inputs, proposal: &Proposal) -> Stored {
        let record = ConfigStamp::new(self.owner(), inputs, proposal.selection.identities())
            .placed_as(&proposal.config);
        let record = ConfigStamp { amendments: proposal.amendments.clone(), ..record };
        Stored { config: proposal.config.clone(), record: Some(record) }
    }

    /// Writes `stored`, unless the files are no longer the `basis` that it was made from.
    fn replace(&self, stored: &Stored, basis: Option<&Snapshot>) -> anyhow::Result<()> {
        let locked = self.store().lock()?;
        ensure!(basis.is_none_or(|it| *it == locked.snapshot), "the config has changed meanwhile");
        if let Some(copy) = locked.keep_copies().context("cannot keep the earlier config")? {
            self.console.say(&format!("The earlier config is kept as {}.", copy.display()));
        }
        locked.write(stored)?;
        self.console.say(&format!("Wrote {}.", self.store().path().display()));
        Ok(())
    }

    fn tell_way_back(&self) {
        let by_hand = "take the ending .set-aside-<time> off the newest copies";
        let way = match self.store().withdrawn().ok().flatten().and_then(|stored| stored.record) {
            Some(ConfigStamp { owner, inputs, .. }) => {
                let flags = format!("configure {} --owner {}", inputs.flags(), shell_word(owner));
                format!("run `{}`, or {by_hand}", self.request.settings.command(&flags))
            }
            None if self.store().set_aside_files().is_ok_and(|it| it.is_empty()) => return,
            None => by_hand.to_owned(),
        };
        self.console.warn(&format!("no config is in use now; to get the old one back, {way}"));
    }

    fn set_aside(&self) -> anyhow::Result<()> {
        let copy = self.store().lock().and_then(|locked| locked.set_aside());
        if let Some(copy) = copy.context("the earlier config cannot be set aside")? {
            self.console.warn(&format!("the earlier config is set aside as {}", copy.display()));
        }
        Ok(())
    }
}
