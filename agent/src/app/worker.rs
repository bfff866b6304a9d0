//! The whole agent of a storage worker: what `spdk-agent run` adds to the proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{App, AppSettings};
use crate::api::node::{self, NodeApiSettings};
use crate::api::ops::OPS_PORT;
use crate::api::ops::maintenance::Maintenance;
use crate::base::folders::HostSettings;
use crate::base::http::Ports;
use crate::base::settings::hosted::HOST_VIEW;
use crate::base::settings::{Port, Setting, Settings, Sources};
use crate::base::{formats, tasks};
use crate::daemon::{self, ChangeLock, DaemonSettings, Rendezvous};
use crate::drive_health::{self, DriveHealthSettings};
use crate::host::capabilities::{self, CapabilitySettings};
use crate::host::{slots, vdo};
use crate::instances::{LISTEN, MarkerFolder, StaticInstances};
use crate::k8s::client::Worker;
use crate::k8s::publish::{DnsSettings, Publisher, StorageState};
use crate::lifecycle::runtime::InstanceRuntime;
use crate::lifecycle::{self, KILL_TIMEOUT, Manager};
use crate::runtimes::docker::{DockerRuntime, DockerSettings};
use crate::runtimes::pod::{PodRuntime, PodSettings, host_view};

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
    drive_health: DriveHealthSettings,
    probe_only: bool,
    is_hosted: bool,
    worker: Option<Worker>,
    dns: DnsSettings,
    node_api: NodeApiSettings,
    pods: PodSettings,
    /// Present with `--runtime docker`.
    docker: Option<DockerSettings>,
    kill_timeout: Duration,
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
        let node_api_ports = Vec::from_iter(node_api.addresses.iter().map(|it| it.0.port()));
        let rpc_ports = instances.specs.iter().map(|spec| spec.address.port());
        if let Some(port) = rpc_ports.chain([ops_port.get()]).find(|it| node_api_ports.contains(it))
        {
            sources.complain(format!(
                "port {port} cannot be the node API's too: give --node-api-port or --no-node-api"
            ));
        }
        let mut app = AppSettings::read(sources, instances, Some(ops_port));
        let host = HostSettings::read(sources);
        app.probe_only = probe_only;
        app.markers = MarkerFolder::run_dir(&host);
        Self {
            app,
            daemon: DaemonSettings::read(sources),
            host,
            capabilities: CapabilitySettings::read(sources),
            drive_health: DriveHealthSettings::read(sources),
            probe_only,
            is_hosted: sources.is_hosted(),
            worker: Worker::read(sources),
            dns: DnsSettings::read(sources, node_api_ports),
            node_api,
            pods: PodSettings::read(sources),
            docker: DockerSettings::read(sources),
            kill_timeout: sources.get(&KILL_TIMEOUT),
            ops_address: SocketAddr::new(sources.get(&LISTEN), ops_port.get()),
        }
    }
}

impl RunSettings {
    pub async fn execute(self) -> anyhow::Result<()> {
        // Before the handover, so that the newer agent goes on serving.
        if !self.probe_only {
            formats::require_known(&self.host.state_dir)?;
        }
        // Through the view, the run folder is not there yet. No pod of that DaemonSet hands over.
        let is_borrowed = self.host.is_borrowed();
        let rendezvous =
            (!is_borrowed).then(|| Rendezvous::new(&self.host.run_dir, self.ops_address));
        if is_borrowed {
            host_view::open()?;
        }
        let start = |ports, change_lock| self.clone().start(ports, change_lock);
        daemon::run(self.daemon.clone(), rendezvous, start).await
    }

    /// An agent without the node API may have no rights on pods, and needs none.
    fn runtime(&self, change_lock: ChangeLock) -> Option<Arc<dyn InstanceRuntime>> {
        if self.node_api.addresses.is_empty() {
            if self.docker.is_some() {
                tracing::warn!("--runtime docker starts nothing while no_node_api is set");
            }
            return None;
        }
        Some(match self.docker.clone() {
            Some(docker) => Arc::new(DockerRuntime::new(&self.host, docker, change_lock)),
            None => {
                let (worker, settings) = (self.worker.clone()?, self.pods.clone());
                Arc::new(PodRuntime::new(worker, &self.host, settings, change_lock))
            }
        })
    }

    /// Runs again if we resume after a handover.
    async fn start(self, ports: Ports, change_lock: ChangeLock) -> anyhow::Result<App> {
        if let Some(worker) = self.worker.clone().filter(|_| self.host.is_out_of_view()) {
            tasks::spawn_finite(
                "host view",
                async move { host_view::keep_borrowing(&worker).await },
            );
        }
        // Without their sockets, our instances would look dead.
        if self.host.run_dir.starts_with(HOST_VIEW)
            && lifecycle::may_have_instances(&self.host.state_dir)
        {
            self.host.await_view().await;
        }
        let mut app = App::start(self.app.clone(), ports, change_lock)?;
        let vdo = Arc::new(vdo::Monitor::new(self.host.host.clone()));
        app.metrics.add(vdo.clone());
        app.vdo = Some(vdo.clone());
        let mut instance_manager = None;
        if !self.probe_only {
            let manager = Manager::new(lifecycle::Parts {
                runtime: self.runtime(app.change_lock.clone()),
                evidence: Arc::new(self.host.host.clone()),
                frontend: Arc::new(app.proxy.clone()),
                instances: app.instances.clone(),
                supervisors: app.supervisors.clone(),
                change_lock: app.change_lock.clone(),
                host: self.host.clone(),
                socket_dir: match self.docker {
                    Some(_) => self.host.ramdisk(),
                    None => self.host.run_dir.clone(),
                },
                kill_timeout: self.kill_timeout,
            });
            instance_manager = Some(manager.clone());
            app.while_in_charge("instance watch", manager.clone().follow());
            app.while_in_charge("password changes", manager.clone().serve_password_changes());
            let shared = node::Shared {
                instances: &app.instances,
                ports: &app.ports,
                metrics: &app.metrics,
                change_lock: &app.change_lock,
                limits: app.proxy.settings.limits,
                follow_certificate: &|tls| app.follow_certificate(tls),
            };
            node::open(self.node_api, &self.host, manager, shared)?;
        }
        let drives = Arc::new(drive_health::Monitor::default());
        if !self.probe_only {
            app.metrics.add(drives.clone());
            app.worker.drives = drives.clone();
            let (host, instances) = (self.host.clone(), app.instances.clone());
            app.while_in_charge(
                "drive health",
                drives.clone().run(self.drive_health, host, instances),
            );
        }
        let probe_interval = self.capabilities.interval;
        let capabilities = capabilities::start(self.capabilities, &self.host, &app.metrics);
        let storage = (!self.probe_only).then(|| StorageState {
            instances: app.instances.clone(),
            config: slots::watch_config(
                &self.host,
                lifecycle::owner_file(&self.host.state_dir),
                &app.metrics,
            ),
            vdo: vdo.follow_counts(probe_interval),
            drives,
            dns: self.dns,
            ops_address: self.ops_address,
        });
        let maintenance =
            Maintenance::new(self.host.host.clone(), instance_manager, app.change_lock.clone());
        app.worker.maintenance = Some(Arc::new(maintenance));
        app.worker.config = storage.as_ref().map(|it| it.config.finding.clone());
        if let Some(worker) = self.worker {
            let publisher =
                Publisher::new(worker, capabilities, storage, &app.metrics, self.is_hosted);
            app.while_in_charge("Kubernetes publisher", async move { publisher.run().await });
        }
        app.announce()?;
        Ok(app)
    }
}
