//! Which Node we are, and what follows from it.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::connection::{Connection, ConnectionSettings};
use crate::base::names::NodeName;
pub use crate::base::names::{NODE_NAME, first_segment, read_host};
use crate::base::settings::{Settings, Sources};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// This worker in its cluster.
#[derive(Clone)]
pub struct Worker {
    /// The Node's full name.
    pub name: String,
    pub connection: Connection,
}

impl Worker {
    /// `None` without `--node-name`, or after an error.
    pub fn read(sources: &mut Sources) -> Option<Self> {
        let (name, connection) = (sources.optional(&NODE_NAME), ConnectionSettings::read(sources));
        if sources.is_hosted() && sources.find(&NODE_NAME).is_none() {
            sources.complain("HOSTNAME is not set (the Node's name)");
        }
        let NodeName(name) = name?;
        Some(Self { name, connection: connection.open_or_complain(sources)? })
    }
}

/// In the Node's own order, which puts its primary address first.
pub fn internal_addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    (addresses.filter(|address| address.type_ == "InternalIP"))
        .filter_map(|address| address.address.parse().ok())
}

/// Makes an object go when `node` goes. Blocking that would take rights on the Node's finalizers.
pub fn as_owner(node: &Node) -> OwnerReference {
    OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: node.name_any(),
        uid: node.uid().unwrap_or_default(),
        ..OwnerReference::default()
    }
}

/// Whether `owner` is the Node called `name`, or an earlier one of that name.
pub fn is_node(owner: &OwnerReference, name: &str) -> bool {
    owner.kind == "Node" && owner.name == name
}
