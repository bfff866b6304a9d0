//! `spdk-agent run`

use crate::app::{App, AppSettings};
use crate::instances::StaticInstances;
use crate::ops::OPS_PORT;
use crate::settings::{Settings, Sources};

pub struct RunSettings {
    app: AppSettings,
}

impl Settings for RunSettings {
    fn read(sources: &mut Sources) -> Self {
        let (instances, ops_port) = (StaticInstances::read(sources), sources.get(&OPS_PORT));
        Self { app: AppSettings::read(sources, instances, Some(ops_port)) }
    }
}

impl RunSettings {
    pub async fn execute(self) -> anyhow::Result<()> {
        App::start(self.app)?.run().await
    }
}
