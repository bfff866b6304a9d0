//! The wiring of one term of service: instances, ports, metrics and health.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::daemon::Gate;
use crate::health::Readiness;
use crate::http::{Ports, Server};
use crate::instances::{Instances, LISTEN, StaticInstances, Supervisor};
use crate::metrics::Metrics;
use crate::ops::Ops;
use crate::proxy::{Proxy, ProxySettings};
use crate::settings::{Port, Settings, Sources};
use crate::spdk_metrics::{SpdkMetrics, SpdkMetricsSettings};
use crate::tls::{Certificates, ServerTls};

/// Time for callers on kept connections to be told to reconnect, when another agent serves them.
const HANDOVER_GRACE: Duration = Duration::from_secs(5);
/// The same when nobody else does, and each moment prolongs the outage.
const STOP_GRACE: Duration = Duration::from_millis(300);

/// What `run`, `proxy` and `demo` have in common.
#[derive(Clone)]
pub struct AppSettings {
    pub instances: StaticInstances,
    pub ops_address: Option<SocketAddr>,
    pub proxy: ProxySettings,
    /// Whether the worker only consumes volumes. `/livez` tells the controller so.
    pub probe_only: bool,
    spdk_metrics: SpdkMetricsSettings,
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
        Self { instances, ops_address, proxy, probe_only: false, spdk_metrics }
    }
}

/// Clones share everything.
#[derive(Clone)]
pub struct App {
    pub instances: Instances,
    pub proxy: Proxy,
    pub ports: Ports,
    pub metrics: Metrics,
    pub gate: Gate,
    readiness: Readiness,
    spdk_metrics: SpdkMetrics,
    certificates: Arc<Certificates>,
    ops_address: Option<SocketAddr>,
    probe_only: bool,
    in_charge: CancellationToken,
}

impl App {
    /// Starts the static instances. A command adds its own parts before [`Self::announce`].
    pub fn start(settings: AppSettings, ports: Ports) -> anyhow::Result<Self> {
        settings.instances.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        settings.ops_address.map(|address| ports.check_free(address)).transpose()?;
        let app = Self {
            instances: Instances::default(),
            proxy: Proxy { settings: settings.proxy, ports: ports.clone() },
            ports,
            metrics: Metrics::default(),
            gate: Gate::default(),
            readiness: Readiness::default(),
            spdk_metrics: SpdkMetrics::new(settings.spdk_metrics),
            certificates: Arc::default(),
            ops_address: settings.ops_address,
            probe_only: settings.probe_only,
            in_charge: CancellationToken::new(),
        };
        app.metrics.add(Arc::new(app.instances.clone()));
        app.metrics.add(Arc::new(app.proxy.settings.client.memory.clone()));
        app.metrics.add(app.certificates.clone());
        app.proxy.settings.tls.iter().for_each(|tls| app.follow_certificate(tls));
        for spec in settings.instances.specs {
            Supervisor::start_static(spec, &app.proxy, &app.instances)?;
        }
        Ok(app)
    }

    /// Picks up renewals of a port's certificate, and reports its expiry.
    pub fn follow_certificate(&self, tls: &Arc<ServerTls>) {
        self.certificates.add(tls);
        tokio::spawn(Arc::clone(tls).follow_files());
    }

    /// Runs `work` until we stop or hand over: for what only one agent of a worker should do.
    pub fn while_in_charge(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.in_charge.clone().run_until_cancelled_owned(work));
    }

    /// Opens the ops port. That comes last, so `/readyz` is never ahead of the other ports.
    pub fn announce(&self) -> anyhow::Result<()> {
        let Some(address) = self.ops_address else { return Ok(()) };
        let Self { instances, readiness, metrics, spdk_metrics, probe_only, .. } = self.clone();
        let handler = Ops { instances, readiness, metrics, spdk_metrics, probe_only };
        self.ports.open(
            "ops",
            address,
            &Arc::new(Server { handler, limits: self.proxy.settings.limits, tls: None }),
        )
    }

    /// Leaves the ports and SPDK's connections to a successor. The requests under way go on.
    pub fn retire(&self) {
        self.in_charge.cancel();
        self.ports.stop(HANDOVER_GRACE);
        self.instances.all().iter().for_each(|instance| instance.client.retire());
    }

    /// Closes the ports. All of them, since the next agent may start while we finish our calls.
    pub fn stop(&self) {
        self.in_charge.cancel();
        self.readiness.set(Err("shutting down"));
        self.ports.stop(STOP_GRACE);
    }
}
