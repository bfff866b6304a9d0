//! What simplyblock's custom resources say of this worker. We only read them.

mod follow;

use std::collections::{BTreeMap, BTreeSet};

pub use follow::follow;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

/// The little that we need of each kind. `None` is unknown, which is never the same as empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resources {
    /// Only this worker's.
    pub nodes: Option<Vec<StorageNode>>,
    pub sets: Option<Vec<StorageNodeSet>>,
    pub clusters: Option<Vec<StorageCluster>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StorageNode {
    cluster: Option<String>,
    set: Option<String>,
    rpc_port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StorageNodeSet {
    name: String,
    cluster: Option<String>,
    has_worker: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StorageCluster {
    name: String,
    names: WorkloadNames,
}

/// A cluster's `status.workloadNames`. What it leaves out has its usual name.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadNames {
    pub proxy_service: Option<String>,
    pub node_api_service: Option<String>,
    pub host_suffix: Option<String>,
}

/// The RPC ports of this worker's StorageNodes in one cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ports {
    pub known: BTreeSet<u16>,
    /// A StorageNode has not reported its port.
    pub has_gaps: bool,
}

/// A field that is missing, empty or of another type reads as absent.
fn text(object: &DynamicObject, pointer: &str) -> Option<String> {
    let value = object.data.pointer(pointer)?;
    // A reference is a name, or an object that has one.
    let text = value.get("name").unwrap_or(value).as_str()?;
    (!text.is_empty()).then(|| text.to_owned())
}

impl StorageNode {
    /// Only `spec.workerNode` says whose it is: a hostname field may hold a short name.
    pub fn decode(object: &DynamicObject, worker: &str) -> Option<Self> {
        let port = object.data.pointer("/status/ports/rpc");
        let port = port.and_then(|port| port.as_u64().or_else(|| port.as_str()?.parse().ok()));
        (text(object, "/spec/workerNode")? == worker).then(|| Self {
            cluster: text(object, "/spec/clusterRef"),
            set: text(object, "/spec/storageNodeSetRef"),
            rpc_port: port.and_then(|port| port.try_into().ok()).filter(|port| *port != 0),
        })
    }
}

impl StorageNodeSet {
    pub fn decode(object: &DynamicObject, worker: &str) -> Option<Self> {
        let workers = object.data.pointer("/spec/workerNodes").and_then(Value::as_array);
        Some(Self {
            name: object.name_any(),
            cluster: text(object, "/spec/clusterName"),
            has_worker: workers.is_some_and(|workers| workers.iter().any(|name| name == worker)),
        })
    }
}

impl StorageCluster {
    pub fn decode(object: &DynamicObject, _worker: &str) -> Option<Self> {
        let names = WorkloadNames {
            proxy_service: text(object, "/status/workloadNames/spdkProxyService"),
            node_api_service: text(object, "/status/workloadNames/nodeAPIService"),
            host_suffix: text(object, "/status/workloadNames/nodeLabelSuffix"),
        };
        Some(Self { name: object.name_any(), names })
    }
}

impl Resources {
    /// The names and ports of each cluster that this worker serves: at least one, unless unknown.
    pub fn memberships(&self) -> Option<BTreeMap<WorkloadNames, Ports>> {
        let (nodes, sets) = (self.nodes.as_ref()?, self.sets.as_ref()?);
        let clusters = self.clusters.as_ref()?;
        let names_of = |name: Option<&String>| {
            let cluster = match (name, clusters.as_slice()) {
                (None, [only]) => Some(only),
                _ => clusters.iter().find(|cluster| Some(&cluster.name) == name),
            };
            cluster.map(|cluster| cluster.names.clone()).unwrap_or_default()
        };
        let mut memberships = BTreeMap::<_, Ports>::new();
        for node in nodes {
            let set = sets.iter().find(|set| Some(&set.name) == node.set.as_ref());
            let cluster = node.cluster.as_ref().or(set.and_then(|set| set.cluster.as_ref()));
            let ports = memberships.entry(names_of(cluster)).or_default();
            ports.known.extend(node.rpc_port);
            ports.has_gaps |= node.rpc_port.is_none();
        }
        for set in sets.iter().filter(|set| set.has_worker) {
            memberships.entry(names_of(set.cluster.as_ref())).or_default();
        }
        if memberships.is_empty() {
            memberships.insert(names_of(None), Ports::default());
        }
        Some(memberships)
    }
}
