//! The wiring of one generation of service: instances, ports, metrics and health.

mod worker;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
pub use worker::{PROBE_ONLY, RunSettings};

use crate::api::ops::access::{Access, AccessSettings};
use crate::api::ops::spdk_metrics::{SpdkMetrics, SpdkMetricsSettings};
use crate::api::ops::{Ops, WorkerView};
use crate::api::proxy::{Proxy, ProxySettings};
use crate::base::certificates::Certificates;
use crate::base::health::Readiness;
use crate::base::http::{Ports, Server};
use crate::base::metrics::Metrics;
use crate::base::settings::{Port, Settings, Sources};
use crate::base::tasks;
use crate::base::tls::ServerTls;
use crate::daemon::{ChangeLock, Service};
use crate::gateway::{Audit, AuditSettings, Directory};
use crate::host::vdo;
use crate::instances::{
    Instances, LISTEN, MarkerFolder, PasswordFile, StaticInstances, Supervisor,
};

/// Time for callers on kept connections to be told to reconnect, when another agent serves them.
const HANDOVER_GRACE: Duration = Duration::from_secs(5);
/// The same when nobody else does, and each moment prolongs the outage.
const STOP_GRACE: Duration = Duration::from_millis(300);

/// What `run`, `proxy` and `demo` have in common.
#[derive(Clone)]
pub struct AppSettings {
    pub instances: StaticInstances,
    pub markers: MarkerFolder,
    pub ops_address: Option<SocketAddr>,
    pub proxy: ProxySettings,
    /// Whether the worker only consumes volumes. `/livez` tells the controller so.
    pub probe_only: bool,
    spdk_metrics: SpdkMetricsSettings,
    ops_access: AccessSettings,
    users: Arc<Directory>,
    passwords: PasswordFile,
    audit: AuditSettings,
}

impl AppSettings {
    pub fn read(sources: &mut Sources, instances: StaticInstances, ops_port: Option<Port>) -> Self {
        let listen = sources.get(&LISTEN);
        let ops_port = ops_port.map(Port::get);
        if let Some(port) = instances
            .specs
            .iter()
            .map(|spec| spec.address.port())
            .find(|port| Some(*port) == ops_port)
        {
            sources.complain(format!("port {port} cannot be both an RPC port and the ops port"));
        }
        let ops_address = ops_port.map(|port| SocketAddr::new(listen, port));
        let proxy = ProxySettings::read(sources);
        let spdk_metrics = SpdkMetricsSettings::read(sources);
        let ops_access = AccessSettings::read(sources);
        Self {
            passwords: PasswordFile::new(sources, &instances.specs),
            instances,
            markers: MarkerFolder::BesideSocket,
            ops_address,
            proxy,
            probe_only: false,
            spdk_metrics,
            users: Directory::read(sources, ops_access.sees_certificates),
            ops_access,
            audit: AuditSettings::read(sources),
        }
    }
}

/// Clones share everything.
#[derive(Clone)]
pub struct App {
    pub instances: Instances,
    pub proxy: Proxy,
    pub ports: Ports,
    pub metrics: Metrics,
    pub change_lock: ChangeLock,
    /// The static instances', by port.
    pub supervisors: Arc<BTreeMap<u16, Supervisor>>,
    /// Only `run` looks at the host.
    vdo: Option<Arc<vdo::Monitor>>,
    worker: WorkerView,
    readiness: Readiness,
    spdk_metrics: SpdkMetrics,
    certificates: Arc<Certificates>,
    ops_address: Option<SocketAddr>,
    ops_access: AccessSettings,
    probe_only: bool,
    in_charge: CancellationToken,
}

