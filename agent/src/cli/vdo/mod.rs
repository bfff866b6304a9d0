//! `spdk-agent vdo`

mod list;
mod storage_class;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use indicatif::HumanBytes;
pub use list::render;

use super::BadUsage;
use super::output::print;
use crate::base::folders::HostSettings;
use crate::base::settings::{Flags, Setting, Settings};
use crate::host::vdo::{self, Features, Volume, VolumeId};

#[derive(clap::Args)]
// The settings count on either side of a command.
#[command(mut_args = |flag| flag.global(true))]
pub struct Vdo {
    #[command(flatten)]
    settings: Flags<HostSettings>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each stack's mode, use and saving
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make or reattach the stack on an attached volume, and print its path
    ///
    /// Run it again to switch compression or deduplication: what is not given is off.
    Up {
        /// Such as /dev/disk/by-id/nvme-uuid.UUID
        device: PathBuf,
        /// The volume's uuid, which names its stack
        #[arg(long, value_name = "UUID")]
        volume: VolumeId,
        #[command(flatten)]
        switches: Switches,
    },
    /// Grow the stack, and a mounted ext4 or XFS, into a device that has grown
    Grow(Which),
    /// Release the stack. Its data stays
    Down(Which),
    /// Remove what is left of the stacks whose device is gone
    Prune {
        /// Only print what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Print a StorageClass for simplyblock's CSI driver
    StorageClass(storage_class::Choices),
}

#[derive(clap::Args)]
struct Switches {
    /// Compress what is written
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value_t)]
    compression: bool,
    /// Store equal blocks once
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value_t)]
    deduplication: bool,
}

impl Switches {
    fn features(&self) -> Features {
        Features { compression: self.compression, deduplication: self.deduplication }
    }
}

#[derive(clap::Args)]
#[group(required = true)]
struct Which {
    /// The device that the stack lies on, or its path
    device: Option<PathBuf>,
    /// The volume's uuid
    #[arg(long, value_name = "UUID")]
    volume: Option<VolumeId>,
}

impl Which {
    /// `None` for a device with no stack on it. With a volume, the device may be gone.
    fn find(&self, settings: &HostSettings) -> anyhow::Result<Option<VolumeId>> {
        let Some(path) = &self.device else { return Ok(self.volume) };
        let found = vdo::device_named(&settings.host, path)
            .and_then(|it| vdo::volume_on(&settings.host, &it));
        let Some(volume) = self.volume else { return found };
        if let Some(other) = found.ok().flatten() {
            ensure!(
                other == volume,
                BadUsage(format!("{} has the volume {other}", path.display()))
            );
        }
        Ok(Some(volume))
    }
}

impl Vdo {
    pub fn settings() -> Vec<&'static Setting> {
        HostSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let settings = self.settings.resolve(&super::all_settings())?;
        tokio::task::spawn_blocking(move || self.command.execute(&settings)).await?
    }
}

fn lock(settings: &HostSettings, volume: VolumeId) -> anyhow::Result<Volume<'_>> {
    Volume::lock(settings, volume, &|step| eprintln!("{step}"))
}

impl Command {
    fn execute(self, settings: &HostSettings) -> anyhow::Result<()> {
        match self {
            Self::List { json } => list::execute(settings, json),
            Self::Up { device, volume, switches } => {
                let volume = lock(settings, volume)?;
                print(volume.up(&vdo::device_named(&settings.host, &device)?, switches.features())?)
            }
            Self::Grow(which) => {
                let volume = which.find(settings)?.context("no stack is up on that device")?;
                print(format!("{volume} has {}", HumanBytes(lock(settings, volume)?.grow()?)))
            }
            Self::Down(which) => match which.find(settings)? {
                Some(volume) if lock(settings, volume)?.down()? => {
                    print(format!("{volume} is down"))
                }
                _ => print("nothing was up"),
            },
            Self::Prune { dry_run } => prune(settings, dry_run),
            Self::StorageClass(choices) => choices.execute(),
        }
    }
}

/// One volume that fails does not hold up the others.
fn prune(settings: &HostSettings, is_dry_run: bool) -> anyhow::Result<()> {
    let (leftovers, mut failures) = (vdo::leftovers(&settings.host)?, Vec::new());
    if leftovers.is_empty() {
        return print("nothing is left over");
    }
    for (volume, vdo::Leftover { nodes, entries, obstacle }) in leftovers {
        if let Some(obstacle) = obstacle {
            print(format!("keeping {volume}: {obstacle}"))?;
            continue;
        }
        if !is_dry_run && let Err(error) = lock(settings, volume).and_then(|it| it.prune()) {
            failures.push(format!("{volume}: {error:#}"));
            continue;
        }
        let entries = entries
            .iter()
            .map(|it| format!("{} from LVM's devices file", it.device.escape_debug()));
        for item in nodes.into_iter().chain(entries) {
            print(format!("{} {item}", if is_dry_run { "would remove" } else { "removed" }))?;
        }
    }
    ensure!(failures.is_empty(), "cannot prune {}", failures.join("; "));
    Ok(())
}
