//! `spdk-agent proxy`

use crate::api::ops::OPS_PORT;
use crate::app::{App, AppSettings};
use crate::base::settings::{Setting, Settings, Sources};
use crate::daemon::{self, DaemonSettings};
use crate::instances::StaticInstances;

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
        let start = |ports, change_lock| {
            let settings = self.app.clone();
            async {
                let app = App::start(settings, ports, change_lock)?;
                app.announce().map(|()| app)
            }
        };
        daemon::run(self.daemon, None, start).await
    }
}
