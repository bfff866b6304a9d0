//! The daemon: all wiring, from its settings to an orderly stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use crate::health::Readiness;
use crate::http::{self, Server};
use crate::instances::{Instances, LISTEN, StaticInstances, Supervisor};
use crate::logging::LogSettings;
use crate::metrics::Metrics;
use crate::ops::Ops;
use crate::proxy::{Proxy, ProxySettings};
use crate::settings::{Port, Setting, Settings, Sources};
use crate::signals::StopSignals;
use crate::tls::Certificates;

const SHUTDOWN_TIMEOUT: Setting =
    Setting::value("shutdown-timeout", "TIME", "How long SIGTERM waits for the calls in flight")
        .default("25");

/// What `run`, `proxy` and `demo` have in common.
pub struct AppSettings {
    pub instances: StaticInstances,
    pub ops_address: Option<SocketAddr>,
    pub proxy: ProxySettings,
    pub shutdown_timeout: Duration,
    pub log: LogSettings,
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
        Self {
            instances,
            ops_address: ops_port.map(|port| SocketAddr::new(listen, port)),
            proxy: ProxySettings::read(sources),
            shutdown_timeout: sources.get(&SHUTDOWN_TIMEOUT),
            log: LogSettings::read(sources),
        }
    }
}

pub struct App {
    pub instances: Instances,
    pub metrics: Metrics,
    proxy: Proxy,
    readiness: Readiness,
    signals: StopSignals,
    shutdown_timeout: Duration,
}

impl App {
    pub fn start(settings: AppSettings) -> anyhow::Result<Self> {
        let signals = StopSignals::catch()?;
        settings.log.install();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "spdk-agent is starting");
        settings.instances.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        raise_descriptor_limit();

        let (instances, readiness, metrics) =
            (Instances::default(), Readiness::default(), Metrics::default());
        let _starting = readiness.block("starting");
        metrics.add(Arc::new(instances.clone()));

        let certificates = Vec::from_iter(settings.proxy.tls.clone());
        for tls in &certificates {
            tokio::spawn(Arc::clone(tls).follow_files());
        }
        metrics.add(Arc::new(Certificates(certificates)));

        let ops_listener = settings.ops_address.map(http::listen).transpose()?;
        let proxy = Proxy::new(settings.proxy);
        for spec in settings.instances.specs {
            Supervisor::start(spec, &proxy, &instances)?;
        }

        if let Some(listener) = ops_listener {
            tracing::info!(address = %listener.local_addr()?, "ops port is open");
            let handler = Ops {
                instances: instances.clone(),
                readiness: readiness.clone(),
                metrics: metrics.clone(),
            };
            let server = Arc::new(Server { handler, limits: proxy.settings.limits, tls: None });
            // It answers to the last, so that a slow stop can be looked into.
            tokio::spawn(server.serve(listener, CancellationToken::new()));
        }
        Ok(Self {
            instances,
            metrics,
            proxy,
            readiness,
            signals,
            shutdown_timeout: settings.shutdown_timeout,
        })
    }

    /// Serves until SIGTERM or SIGINT, then finishes the calls in flight.
    pub async fn run(mut self) -> anyhow::Result<()> {
        self.signals.next().await;
        let _stopping = self.readiness.block("shutting down");
        tracing::info!("stopping: finishing the calls in flight");
        tokio::select! {
            () = self.proxy.drain() => tracing::info!("stopped"),
            () = tokio::time::sleep(self.shutdown_timeout) => {
                bail!("stopped at the deadline; the calls still in flight are dropped");
            }
            () = self.signals.next() => bail!("stopped by a second signal; the calls in flight are dropped"),
        }
        Ok(())
    }
}

/// The usual soft limit of 1,024 is less than one port's callers may need.
fn raise_descriptor_limit() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
