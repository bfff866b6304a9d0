//! `spdk-agent demo`

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use spdk_client::api::SpdkClient;
use spdk_client::sim::{Flavor, Options, Simulator};

use super::output::print;
use crate::app::{App, AppSettings};
use crate::base::http::Ports;
use crate::base::settings::{Port, Settings, Sources};
use crate::daemon::{self, ChangeLock, DaemonSettings};
use crate::instances::{Credentials, InstanceSpec, State, StaticInstances};

const USERNAME: &str = "demo";
const PASSWORD: &str = "demo";

#[derive(Clone, Copy, clap::Args)]
pub struct Demo {
    /// Port for JSON-RPC
    #[arg(long, value_name = "PORT", default_value = "4422")]
    rpc_port: Port,
    /// Port for metrics, health and status
    #[arg(long, value_name = "PORT", default_value = "9422")]
    ops_port: Port,
}

impl Demo {
    pub async fn execute(self) -> anyhow::Result<()> {
        let folder = tempfile::Builder::new().prefix("spdk-agent-demo-").tempdir()?;
        let socket = folder.path().join("spdk.sock");
        let options = Options { flavor: Flavor::Simplyblock, ..Options::default() };
        let _simulator =
            Simulator::start(&socket, options).context("cannot start the SPDK simulator")?;

        let address = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), self.rpc_port.get());
        let credentials = Credentials::new(USERNAME, &PASSWORD.into());
        let specs = vec![InstanceSpec::new(address, socket, credentials, false)];
        // No variables and no file: a real worker's settings must not leak into the demo.
        let mut sources = Sources::default();
        let instances = StaticInstances { specs, warnings: Vec::new() };
        let app = AppSettings::read(&mut sources, instances, Some(self.ops_port));
        let daemon = DaemonSettings::read(&mut sources);
        let app = sources.conclude(app)?;
        daemon::run(daemon, None, |ports, lock| self.start(app.clone(), ports, lock)).await
    }

    async fn start(
        self,
        settings: AppSettings,
        ports: Ports,
        change_lock: ChangeLock,
    ) -> anyhow::Result<App> {
        let app = App::start(settings, ports, change_lock)
            .context("choose other ports with --rpc-port and --ops-port")?;
        app.announce()?;
        for instance in app.instances.all() {
            instance.client.bdev_malloc_create("Malloc0", 262_144, 4096).await?;
            instance.client.bdev_lvol_create_lvstore("Malloc0", "lvs0").await?;
            instance.client.bdev_lvol_create("lvs0", "vol0", 64).await?;
            instance.health.clone().wait_for(|health| health.state == State::Up).await?;
            // On a thread of its own, since nobody may be reading.
            let address = instance.spec.address;
            tokio::task::spawn_blocking(move || {
                self.greet(address).unwrap_or_else(|error| tracing::warn!("{error:#}"));
            });
        }
        Ok(app)
    }

    fn greet(&self, address: SocketAddr) -> anyhow::Result<()> {
        let (program, ops_port) = (std::env::args().next().unwrap_or_default(), self.ops_port);
        print(format_args!(
            r#"
spdk-agent is serving an SPDK simulator with one volume. In another terminal, try:

curl -s -u {USERNAME}:{PASSWORD} -d '{{"id":1,"method":"bdev_lvol_get_lvols"}}' http://{address}/
{program} status --ops-port {ops_port}

Metrics are at http://127.0.0.1:{ops_port}/metrics. Ctrl-C stops the demo."#
        ))
    }
}