impl App {
    /// Starts the static instances. A command adds its own parts before [`Self::announce`].
    pub fn start(
        settings: AppSettings,
        ports: Ports,
        change_lock: ChangeLock,
    ) -> anyhow::Result<Self> {
        for warning in settings.instances.warnings.iter().chain(&settings.proxy.warnings) {
            tracing::warn!("{warning}");
        }
        settings.ops_address.map(|address| ports.check_free(address)).transpose()?;
        let (users, audit) = (settings.users, Audit::start(settings.audit)?);
        let mut app = Self {
            instances: Instances::new(&settings.markers),
            proxy: Proxy { settings: settings.proxy, ports: ports.clone(), users, audit },
            ports,
            metrics: Metrics::default(),
            change_lock,
            supervisors: Arc::default(),
            vdo: None,
            worker: WorkerView::default(),
            readiness: Readiness::default(),
            spdk_metrics: SpdkMetrics::new(settings.spdk_metrics),
            certificates: Arc::default(),
            ops_address: settings.ops_address,
            ops_access: settings.ops_access,
            probe_only: settings.probe_only,
            in_charge: CancellationToken::new(),
        };
        app.metrics.add(Arc::new(app.instances.clone()));
        app.metrics.add(Arc::new(app.proxy.settings.client.memory.clone()));
        app.metrics.add(app.certificates.clone());
        app.metrics.add(app.proxy.users.clone());
        app.metrics.add(Arc::new(audit));
        tasks::spawn("users' reload", Arc::clone(&app.proxy.users).follow_file(settings.passwords));
        for tls in app.proxy.settings.tls.iter().chain(&app.ops_access.tls) {
            app.follow_certificate(tls);
        }
        let mut supervisors = BTreeMap::new();
        for spec in settings.instances.specs {
            let port = spec.address.port();
            let supervisor = Supervisor::start_static(
                spec,
                &settings.markers,
                &app.ports,
                &app.proxy,
                &app.instances,
            )?;
            supervisors.insert(port, supervisor);
        }
        app.supervisors = Arc::new(supervisors);
        Ok(app)
    }

    /// Picks up renewals of a port's certificate, and reports its expiry.
    pub fn follow_certificate(&self, tls: &Arc<ServerTls>) {
        self.certificates.add(tls);
        tasks::spawn("certificate reload", Arc::clone(tls).follow_files());
    }

    /// Runs `work` until we stop or hand over: for what only one agent of a worker should do.
    pub fn while_in_charge(&self, name: &str, work: impl Future + Send + 'static) {
        let work = self.in_charge.clone().run_until_cancelled_owned(work);
        tasks::spawn(name, async {
            if work.await.is_none() {
                std::future::pending().await
            }
        });
    }

    /// Opens the ops port. That comes last, so `/readyz` is never ahead of the other ports.
    pub fn announce(&self) -> anyhow::Result<()> {
        let Some(address) = self.ops_address else { return Ok(()) };
        let Self { instances, readiness, metrics, spdk_metrics, probe_only, vdo, worker, .. } =
            self.clone();
        let (settings, Proxy { users, audit, .. }) = (self.ops_access.clone(), self.proxy.clone());
        let (limits, tls) = (self.proxy.settings.limits, settings.tls.clone());
        let access = Access { settings, users, audit };
        let handler =
            Ops { instances, readiness, metrics, spdk_metrics, probe_only, access, vdo, worker };
        self.ports.open("ops", address, &Arc::new(Server { handler, limits, tls }))
    }
}

impl Service for App {
    /// SPDK's connections are left to the successor too.
    fn retire(&self) {
        self.in_charge.cancel();
        self.ports.stop(HANDOVER_GRACE);
        self.supervisors.values().for_each(Supervisor::retire);
        for instance in self.instances.all() {
            // A lease renewal can still come on a kept connection.
            tasks::spawn_finite("pool retirement", instance.client.retire_within(HANDOVER_GRACE));
        }
    }

    /// Closes the ports. All of them, since the next agent may start while we finish our calls.
    fn stop(&self) {
        self.in_charge.cancel();
        self.readiness.set(Err("shutting down"));
        self.supervisors.values().for_each(Supervisor::shut_down);
        self.ports.stop(STOP_GRACE);
    }
}

#[cfg(test)]
mod tests;
