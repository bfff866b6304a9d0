//! `spdk-agent run`

use std::net::SocketAddr;

use crate::app::{App, AppSettings};
use crate::daemon::{self, DaemonSettings, Rendezvous};
use crate::host::HostSettings;
use crate::http::Ports;
use crate::instances::StaticInstances;
use crate::ops::OPS_PORT;
use crate::settings::{Settings, Sources};

#[derive(Clone)]
pub struct RunSettings {
    app: AppSettings,
    daemon: DaemonSettings,
    host: HostSettings,
}

impl Settings for RunSettings {
    fn read(sources: &mut Sources) -> Self {
        let (instances, ops_port) = (StaticInstances::read(sources), sources.get(&OPS_PORT));
        Self {
            app: AppSettings::read(sources, instances, Some(ops_port)),
            daemon: DaemonSettings::read(sources),
            host: HostSettings::read(sources),
        }
    }
}

impl RunSettings {
    pub async fn execute(self) -> anyhow::Result<()> {
        let rendezvous = |address: SocketAddr| Rendezvous::new(&self.host.run_dir, address);
        let rendezvous = self.app.ops_address.map(rendezvous);
        daemon::run(self.daemon.clone(), rendezvous, |ports| self.clone().start(ports)).await
    }

    /// Runs again if we resume after a handover.
    async fn start(self, ports: Ports) -> anyhow::Result<App> {
        App::start(self.app, ports)
    }
}
