//! `spdk-agent slots`

mod drives;
mod follow_up;
mod release;
mod report;

use anyhow::ensure;
pub use report::slot_table;

use self::drives::DriveCommand;
use super::BadUsage;
use crate::base::folders::HostSettings;
use crate::base::formats;
use crate::base::settings::{Flags, Setting, Settings};

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if the config is invalid, or the host no longer fits it.")]
// The settings count on either side of a command.
#[command(mut_args = |flag| { let is_setting = flag.get_id() != "json"; flag.global(is_setting) })]
pub struct Slots {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Flags<HostSettings>,
    #[command(subcommand)]
    operation: Option<Operation>,
}

#[derive(clap::Subcommand)]
enum Operation {
    /// Take a slot from the cluster that owns it, so that any cluster may take and format it
    Release {
        /// The slot's number, or one of the owner's drives
        slot: String,
    },
    #[command(flatten)]
    Drives(DriveCommand),
}

impl Slots {
    pub fn settings() -> Vec<&'static Setting> {
        HostSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let settings = self.settings.resolve(&super::all_settings())?;
        let Some(operation) = self.operation else {
            return report::report(settings, self.json).await;
        };
        ensure!(!self.json, BadUsage("--json is for the report, and takes no command".into()));
        formats::require_known(&settings.state_dir)?;
        match operation {
            Operation::Release { slot } => release::release(&settings, &slot).await,
            Operation::Drives(command) => {
                tokio::task::spawn_blocking(move || command.execute(settings)).await?
            }
        }
    }
}
