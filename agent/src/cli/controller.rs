//! `spdk-agent controller`

use crate::controller::{self, ControllerSettings};
use crate::settings::{Flags, Setting, Settings};

#[derive(clap::Args)]
pub struct Controller {
    #[command(flatten)]
    settings: Flags<ControllerSettings>,
}

impl Controller {
    pub fn settings() -> Vec<&'static Setting> {
        ControllerSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        controller::run(self.settings.resolve()?).await
    }
}
