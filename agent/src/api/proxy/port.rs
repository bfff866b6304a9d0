//! Opens and closes an instance's port.

use std::net::SocketAddr;
use std::sync::Arc;

use super::ProxySettings;
use super::handler::RpcHandler;
use crate::http::{Ports, Server};
use crate::instances::{Instance, OwnMetrics};
use crate::metrics::Metrics;
use crate::tls::Certificates;

/// What all RPC ports share.
#[derive(Clone)]
pub struct Proxy {
    pub settings: ProxySettings,
    pub ports: Ports,
}

impl Proxy {
    /// The port of `instance`, still closed.
    pub fn port_for(&self, instance: &Arc<Instance>) -> RpcPort {
        let ProxySettings { timeout_margin, classifier, limits, tls, .. } = self.settings.clone();
        let metrics = Metrics::default();
        metrics.add(Arc::new(OwnMetrics(Arc::downgrade(instance))));
        let certificates = Certificates::default();
        tls.iter().for_each(|tls| certificates.add(tls));
        metrics.add(Arc::new(certificates));
        let handler =
            RpcHandler { instance: Arc::clone(instance), timeout_margin, classifier, metrics };
        let server = Arc::new(Server { handler, limits, tls });
        RpcPort { address: instance.spec.address, server, ports: self.ports.clone() }
    }
}

pub struct RpcPort {
    address: SocketAddr,
    server: Arc<Server<RpcHandler>>,
    ports: Ports,
}

impl RpcPort {
    pub fn set_open(&self, open: bool) -> anyhow::Result<()> {
        if open {
            return self.ports.open("RPC", self.address, &self.server);
        }
        self.ports.close(self.address);
        Ok(())
    }
}
