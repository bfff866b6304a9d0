//! The worker's DNS records: an EndpointSlice per Service and address family.
//!
//! A slice belongs to the Node and is always ready. Neither SPDK's health nor the agent's life
//! shows in it, since one failed look-up aborts the restart of a storage node.

mod plan;
mod reconciler;
mod record;

pub use reconciler::SliceReconciler;
pub use record::{API_PORT_NAME, belongs_to};

use crate::base::settings::{Setting, Sources};
use crate::k8s::client::names::DnsLabel;
use crate::k8s::client::node::read_host;

const PROXY_SERVICE: Setting = Setting::value(
    "proxy-service",
    "NAME",
    "Headless Service of the RPC ports, unless the StorageCluster names one",
)
.default("simplyblock-spdk-proxy");
const NODE_API_SERVICE: Setting = Setting::value(
    "node-api-service",
    "NAME",
    "Headless Service of the node API, unless the StorageCluster names one",
)
.default("simplyblock-storage-node-api");
const NO_NODE_API_SLICE: Setting =
    Setting::switch("no-node-api-slice", "Publish no DNS record for the node API");

#[derive(Debug, Clone)]
pub struct DnsSettings {
    host: String,
    proxy_service: String,
    node_api_service: String,
    /// One for each tenant, and none if the node API gets no record.
    node_api_ports: Vec<u16>,
}

impl DnsSettings {
    /// `node_api_ports` is empty if this agent serves no node API.
    pub fn read(sources: &mut Sources, node_api_ports: Vec<u16>) -> Self {
        let DnsLabel(proxy_service) = sources.get(&PROXY_SERVICE);
        let DnsLabel(node_api_service) = sources.get(&NODE_API_SERVICE);
        if proxy_service == node_api_service {
            sources.complain("--proxy-service and --node-api-service must differ");
        }
        let is_off: bool = sources.get(&NO_NODE_API_SLICE);
        Self {
            host: read_host(sources).unwrap_or_default(),
            proxy_service,
            node_api_service,
            node_api_ports: if is_off { Vec::new() } else { node_api_ports },
        }
    }
}
