//! Opens and closes an instance's port.

use std::net::SocketAddr;
use std::sync::Arc;

use spdk_client::{Client, Monitor};

use super::ProxySettings;
use super::handler::RpcHandler;
use super::request_memory::RequestMemory;
use super::settings::keep_to_one_call;
use crate::base::certificates::Certificates;
use crate::base::http::{Ports, Server};
use crate::base::metrics::Metrics;
use crate::gateway::{Audit, Directory};
use crate::instances::{Frontend, Instance, InstanceSpec, OwnMetrics, RpcPort, Watcher};

/// What all RPC ports share.
#[derive(Clone)]
pub struct Proxy {
    pub settings: ProxySettings,
    pub ports: Ports,
    pub users: Arc<Directory>,
    pub audit: Audit,
}

impl Frontend for Proxy {
    fn connect(&self, spec: &InstanceSpec) -> (Client, Watcher) {
        let mut config = self.settings.instance_client();
        config.timeout = spec.limits.timeout.unwrap_or(config.timeout);
        // A sidecar needs SPDK's connections. We only scrape its figures.
        if spec.has_sidecar || spec.limits.is_one_at_a_time {
            keep_to_one_call(&mut config);
        }
        let client = Client::new(&spec.socket, config);
        // Our predecessor may be finishing its calls, on connections that we cannot count.
        if self.ports.inherited(spec.address) == Some(true) {
            client.hold_growth(client.config().timeout);
        }
        let monitor = Monitor::new(&client, self.settings.stall_timeout);
        // Before the port opens, or a crowd of callers would be ahead of them in SPDK's backlog.
        client.open_reserve();
        (client, Box::new(|report| Box::pin(monitor.run(report))))
    }

    fn port_for(&self, instance: &Arc<Instance>) -> Box<dyn RpcPort> {
        let ProxySettings { timeout_margin, classifier, limits, tls, .. } = self.settings.clone();
        let metrics = Metrics::default();
        metrics.add(Arc::new(OwnMetrics(Arc::downgrade(instance))));
        let certificates = Certificates::default();
        tls.iter().for_each(|tls| certificates.add(tls));
        metrics.add(Arc::new(certificates));
        let request_memory = RequestMemory::new(&self.settings.request_memory);
        let handler = RpcHandler {
            instance: Arc::clone(instance),
            timeout_margin,
            classifier,
            request_memory,
            metrics,
            users: Arc::clone(&self.users),
            audit: self.audit,
        };
        let server = Arc::new(Server { handler, limits, tls });
        Box::new(HttpPort { address: instance.spec.address, server, ports: self.ports.clone() })
    }
}

struct HttpPort {
    address: SocketAddr,
    server: Arc<Server<RpcHandler>>,
    ports: Ports,
}

impl RpcPort for HttpPort {
    fn set_open(&self, open: bool) -> anyhow::Result<()> {
        if open {
            return self.ports.open("RPC", self.address, &self.server);
        }
        self.ports.close(self.address);
        Ok(())
    }
}
