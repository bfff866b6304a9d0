//! `spdk-agent demo`

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use spdk_client::api::SpdkClient;
use spdk_client::sim::{Flavor, Options, Simulator};

use super::output::print;
use crate::app::{App, AppSettings};
use crate::base::folders::shell_word;
use crate::base::http::Ports;
use crate::base::settings::{CONFIG, Port, Settings, SettingsFile, Sources};
use crate::daemon::{self, ChangeLock, DaemonSettings};
use crate::gateway::password::Hash;
use crate::instances::{Credentials, InstanceSpec, State, StaticInstances};

const USERNAME: &str = "demo";
const PASSWORD: &str = "demo";
/// The name of a read-only user, and its password.
const VIEWER: &str = "viewer";
/// With the IOPS that the simulator pretends for each.
const VOLUMES: [(&str, u32); 3] = [("vol0", 12_000), ("vol1", 140_000), ("vol2", 800)];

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
        let simulator = Simulator::start(&socket, options)
            .map(Arc::new)
            .context("cannot start the SPDK simulator")?;

        let address = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), self.rpc_port.get());
        let credentials = Credentials::new(USERNAME, &PASSWORD.into());
        let specs = vec![InstanceSpec::new(address, socket, credentials, false)];
        let instances = StaticInstances { specs, warnings: Vec::new() };
        // This text alone: a real worker's settings must not leak into the demo.
        let (file, text) = own_settings(folder.path())?;
        let (app, daemon) = file.resolve(text.into(), |sources| {
            let app = AppSettings::read(sources, instances, Some(self.ops_port));
            (app, DaemonSettings::read(sources))
        })?;
        daemon::run(daemon, None, |ports, lock| {
            self.start(Arc::clone(&simulator), app.clone(), ports, lock)
        })
        .await
    }

    async fn start(
        self,
        simulator: Arc<Simulator>,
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
            for (name, iops) in VOLUMES {
                let bdev = instance.client.bdev_lvol_create("lvs0", name, 64).await?;
                simulator.pretend_load(&bdev, iops)?;
            }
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
        let program = shell_word(std::env::args().next().unwrap_or_default());
        let (rpc_port, ops_port) = (self.rpc_port, self.ops_port);
        let delete = r#"{"id":1,"method":"bdev_lvol_delete","params":{"name":"lvs0/vol2"}}"#;
        print(format_args!(
            r#"
spdk-agent is serving an SPDK simulator with three volumes and made-up I/O. In another terminal, try:

curl -s -u {USERNAME}:{PASSWORD} -d '{{"id":1,"method":"bdev_lvol_get_lvols"}}' http://{address}/
{program} status --ops-port {ops_port}

The user {VIEWER} is read-only. It may watch, but not delete a volume, as {USERNAME} may:

RPC_USERNAME={VIEWER} RPC_PASSWORD={VIEWER} {program} top --rpc-port {rpc_port}
curl -s -u {VIEWER}:{VIEWER} -d '{delete}' http://{address}/
curl -s -u {USERNAME}:{PASSWORD} -d '{delete}' http://{address}/

Each change and each refusal prints its audit line here.
Metrics are at http://127.0.0.1:{ops_port}/metrics. Ctrl-C stops the demo."#
        ))
    }
}

/// The settings that only a file can give.
fn own_settings(folder: &Path) -> anyhow::Result<(SettingsFile, String)> {
    struct File(Option<SettingsFile>);

    impl Settings for File {
        fn read(sources: &mut Sources) -> Self {
            Self(sources.file())
        }
    }

    let Hash(hash) = Hash::new(&VIEWER.into())?;
    let text = format!(
        "audit_log = '-'\n[[users]]\nname = '{VIEWER}'\npassword_hash = '{hash}'\nrole = 'read-only'\n"
    );
    let path = folder.join("agent.toml");
    std::fs::write(&path, &text)?;
    let sources = Sources::new([(CONFIG.name, path.display().to_string())].into(), []);
    let File(file) = sources.resolve(&super::all_settings())?;
    Ok((file.context("the demo's settings are missing")?, text))
}
