//! The commands of `spdk-agent slots` that change a slot's drives.

use super::follow_up::follow_up;
use crate::base::folders::HostSettings;
use crate::cli::output::print;
use crate::host::slots::Store;
use crate::host::slots::amend::{DriveChange, Edit, Request};
use crate::lifecycle::owner_file;

const NAMES_HELP: &str = "A drive is its PCI address, its serial, its kernel name or a link in \
                          /dev/disk. Only the config changes: no drive does, and no SPDK.";

#[derive(clap::Subcommand)]
pub enum DriveCommand {
    /// Give a slot one more drive
    #[command(after_help = NAMES_HELP)]
    AddDrive {
        /// The slot's number
        slot: usize,
        drive: String,
        #[command(flatten)]
        taking: Taking,
        #[command(flatten)]
        mode: Mode,
    },
    /// Give a drive's place in its slot to another
    #[command(after_help = NAMES_HELP)]
    ReplaceDrive {
        old: String,
        new: String,
        #[command(flatten)]
        taking: Taking,
        #[command(flatten)]
        leaving: Leaving,
        #[command(flatten)]
        mode: Mode,
    },
    /// Take a drive out of its slot
    #[command(after_help = NAMES_HELP)]
    RemoveDrive {
        drive: String,
        #[command(flatten)]
        leaving: Leaving,
        #[command(flatten)]
        mode: Mode,
    },
    /// Put the config right for drives whose PCI address has changed
    FollowMoves(Mode),
}

#[derive(clap::Args)]
pub struct Taking {
    /// Take a drive that holds someone else's data, though never one in use
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Leaving {
    /// The control plane has moved its data off the old drive, which is still plugged in
    #[arg(long)]
    migrated: bool,
}

#[derive(clap::Args)]
pub struct Mode {
    /// Show the change, and make none
    #[arg(long)]
    dry_run: bool,
}

impl DriveCommand {
    /// It blocks.
    pub fn execute(self, settings: HostSettings) -> anyhow::Result<()> {
        let request = self.request(settings);
        let edits = request.execute(|| eprintln!("Waiting for another change of the config."))?;
        if edits.is_empty() {
            return print(match request.change {
                DriveChange::FollowMoves => "No drive has moved, as far as serials can be seen.",
                _ => "The config is as asked already: nothing was changed.",
            });
        }
        let store = Store::new(&request.settings.state_dir);
        let slots = store.peek()?.stored()?.config.slots;
        for edit in &edits {
            print(describe(edit))?;
            warnings(edit, slots[edit.slot].socket).for_each(|it| eprintln!("warning: {it}"));
        }
        print(match request.dry_run {
            true => "This was a dry run: nothing was changed.".into(),
            false => format!("Wrote {}.", store.path().display()),
        })?;
        edits
            .chunk_by(|one, next| one.slot == next.slot)
            .try_for_each(|of_slot| print(format!("\n{}", follow_up(of_slot, &edits, &request))))
    }

    fn request(self, settings: HostSettings) -> Request {
        let (change, force, is_migrated, Mode { dry_run }) = match self {
            Self::AddDrive { slot, drive, taking, mode } => {
                (DriveChange::Add { slot, drive }, taking.force, false, mode)
            }
            Self::ReplaceDrive { old, new, taking, leaving, mode } => {
                (DriveChange::Replace { old, new }, taking.force, leaving.migrated, mode)
            }
            Self::RemoveDrive { drive, leaving, mode } => {
                (DriveChange::Remove { drive }, false, leaving.migrated, mode)
            }
            Self::FollowMoves(mode) => (DriveChange::FollowMoves, false, false, mode),
        };
        let owners = owner_file(&settings.state_dir);
        Request { settings, owners, change, force, is_migrated, dry_run }
    }
}

fn describe(edit: &Edit) -> String {
    let what = match (edit.old.as_ref().map(|it| &it.drive), edit.new.as_ref().map(|it| it.known()))
    {
        (Some(old), Some(new)) if edit.is_move() => format!("{old} is now at {}", new.id),
        (Some(old), Some(new)) => format!("{new} replaces {old}"),
        (Some(old), None) => format!("{old} leaves"),
        (None, Some(new)) => format!("{new} joins"),
        (None, None) => "no change".into(),
    };
    format!("Slot {}: {what}.", edit.slot)
}

fn warnings(edit: &Edit, socket: u32) -> impl Iterator<Item = String> {
    edit.new.iter().flat_map(move |new| {
        let drive = new.known();
        let is_far = new.socket.filter(|own| *own != socket);
        let foreign = Some(new.foreign.join(", ")).filter(|it| !it.is_empty());
        [
            new.caution.clone(),
            foreign.map(|it| format!("{drive} has {it}, which the control plane will overwrite")),
            is_far.map(|own| format!("{drive} is on socket {own}, and its slot on {socket}")),
        ]
        .into_iter()
        .flatten()
    })
}
