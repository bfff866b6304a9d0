//! Finds what is wrong with a worker, and says how to fix it. It changes nothing.

pub mod bundle;
mod certificates;
mod cluster;
mod docker;
mod drive_health;
mod finding;
mod hardware;
mod hosted;
mod hostname;
mod memory;
mod outlook;
mod permissions;
mod preparation;
mod records;
mod serving;
mod vdo;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use finding::{Finding, Level};
pub use outlook::foresee;

use crate::api::node;
use crate::api::ops::OPS_PORT;
use crate::api::ops::client::OpsClient;
use crate::app::PROBE_ONLY;
use crate::base::folders::HostSettings;
use crate::base::settings::{CONFIG, Port, Settings, Sources};
use crate::base::tls::ServerTlsSettings;
use crate::instances::{LISTEN, StaticInstances};
use crate::k8s::client::connection::ConnectionSettings;
use crate::k8s::client::names::NodeName;
use crate::k8s::client::node::{NODE_NAME, read_host};
use crate::runtimes::docker::DockerSettings;
use crate::runtimes::preparation::PreparationSettings;

/// The agent's own settings, as far as they say what to expect of this worker.
pub struct DoctorSettings {
    pub host: HostSettings,
    config_file: Option<PathBuf>,
    probe_only: bool,
    is_hosted: bool,
    instances: StaticInstances,
    ops_address: SocketAddr,
    ops: OpsClient,
    node_api_addresses: Vec<SocketAddr>,
    node_api_access: node::Access,
    proxy_tls: ServerTlsSettings,
    node_api_tls: ServerTlsSettings,
    node_name: Option<String>,
    dns_host: Option<String>,
    connection: ConnectionSettings,
    preparation: PreparationSettings,
    docker: Option<DockerSettings>,
}

impl Settings for DoctorSettings {
    fn read(sources: &mut Sources) -> Self {
        let probe_only: bool = sources.get(&PROBE_ONLY);
        let node_api_tls = node::read_tls(sources);
        Self {
            host: HostSettings::read(sources),
            config_file: sources.optional(&CONFIG),
            probe_only,
            is_hosted: sources.is_hosted(),
            instances: StaticInstances::read(sources),
            ops_address: SocketAddr::new(
                sources.get(&LISTEN),
                sources.get::<Port>(&OPS_PORT).get(),
            ),
            ops: OpsClient::read(sources, None),
            node_api_addresses: (node::read_addresses(sources).into_iter())
                .filter_map(|(address, _)| (!probe_only).then_some(address))
                .collect(),
            proxy_tls: ServerTlsSettings::read(sources),
            node_api_access: node::read_access(sources, &node_api_tls),
            node_api_tls,
            node_name: sources.optional(&NODE_NAME).map(|NodeName(name)| name),
            dns_host: read_host(sources),
            connection: ConnectionSettings::read(sources),
            preparation: PreparationSettings::read(sources),
            docker: DockerSettings::read(sources),
        }
    }
}

/// It blocks in places, which a command with nothing else to do can afford.
pub async fn examine(settings: &DoctorSettings) -> Vec<Finding> {
    let mut findings = if settings.is_hosted { hosted::examine(settings) } else { Vec::new() };
    findings.extend(hardware::examine(&settings.host, settings.probe_only));
    findings.extend(vdo::examine_host(&settings.host.host, settings.node_name.is_some()));
    findings.extend(serving::examine(settings).await);
    if !settings.probe_only {
        findings.extend(drive_health::examine(&settings.host).await);
        findings.extend(records::examine_formats(&settings.host.state_dir));
        findings.extend(records::examine(&settings.host.state_dir));
        findings.extend(records::examine_owners(&settings.host.state_dir));
    }
    findings.extend(docker::examine(settings).await);
    findings.extend(preparation::examine(settings).await);
    findings.extend(permissions::examine(settings));
    findings.extend(hostname::examine(settings));
    let (in_cluster, names) = cluster::examine(settings).await;
    findings.extend(in_cluster);
    // There, only the sidecars have that certificate.
    if !settings.is_hosted {
        let name = names.proxy.as_deref();
        findings.extend(certificates::examine("the RPC ports", &settings.proxy_tls, name));
    }
    if !settings.node_api_addresses.is_empty() {
        findings.extend(certificates::examine(
            "the node API",
            &settings.node_api_tls,
            names.node_api.as_deref(),
        ));
    }
    findings
}
