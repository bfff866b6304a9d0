//! `spdk-agent maintenance`

use anyhow::{Context, ensure};

use super::output::{describe, print, print_json, table};
use super::status::{StatusSettings, as_text};
use crate::api::ops::client::OpsClient;
use crate::api::ops::maintenance::{Obstacle, Verdict};
use crate::base::settings::Flags;

#[derive(clap::Subcommand)]
pub enum Maintenance {
    /// Say whether this worker can be rebooted now, and why not. Exits with 1 if it cannot
    Check {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        settings: Flags<StatusSettings>,
    },
}

impl Maintenance {
    pub async fn execute(self) -> anyhow::Result<()> {
        let Self::Check { json, settings } = self;
        let ops = settings.resolve(&super::all_settings())?.ops;
        let unknown = |error| vec![Obstacle::unknown(None, describe(&error))].into();
        let verdict = ask(&ops).await.unwrap_or_else(unknown);
        if json { print_json(&verdict) } else { print(render(&verdict)) }?;
        ensure!(verdict.can_reboot, "this worker cannot be rebooted now");
        Ok(())
    }
}

async fn ask(ops: &OpsClient) -> anyhow::Result<Verdict> {
    let body = ops.maintenance().await?;
    serde_json::from_slice(&body).with_context(|| format!("{} is not an agent's ops port", ops.url))
}

fn render(verdict: &Verdict) -> String {
    if verdict.can_reboot {
        return "This worker can be rebooted: no SPDK runs, and no operation is under way.".into();
    }
    let rows = verdict.obstacles.iter().map(|obstacle| {
        let port = obstacle.port.map_or("-".into(), |port| port.to_string());
        [obstacle.kind.clone(), port, as_text(&obstacle.message)]
    });
    table(["OBSTACLE", "PORT", "DETAIL"], rows)
}
