//! `spdk-agent controller`

use crate::settings::Setting;

#[derive(clap::Args)]
pub struct Controller {}

impl Controller {
    pub fn settings() -> Vec<&'static Setting> {
        Vec::new()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
