//! `spdk-agent devices`

use crate::settings::Setting;

#[derive(clap::Args)]
pub struct Devices {}

impl Devices {
    pub fn settings() -> Vec<&'static Setting> {
        Vec::new()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
