//! `spdk-agent cleanup`

use std::time::Duration;

use anyhow::{Context, ensure};

use super::output::print;
use crate::k8s::node::NODE_NAME;
use crate::k8s::{Worker, cleanup};
use crate::settings::{Flags, Setting, Settings, Sources};

/// A running agent puts its objects back within this time.
const REPAIR_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Cleanup {
    /// Remove the capability labels too. That breaks a CSI plugin which has registered them as topology
    #[arg(long)]
    labels: bool,
    /// Only print what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    settings: Flags<CleanupSettings>,
}

struct CleanupSettings(Option<Worker>);

impl Settings for CleanupSettings {
    fn read(sources: &mut Sources) -> Self {
        sources.require(&NODE_NAME);
        Self(Worker::read(sources))
    }
}

impl Cleanup {
    pub fn settings() -> Vec<&'static Setting> {
        CleanupSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let worker = self.settings.resolve()?.0.context("--node-name is not set")?;
        let (name, namespace) = (&worker.name, &worker.connection.namespace);
        let find = async || {
            cleanup::find(&worker, self.labels).await.context("cannot see what is published")
        };
        let Some(published) = find().await? else {
            return print(format!("there is no Node {name}, and nothing of it in {namespace}"));
        };
        if published.is_empty() {
            return print(format!("nothing is published for {name} in {namespace}"));
        }
        if self.dry_run {
            return published.iter().try_for_each(|item| print(format!("would remove {item}")));
        }
        for item in published {
            item.remove(&worker).await.with_context(|| format!("cannot remove the {item}"))?;
            print(format!("removed {item}"))?;
        }
        tokio::time::sleep(REPAIR_TIME).await;
        let left = Vec::from_iter(find().await?.iter().flatten().map(ToString::to_string));
        ensure!(
            left.is_empty(),
            "still there: {}. Stop the agent on {name} first",
            left.join(", ")
        );
        Ok(())
    }
}
