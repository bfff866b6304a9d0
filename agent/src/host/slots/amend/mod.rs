//! Changes the drives of one slot, while the other slots serve. Everything here blocks.
//!
//! Only the config and the owners are written. No drive is, and no SPDK is told.

mod apply;
mod lookup;
mod plan;

use anyhow::{Context, ensure};

use self::plan::Planner;
use super::owners::{Holding, KnownDrive, OwnerFile};
use super::select::{Chosen, Selector};
use super::store::Store;
use super::survey::Survey;
use crate::base::folders::HostSettings;

/// Its drives are as a person has typed them: an address, a serial, a kernel name or a link.
#[derive(Debug, Clone)]
pub enum DriveChange {
    Add { slot: usize, drive: String },
    Replace { old: String, new: String },
    Remove { drive: String },
    FollowMoves,
}

pub struct Request {
    pub settings: HostSettings,
    pub owners: OwnerFile,
    pub change: DriveChange,
    /// Whether the new drive may hold someone else's data.
    pub force: bool,
    /// Whether the control plane has moved its data off the old drive.
    pub is_migrated: bool,
    pub dry_run: bool,
}

/// What changes at one place in a slot's list. A drive that has moved is both `old` and `new`.
#[derive(Debug, Clone)]
pub struct Edit {
    pub slot: usize,
    pub old: Option<Leaver>,
    pub new: Option<Chosen>,
    /// The slot's storage node.
    pub owner: Option<Holding>,
}

#[derive(Debug, Clone)]
pub struct Leaver {
    pub drive: KnownDrive,
    /// In lblk mode, the kernel name that the config has for it.
    pub block_name: Option<String>,
    /// Whether the host still has it.
    pub is_present: bool,
}

impl Request {
    /// Returns the edits, which are none if the config is already as asked.
    pub fn execute(&self, on_wait: impl FnOnce()) -> anyhow::Result<Vec<Edit>> {
        ensure!(
            !self.settings.is_out_of_view(),
            "the host is not in view: see `spdk-agent doctor`"
        );
        let store = Store::new(&self.settings.state_dir);
        let _turn = (!self.dry_run).then(|| store.await_turn(on_wait)).transpose()?;
        let basis = store.peek()?;
        let stored = basis.stored()?;
        let record = stored.record.as_ref().context(
            "the config has no record, so the next `configure` would undo the change: first run \
             that, with the deployment's settings",
        )?;
        let survey = Survey::for_config(&self.settings.host, &stored.config)?;
        let selector = Selector {
            force: self.force,
            may_lend: !self.dry_run,
            ..Selector::new(&self.settings, &survey, Some(&stored), &record.owner)?
        };
        let owners = self.owners.read()?;
        let planner = Planner { request: self, stored: &stored, record, selector, owners: &owners };
        let edits = planner.plan()?;
        let amended = apply::amended(&stored, &edits, &survey)?;
        if !self.dry_run && !edits.is_empty() {
            apply::commit(&store, &self.owners, (&basis, &owners), &amended, &edits)?;
        }
        Ok(edits)
    }
}

impl Edit {
    pub fn is_move(&self) -> bool {
        let both = self.old.as_ref().zip(self.new.as_ref());
        both.is_some_and(|(old, new)| old.drive.has_serial_of(&new.known()))
    }
}
