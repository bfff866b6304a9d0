//! A DNS record, and its form as an EndpointSlice.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use crate::k8s::client::names::{self, INSTANCE_PORTS_ANNOTATION};
use crate::k8s::client::node::{as_owner, is_node};
use crate::k8s::publish::reconciler::has_metadata;

pub const API_PORT_NAME: &str = "api";
const IPV6_SUFFIX: &str = ".ipv6";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}

/// The DNS name `<host>.<service>`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub service: String,
    pub host: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.host, self.service)
    }
}

impl Name {
    /// It holds nothing else of the Node, so two workers with one host name conflict over it.
    pub fn of_slice(&self, family: Family) -> String {
        let suffix = if family == Family::V6 { IPV6_SUFFIX } else { "" };
        format!("{}.{}{suffix}", self.service, self.host)
    }

    /// Reads a slice's name, which is the one thing that nobody can have edited.
    pub fn from_slice(slice: &EndpointSlice) -> Option<(Self, Family)> {
        let name = slice.name_any();
        let (service, rest) = name.split_once('.')?;
        let (host, family) =
            rest.strip_suffix(IPV6_SUFFIX).map_or((rest, Family::V4), |host| (host, Family::V6));
        Some((Self { service: service.into(), host: host.into() }, family))
    }
}

/// The ports behind a name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DnsRecord {
    /// The first is named `api`, and a further tenant's `api-<port>`.
    pub api_ports: Vec<u16>,
    pub rpc_ports: BTreeSet<u16>,
    /// Those of the RPC ports that no StorageNode vouches for.
    pub instance_ports: BTreeSet<u16>,
}

impl DnsRecord {
    pub fn from_slice(slice: &EndpointSlice) -> Self {
        let mut record = Self::default();
        for port in slice.ports.iter().flatten() {
            let number = port.port.and_then(|number| u16::try_from(number).ok());
            match port.name.as_deref() {
                Some(name) if name.starts_with(API_PORT_NAME) => record.api_ports.extend(number),
                _ => record.rpc_ports.extend(number),
            }
        }
        let noted = slice.annotations().get(INSTANCE_PORTS_ANNOTATION);
        let noted = noted.into_iter().flat_map(|ports| ports.split(','));
        record.instance_ports.extend(noted.filter_map(|port| port.parse::<u16>().ok()));
        record
    }

    pub fn to_slice(&self, name: &Name, node: &Node, address: IpAddr) -> EndpointSlice {
        let labels = [
            (names::SERVICE_LABEL.into(), name.service.clone()),
            (names::SLICE_MANAGER_LABEL.into(), names::MANAGER.into()),
            (names::NODE_LABEL.into(), names::label_value(&node.name_any())),
        ];
        let noted = Vec::from_iter(self.instance_ports.iter().map(u16::to_string)).join(",");
        let api_ports = self.api_ports.iter().enumerate().map(|(number, &port)| match number {
            0 => (API_PORT_NAME.to_owned(), port),
            _ => (format!("{API_PORT_NAME}-{port}"), port),
        });
        let rpc_ports = self.rpc_ports.iter().map(|port| (format!("proxy-{port}"), *port));
        let ports = api_ports.chain(rpc_ports).map(|(name, port)| EndpointPort {
            name: Some(name),
            port: Some(port.into()),
            protocol: Some("TCP".into()),
            app_protocol: None,
        });
        EndpointSlice {
            metadata: ObjectMeta {
                name: Some(name.of_slice(Family::of(address))),
                labels: Some(labels.into()),
                annotations: Some([(INSTANCE_PORTS_ANNOTATION.into(), noted)].into()),
                owner_references: Some(vec![as_owner(node)]),
                ..ObjectMeta::default()
            },
            address_type: Family::of(address).name().into(),
            endpoints: vec![Endpoint {
                addresses: vec![address.to_string()],
                hostname: Some(name.host.clone()),
                node_name: Some(node.name_any()),
                conditions: Some(EndpointConditions { ready: Some(true), ..Default::default() }),
                ..Endpoint::default()
            }],
            ports: Some(ports.collect()),
        }
    }
}

pub fn is_intact(found: &EndpointSlice, wanted: &EndpointSlice) -> bool {
    has_metadata(found, wanted)
        && found.endpoints == wanted.endpoints
        && found.ports.iter().flatten().eq(wanted.ports.iter().flatten())
}

/// Whether `slice` is the Node's. One that has lost its owner still says whose it was.
pub fn belongs_to(slice: &EndpointSlice, node: &str) -> bool {
    match slice.owner_references() {
        [] => {
            let has_label = |key| slice.labels().contains_key(key);
            let names_a_node = has_label(names::NODE_LABEL)
                || slice.endpoints.iter().any(|end| end.node_name.is_some());
            is_abandoned(slice, node) && has_label(names::SLICE_MANAGER_LABEL) && names_a_node
        }
        owners => owners.iter().any(|owner| is_node(owner, node)),
    }
}

/// Whether `slice` has no owner, and names no other Node or manager, as after `kubectl replace`.
pub fn is_abandoned(slice: &EndpointSlice, node: &str) -> bool {
    let allows = |found: Option<&String>, ours: &str| found.is_none_or(|found| found == ours);
    slice.owner_references().is_empty()
        && allows(slice.labels().get(names::SLICE_MANAGER_LABEL), names::MANAGER)
        && allows(slice.labels().get(names::NODE_LABEL), &names::label_value(node))
        && slice.endpoints.iter().all(|end| allows(end.node_name.as_ref(), node))
}
