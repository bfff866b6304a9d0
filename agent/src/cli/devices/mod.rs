//! `spdk-agent devices`

mod health;
mod locate;
mod operations;
mod ownership;
mod report;

use anyhow::ensure;

use super::BadUsage;
use super::output::{print, print_json};
use crate::base::folders::HostSettings;
use crate::base::formats;
use crate::base::settings::{Flags, Setting, Settings};
use crate::drive_health;
use operations::Operation;
use report::Inventory;

#[derive(clap::Args)]
#[command(after_help = "Without a command it only reports, and changes nothing.")]
// The settings count on either side of a command.
#[command(mut_args = |flag| { let is_setting = flag.get_id() != "json"; flag.global(is_setting) })]
pub struct Devices {
    /// Print JSON, with all that is known
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Flags<HostSettings>,
    #[command(subcommand)]
    operation: Option<Operation>,
}

impl Devices {
    pub fn settings() -> Vec<&'static Setting> {
        HostSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let Self { json, settings, operation } = self;
        let settings = settings.resolve(&crate::cli::all_settings())?;
        if let Some(operation) = operation {
            ensure!(!json, BadUsage("--json is for the report, and takes no command".into()));
            formats::require_known(&settings.state_dir)?;
            return tokio::task::spawn_blocking(move || operation.execute(&settings)).await?;
        }
        let host = settings.clone();
        let mut report = tokio::task::spawn_blocking(move || Inventory::read(&host)).await??;
        report.health = drive_health::look(&settings).await?;
        report.unknown.iter().for_each(|cause| eprintln!("warning: {cause}"));
        if json { print_json(&report) } else { print(report.render()) }
    }
}
