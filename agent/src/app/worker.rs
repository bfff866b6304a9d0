//! `spdk-agent run`

use std::net::SocketAddr;

use crate::app::{App, AppSettings};
use crate::capabilities::{self, CapabilitySettings};
use crate::daemon::{self, DaemonSettings, Rendezvous};
use crate::host::HostSettings;
use crate::http::Ports;
use crate::instances::{LISTEN, StaticInstances};
use crate::k8s::{DnsSettings, Reconciler, StorageDuty, Worker};
use crate::node_api::{self, NodeApiSettings};
use crate::ops::OPS_PORT;
use crate::pods::{PodSettings, Pods};
use crate::settings::{Port, Setting, Settings, Sources};
use crate::slots;

pub const PROBE_ONLY: Setting = Setting::switch(
    "probe-only",
    "Only probe the kernel and label the Node: for a node that just consumes volumes",
);

#[derive(Clone)]
pub struct RunSettings {
    app: AppSettings,
    daemon: DaemonSettings,
    host: HostSettings,
    capabilities: CapabilitySettings,
    probe_only: bool,
    worker: Option<Worker>,
    dns: DnsSettings,
    node_api: NodeApiSettings,
    pods: PodSettings,
    ops_address: SocketAddr,
}

impl Settings for RunSettings {
    fn read(sources: &mut Sources) -> Self {
        let (instances, ops_port) =
            (StaticInstances::read(sources), sources.get::<Port>(&OPS_PORT));
        let probe_only: bool = sources.get(&PROBE_ONLY);
        if probe_only && !instances.specs.is_empty() {
            sources.complain("--probe-only serves no SPDK, but the settings name an instance");
        }
        let node_api = NodeApiSettings::read(sources, !probe_only);
        let node_api_port = node_api.address.map(|address| address.port());
        let rpc_ports = instances.specs.iter().map(|spec| spec.address.port());
        if let Some(port) = rpc_ports.chain([ops_port.get()]).find(|it| Some(*it) == node_api_port)
        {
            sources.complain(format!(
                "port {port} cannot be the node API's too: give --node-api-port or --no-node-api"
            ));
        }
        let mut app = AppSettings::read(sources, instances, Some(ops_port));
        app.probe_only = probe_only;
        Self {
            app,
            daemon: DaemonSettings::read(sources),
            host: HostSettings::read(sources),
            capabilities: CapabilitySettings::read(sources),
            probe_only,
            worker: Worker::read(sources),
            dns: DnsSettings::read(sources, node_api_port),
            node_api,
            pods: PodSettings::read(sources),
            ops_address: SocketAddr::new(sources.get(&LISTEN), ops_port.get()),
        }
    }
}

impl RunSettings {
    pub async fn execute(self) -> anyhow::Result<()> {
        let rendezvous = Rendezvous::new(&self.host.run_dir, self.ops_address);
        daemon::run(self.daemon.clone(), Some(rendezvous), |ports| self.clone().start(ports)).await
    }

    /// Runs again if we resume after a handover.
    async fn start(self, ports: Ports) -> anyhow::Result<App> {
        let app = App::start(self.app, ports)?;
        if !self.probe_only {
            // An agent without the node API may have no rights on pods, and needs none.
            let worker = self.worker.clone().filter(|_| self.node_api.address.is_some());
            let pods = Pods::new(&app, &self.host, self.pods, worker);
            node_api::open(self.node_api, &self.host, pods, &app)?;
        }
        let capabilities = capabilities::start(self.capabilities, &self.host, &app.metrics);
        let duty = (!self.probe_only).then(|| StorageDuty {
            instances: app.instances.clone(),
            config: slots::watch_config(&self.host, &app.metrics),
            dns: self.dns,
            ops_address: self.ops_address,
        });
        if let Some(worker) = self.worker {
            let reconciler = Reconciler::new(worker, capabilities, duty, &app.metrics);
            app.while_in_charge(async move { match reconciler.run().await {} });
        }
        Ok(app)
    }
}
