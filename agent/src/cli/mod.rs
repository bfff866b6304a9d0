//! The command line. Commands parse, call into the rest of the agent, and render.

mod cleanup;
mod config;
mod configure;
mod connect;
mod controller;
mod demo;
mod devices;
mod doctor;
mod hash_password;
mod health;
mod maintenance;
mod manual;
mod output;
mod password;
mod probe;
mod proxy;
mod remote;
mod rpc;
#[cfg(test)]
mod settings_docs;
mod simulator;
mod slots;
mod status;
mod target;
mod top;
mod vdo;

use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

use crate::app::RunSettings;
use crate::base::logging;
use crate::base::settings::{BadSettings, Flags, Setting, Settings};
use crate::daemon::signals;
use crate::gateway;
use crate::runtimes::pod::host_view;

/// The node agent for SPDK storage workers
#[derive(Parser)]
#[command(name = "spdk-agent", version, max_term_width = 110)]
#[command(after_help = "Exit codes: 0 done, 1 failed, 2 bad usage or settings.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    #[command(after_help = CREDENTIALS_HELP)]
    Run(Flags<RunSettings>),
    /// Serve one SPDK socket on one port: a drop-in for simplyblock's Python proxy
    #[command(after_help = CREDENTIALS_HELP)]
    Proxy(Flags<proxy::DropInSettings>),
    /// Run on loopback against the built-in SPDK simulator, changing nothing on this host
    Demo(demo::Demo),
    /// Plan this worker's slots, and write sn_config_file
    Configure(configure::Configure),
    /// Report what the kernel can do
    Probe(probe::Probe),
    /// List the drives, and whether the host uses them
    Devices(devices::Devices),
    /// Show the slots and whether the host still fits them, or change their drives
    Slots(slots::Slots),
    /// Build, watch and clean up compressed volumes, on a host that uses them
    Vdo(vdo::Vdo),
    /// Check this worker, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Run the cluster part: notice silent agents, and free local volumes from fenced workers
    Controller(controller::Controller),
    /// Remove this node's slices, Lease and conditions from Kubernetes
    Cleanup(cleanup::Cleanup),
    /// Make one call, over SPDK's socket or an agent's URL
    #[command(after_help = CREDENTIALS_HELP)]
    Rpc(rpc::Rpc),
    /// Serve a local socket through which SPDK's own tools reach an agent
    #[command(after_help = CREDENTIALS_HELP)]
    Connect(connect::Connect),
    /// Show the busiest bdevs, the reactors' load and the calls in flight
    #[command(after_help = CREDENTIALS_HELP)]
    Top(top::Top),
    /// Save, compare or restore the configuration of an SPDK on this host
    #[command(subcommand)]
    Config(config::Config),
    /// Read a password from the terminal or standard input, and print its hash for `[[users]]`
    HashPassword,
    /// Rotate the password of an instance that a control plane has started
    #[command(subcommand)]
    Password(password::Password),
    /// Show a running agent's instances, its troubles, calls in flight and last failures
    Status(status::ShowStatus),
    /// Ask a running agent whether its worker can be rebooted
    #[command(subcommand)]
    Maintenance(maintenance::Maintenance),
    /// Ask one agent process whether it is ready, for a pod's probes
    Health(health::CheckHealth),
    /// Run the SPDK simulator on a socket, for tests
    Simulator(simulator::RunSimulator),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Pass this pod's /proc to the agent that has started it
    #[command(hide = true)]
    LendHost { socket: String },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: std::path::PathBuf },
}

impl Command {
    fn is_daemon(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Proxy(_) | Self::Demo(_) | Self::Controller(_))
    }
}

const CREDENTIALS_HELP: &str =
    "Credentials come from RPC_USERNAME and RPC_PASSWORD, or from the file.";

pub fn settings_by_command() -> Vec<(&'static str, Vec<&'static Setting>)> {
    vec![
        ("run", RunSettings::declared()),
        ("proxy", proxy::DropInSettings::declared()),
        ("configure", configure::Configure::settings()),
        ("probe", probe::Probe::settings()),
        ("devices", devices::Devices::settings()),
        ("slots", slots::Slots::settings()),
        ("vdo", vdo::Vdo::settings()),
        ("cleanup", cleanup::Cleanup::settings()),
        ("doctor", doctor::Doctor::settings()),
        ("controller", controller::Controller::settings()),
        ("health", health::HealthSettings::declared()),
        ("rpc", target::Target::declared()),
        ("connect", connect::ConnectSettings::declared()),
        ("top", target::Target::declared()),
        ("config", config::Config::settings()),
        ("status", status::StatusSettings::declared()),
        ("maintenance", status::StatusSettings::declared()),
        ("password", password::PasswordSettings::declared()),
    ]
}

/// Every setting of every command: what the one TOML file may hold.
pub fn all_settings() -> Vec<&'static Setting> {
    settings_by_command().into_iter().flat_map(|(_, settings)| settings).collect()
}

pub fn main() -> ExitCode {
    let _flush = (gateway::FlushAtExit, logging::FlushAtExit);
    let Err(error) = execute(Cli::parse().command) else { return ExitCode::SUCCESS };
    logging::print_error(&format!("spdk-agent: {}", output::describe(&error)));
    ExitCode::from(if error.is::<BadSettings>() || error.is::<BadUsage>() { 2 } else { 1 })
}

/// An argument that clap cannot check.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

fn execute(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        if command.is_daemon() {
            logging::never_block().context("cannot start the log")?;
            signals::log_unused();
        }
        match command {
            Command::Run(flags) => flags.resolve(&all_settings())?.execute().await,
            Command::Proxy(flags) => flags.resolve(&all_settings())?.execute().await,
            Command::Demo(command) => command.execute().await,
            Command::Configure(command) => command.execute().await,
            Command::Probe(command) => command.execute().await,
            Command::Devices(command) => command.execute().await,
            Command::Slots(command) => command.execute().await,
            Command::Vdo(command) => command.execute().await,
            Command::Cleanup(command) => command.execute().await,
            Command::Rpc(command) => command.execute().await,
            Command::Connect(command) => command.execute().await,
            Command::Top(command) => command.execute().await,
            Command::Config(command) => command.execute().await,
            Command::HashPassword => hash_password::execute(),
            Command::Status(command) => command.execute().await,
            Command::Maintenance(command) => command.execute().await,
            Command::Password(command) => command.execute().await,
            Command::Health(command) => command.execute().await,
            Command::Doctor(command) => command.execute().await,
            Command::Controller(command) => command.execute().await,
            Command::Completions { shell } => manual::print_completions(shell),
            Command::LendHost { socket } => host_view::lend(&socket).await,
            Command::ManPages { folder } => manual::write_man_pages(&folder),
            Command::Simulator(command) => command.execute().await,
        }
    });
    // A blocking read of a hung drive or mount must not keep the process alive.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn all_flags_are_well_formed_and_all_defaults_parse() {
        super::Cli::command().debug_assert();
    }

    #[test]
    fn hosted_mode_has_defaults_only_for_settings_that_exist() {
        let known = super::all_settings();
        for name in crate::base::settings::hosted::defaults(Some("worker".into())).keys() {
            assert!(known.iter().any(|setting| setting.name == *name), "{name}");
        }
    }
}
