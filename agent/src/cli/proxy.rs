//! `spdk-agent proxy`

use crate::app::{App, AppSettings};
use crate::instances::StaticInstances;
use crate::ops::OPS_PORT;
use crate::settings::{Setting, Settings, Sources};

/// Several proxies share a host, so none has an ops port unless asked.
const OPTIONAL_OPS_PORT: Setting = Setting { default: None, ..OPS_PORT };

pub struct DropInSettings(AppSettings);

impl Settings for DropInSettings {
    fn read(sources: &mut Sources) -> Self {
        let (instances, ops_port) =
            (StaticInstances::read_one(sources), sources.optional(&OPTIONAL_OPS_PORT));
        Self(AppSettings::read(sources, instances, ops_port))
    }
}

impl DropInSettings {
    pub async fn execute(self) -> anyhow::Result<()> {
        App::start(self.0)?.run().await
    }
}
