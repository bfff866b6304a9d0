//! `spdk-agent doctor`

use crate::settings::Setting;

#[derive(clap::Args)]
pub struct Doctor {}

impl Doctor {
    pub fn settings() -> Vec<&'static Setting> {
        Vec::new()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
