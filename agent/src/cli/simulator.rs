//! `spdk-agent simulator`

use std::path::PathBuf;

use anyhow::Context;
use spdk_client::sim::{Flavor, Options, Simulator};

use super::output::print;
use crate::daemon::signals::StopSignals;

#[derive(clap::Args)]
pub struct RunSimulator {
    /// The socket to listen on
    #[arg(short = 'r', long, value_name = "PATH")]
    rpc_socket: PathBuf,
    /// Stay in the start-up state until framework_start_init
    #[arg(long)]
    wait_for_rpc: bool,
    /// The SPDK to simulate: stock (24.05), simplyblock (its fork) or modern (26.05)
    #[arg(long, default_value_t)]
    flavor: Flavor,
    /// Append every request that runs to this file, parameters included
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
}

impl RunSimulator {
    pub async fn execute(self) -> anyhow::Result<()> {
        let mut signals = StopSignals::catch()?;
        let Self { rpc_socket, wait_for_rpc, flavor, journal } = self;
        let simulator = Simulator::start(&rpc_socket, Options { wait_for_rpc, flavor, journal })
            .with_context(|| {
                format!("cannot start the SPDK simulator on {}", rpc_socket.display())
            })?;
        print(format_args!("The SPDK simulator is listening on {}", rpc_socket.display()))?;
        signals.next().await;
        simulator.stop();
        Ok(())
    }
}
