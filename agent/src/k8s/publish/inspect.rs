//! What `doctor` needs to know of the cluster, as plain data.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Node, Service, TopologySelectorTerm};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::ResourceExt;
use kube::api::ListParams;

use super::slices::{API_PORT_NAME, belongs_to};
use crate::k8s::client::node::internal_addresses;
use crate::k8s::client::request::{Failure, send};
use crate::k8s::client::{Worker, names};

/// One of our EndpointSlices.
pub struct PublishedSlice {
    pub service: String,
    pub host: String,
    pub is_node_api: bool,
    /// Those that DNS will give.
    pub addresses: Vec<IpAddr>,
}

/// A StorageClass, and the labels in its `allowedTopologies` that its driver has not registered here.
pub struct Mismatch {
    pub class: String,
    pub driver: String,
    pub labels: Vec<String>,
    /// Whether one of its terms, which are alternatives, names no such label.
    pub has_usable_term: bool,
}

pub async fn addresses(worker: &Worker) -> Result<Vec<IpAddr>, Failure> {
    let node = send(worker.connection.all::<Node>().get(&worker.name)).await?;
    Ok(internal_addresses(&node).collect())
}

pub async fn records(worker: &Worker) -> Result<Vec<PublishedSlice>, Failure> {
    let params = ListParams::default().labels(&format!(
        "{}={}",
        names::NODE_LABEL,
        names::label_value(&worker.name)
    ));
    let slices = send(worker.connection.namespaced::<EndpointSlice>().list(&params)).await?;
    let record = |slice: &EndpointSlice| {
        let endpoint = slice.endpoints.first()?;
        let is_ready =
            endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false);
        Some(PublishedSlice {
            service: slice.labels().get(names::SERVICE_LABEL)?.clone(),
            host: endpoint.hostname.clone()?,
            is_node_api: slice
                .ports
                .iter()
                .flatten()
                .any(|port| port.name.as_deref() == Some(API_PORT_NAME)),
            addresses: endpoint
                .addresses
                .iter()
                .filter(|_| is_ready)
                .filter_map(|it| it.parse().ok())
                .collect(),
        })
    };
    Ok(slices.iter().filter(|slice| belongs_to(slice, &worker.name)).filter_map(record).collect())
}

/// `None` if there is no such Service.
pub async fn is_headless(worker: &Worker, service: &str) -> Result<Option<bool>, Failure> {
    let service = send(worker.connection.namespaced::<Service>().get_opt(service)).await?;
    Ok(service
        .map(|service| service.spec.and_then(|spec| spec.cluster_ip).as_deref() == Some("None")))
}

pub async fn topology_mismatches(worker: &Worker) -> Result<Vec<Mismatch>, Failure> {
    let Some(node) = send(worker.connection.all::<CSINode>().get_opt(&worker.name)).await? else {
        return Ok(Vec::new());
    };
    let classes =
        send(worker.connection.all::<StorageClass>().list(&ListParams::default())).await?;
    let mismatch = |class: &StorageClass| {
        let driver = node.spec.drivers.iter().find(|driver| driver.name == class.provisioner)?;
        let is_unknown =
            |label: &String| !driver.topology_keys.iter().flatten().any(|key| key == label);
        let unknown_in = |term: &TopologySelectorTerm| -> Vec<String> {
            term.match_label_expressions
                .iter()
                .flatten()
                .map(|it| it.key.clone())
                .filter(is_unknown)
                .collect()
        };
        let terms: Vec<_> = class.allowed_topologies.iter().flatten().map(unknown_in).collect();
        let labels = BTreeSet::from_iter(terms.concat());
        (!labels.is_empty()).then(|| Mismatch {
            class: class.name_any(),
            driver: driver.name.clone(),
            labels: labels.into_iter().collect(),
            has_usable_term: terms.iter().any(Vec::is_empty),
        })
    };
    Ok(classes.iter().filter_map(mismatch).collect())
}
