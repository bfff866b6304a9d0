//! `spdk-agent config`

use std::path::PathBuf;

use anyhow::ensure;

use super::output::{print, print_json};
use crate::api::proxy::TIMEOUT;
use crate::base::folders::{STATE_DIR, SocketPath};
use crate::base::settings::{Flags, Port, Setting, Settings, Sources};
use crate::instances::persistence::{ByHand, Difference, Incomplete, Restored};
use crate::instances::{InstanceEntry, RPC_PORT, SPDK_SOCKET};

#[derive(clap::Subcommand)]
pub enum Config {
    /// Save SPDK's configuration
    Save {
        /// Also save an empty or partly restored SPDK. What was saved is set aside
        #[arg(long, conflicts_with = "file")]
        force: bool,
        #[command(flatten)]
        subject: Subject,
    },
    /// Compare the saved configuration with SPDK's, and exit with 1 if they differ
    Diff {
        /// Print JSON instead of lines
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: Subject,
    },
    /// Give SPDK what it lacks of the saved configuration
    Restore {
        /// Also add to an SPDK that has a configuration, and do without start-up options
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        subject: Subject,
    },
}

#[derive(clap::Args)]
pub struct Subject {
    /// Another file than the instance's own under --state-dir
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    settings: Flags<ConfigSettings>,
}

struct ConfigSettings(ByHand);

impl Settings for ConfigSettings {
    fn read(sources: &mut Sources) -> Self {
        let is_flag = sources.find(&SPDK_SOCKET).is_some_and(|it| it.origin.starts_with("--"));
        let has_port = sources.find(&RPC_PORT).is_some();
        let socket = sources.optional(&SPDK_SOCKET).map(|SocketPath(socket)| socket);
        let port = sources.get::<Port>(&RPC_PORT).get();
        let entries = InstanceEntry::all(sources).into_iter();
        let entries = Vec::from_iter(entries.filter_map(|it| Some((it.port?.get(), it.socket?.0))));
        // The port names the folder, so a socket must not be paired with another instance's port.
        let by_port = entries.iter().find(|entry| entry.0 == port);
        let by_socket = entries.iter().find(|entry| Some(&entry.1) == socket.as_ref());
        let instance = match (by_socket, by_port, socket, &entries[..]) {
            (Some(entry), ..) if !has_port => Some(entry.clone()),
            (_, Some(entry), None, _) => Some(entry.clone()),
            (_, Some(entry), Some(socket), _) if !is_flag || socket == entry.1 => {
                Some(entry.clone())
            }
            (None, None, Some(socket), _) => Some((port, socket)),
            (.., None, [only]) if !has_port => Some(only.clone()),
            _ => None,
        };
        if instance.is_none() {
            sources.complain("name one instance: by --spdk-socket, or by --rpc-port in --config");
        }
        let (port, socket) = instance.unwrap_or_default();
        let state_dir: PathBuf = sources.get(&STATE_DIR);
        Self(ByHand::new(&state_dir, port, socket, sources.get(&TIMEOUT)))
    }
}

impl Subject {
    fn resolve(self) -> anyhow::Result<(ByHand, Option<PathBuf>)> {
        Ok((self.settings.resolve(&super::all_settings())?.0, self.file))
    }
}

impl Config {
    pub fn settings() -> Vec<&'static Setting> {
        ConfigSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Save { force, subject } => {
                let (instance, file) = subject.resolve()?;
                match &file {
                    Some(file) => instance.export(file).await?,
                    None => instance.save(force).await?,
                }
                print(format_args!("Saved in {}", file.unwrap_or(instance.path()).display()))
            }
            Self::Diff { json, subject } => {
                let (instance, file) = subject.resolve()?;
                show(&instance.diff(file.as_deref()).await?, json)
            }
            Self::Restore { force, subject } => {
                let (instance, file) = subject.resolve()?;
                match instance.restore(file.as_deref(), force).await {
                    Ok(Restored::Fully) => print("Restored."),
                    Ok(Restored::NothingWasMissing) => print("Nothing was missing."),
                    Err(error) => {
                        let missing =
                            error.downcast_ref().into_iter().flat_map(|Incomplete(it)| it);
                        missing.into_iter().try_for_each(|item| print(format_args!("- {item}")))?;
                        Err(error.context("not restored"))
                    }
                }
            }
        }
    }
}

fn show(difference: &Difference, json: bool) -> anyhow::Result<()> {
    let Difference { missing, added, changed } = difference;
    let lines = [('-', missing), ('+', added), ('~', changed)].into_iter();
    let lines = lines.flat_map(|(sign, items)| items.iter().map(move |it| format!("{sign} {it}")));
    let lines = Vec::from_iter(lines);
    if json {
        print_json(difference)?;
    } else {
        lines.iter().try_for_each(print)?;
    }
    ensure!(lines.is_empty(), "SPDK differs from the saved configuration");
    Ok(())
}
