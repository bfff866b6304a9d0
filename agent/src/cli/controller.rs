//! `spdk-agent controller`

use crate::base::settings::{Flags, Setting, Settings};
use crate::controller::{self, ControllerSettings};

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
        controller::run(self.settings.resolve(&super::all_settings())?).await
    }
}
