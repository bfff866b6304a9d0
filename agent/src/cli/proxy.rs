//! `spdk-agent proxy`

use crate::app::{App, AppSettings};
use crate::daemon::{self, DaemonSettings};
use crate::instances::StaticInstances;
use crate::ops::OPS_PORT;
use crate::settings::{Setting, Settings, Sources};

/// Several proxies share a host, so none has an ops port unless asked.
const OPTIONAL_OPS_PORT: Setting = Setting { default: None, ..OPS_PORT };

pub struct DropInSettings {
    app: AppSettings,
    daemon: DaemonSettings,
}

impl Settings for DropInSettings {
    fn read(sources: &mut Sources) -> Self {
        let (instances, ops_port) =
            (StaticInstances::read_one(sources), sources.optional(&OPTIONAL_OPS_PORT));
        Self {
            app: AppSettings::read(sources, instances, ops_port),
            daemon: DaemonSettings::read(sources),
        }
    }
}

impl DropInSettings {
    pub async fn execute(self) -> anyhow::Result<()> {
        let start = |ports| {
            let settings = self.app.clone();
            async { App::start(settings, ports) }
        };
        daemon::run(self.daemon, None, start).await
    }
}
