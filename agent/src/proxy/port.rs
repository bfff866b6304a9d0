//! Opens an instance's port.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::ProxySettings;
use super::handler::RpcHandler;
use crate::http::{self, Server};
use crate::instances::{Instance, OwnMetrics};
use crate::metrics::Metrics;
use crate::tls::Certificates;

/// All RPC ports together.
#[derive(Clone)]
pub struct Proxy {
    pub settings: ProxySettings,
    stop: CancellationToken,
    servers: TaskTracker,
}

impl Proxy {
    pub fn new(settings: ProxySettings) -> Self {
        Self { settings, stop: CancellationToken::new(), servers: TaskTracker::new() }
    }

    /// The port of `instance`, still closed.
    pub fn port_for(&self, instance: &Arc<Instance>) -> RpcPort {
        let ProxySettings { timeout_margin, limits, tls, .. } = self.settings.clone();
        let metrics = Metrics::default();
        metrics.add(Arc::new(OwnMetrics(Arc::downgrade(instance))));
        metrics.add(Arc::new(Certificates(tls.iter().cloned().collect())));
        let handler = RpcHandler { instance: Arc::clone(instance), timeout_margin, metrics };
        let server = Arc::new(Server { handler, limits, tls });
        RpcPort { address: instance.spec.address, server, proxy: self.clone(), is_open: false }
    }

    /// Closes every port for good, and waits until the calls under way are answered.
    pub async fn drain(&self) {
        self.stop.cancel();
        self.servers.close();
        self.servers.wait().await;
    }
}

pub struct RpcPort {
    address: SocketAddr,
    server: Arc<Server<RpcHandler>>,
    proxy: Proxy,
    is_open: bool,
}

impl RpcPort {
    pub fn check_free(&self) -> anyhow::Result<()> {
        http::check_free(self.address)
    }

    /// Does nothing if the port is open already, or the agent is stopping.
    pub fn open(&mut self) -> anyhow::Result<()> {
        if !self.is_open && !self.proxy.stop.is_cancelled() {
            let listener = http::listen(self.address)?;
            self.proxy
                .servers
                .spawn(Arc::clone(&self.server).serve(listener, self.proxy.stop.clone()));
            self.is_open = true;
            tracing::info!(address = %self.address, tls = self.server.tls.is_some(), "RPC port is open");
        }
        Ok(())
    }
}
