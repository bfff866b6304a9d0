//! `spdk-agent top`

mod live;
mod rates;
mod sampler;
mod screen;
mod view;

use std::io::IsTerminal;
use std::time::Duration;

use serde_json::json;

use self::rates::Rates;
use self::sampler::{CallWatcher, Sampler};
use super::output::{print, print_json};
use super::target::Target;
use crate::base::settings::{Flags, Parse};

/// Each sample takes time from SPDK's main thread.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Top {
    /// Time between two samples
    #[arg(long, value_name = "TIME", default_value = "1", value_parser = parse_interval)]
    interval: Duration,
    /// Print one report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Flags<Target>,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = Duration::parse(text)?;
    (interval >= MIN_INTERVAL)
        .then_some(interval)
        .ok_or(format!("expected at least {MIN_INTERVAL:?}"))
}

impl Top {
    pub async fn execute(self) -> anyhow::Result<()> {
        let target = self.settings.resolve(&super::all_settings())?;
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        if std::io::stdout().is_terminal() && !is_dumb && !self.json {
            return live::run(&target, self.interval).await;
        }
        let mut sampler = Sampler::new(target.caller());
        let before = sampler.sample().await?;
        tokio::time::sleep(self.interval).await;
        let rates = Rates::between(Some(&before), &sampler.sample().await?);
        let calls = CallWatcher::new(&target).look().await;
        if self.json {
            let Rates { seconds, bdevs, reactors } = rates;
            let calls = calls.ok();
            return print_json(
                &json!({"seconds": seconds, "bdevs": bdevs, "reactors": reactors, "calls": calls}),
            );
        }
        print(view::lines(&target.to_string(), &Ok(rates), &calls, None).join("\n"))
    }
}
