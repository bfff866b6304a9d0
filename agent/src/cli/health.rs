//! `spdk-agent health`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};

use super::output::print;
use crate::base::settings::{Flags, Settings, Sources};
use crate::daemon::own_health::{self, HEALTH_SOCKET};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct CheckHealth {
    /// Succeed if the agent is live, ready or not
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    settings: Flags<HealthSettings>,
}

pub struct HealthSettings {
    socket: PathBuf,
}

impl Settings for HealthSettings {
    fn read(sources: &mut Sources) -> Self {
        sources.require(&HEALTH_SOCKET);
        Self { socket: own_health::socket_setting(sources).unwrap_or_default() }
    }
}

impl CheckHealth {
    pub async fn execute(self) -> anyhow::Result<()> {
        let socket = self.settings.resolve(&super::all_settings())?.socket;
        match tokio::time::timeout(PATIENCE, own_health::ask(&socket))
            .await
            .context("the agent does not answer")??
        {
            Err(cause) if !self.live => bail!("not ready: {cause}"),
            _ => print("ok"),
        }
    }
}
