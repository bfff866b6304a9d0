//! Where the API server keeps what tests look at.

/// Nodes.
pub const NODES: &str = "/api/v1/nodes";
/// The Events about Nodes.
pub const NODE_EVENTS: &str = "/api/v1/namespaces/default/events";
/// The pods in our namespace.
pub const PODS: &str = "/api/v1/namespaces/simplyblock/pods";
/// The Services in our namespace.
pub const SERVICES: &str = "/api/v1/namespaces/simplyblock/services";
/// The EndpointSlices in our namespace.
pub const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/simplyblock/endpointslices";
/// The Leases in our namespace.
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/simplyblock/leases";
/// The StorageAgents in our namespace.
pub const STORAGE_AGENTS: &str =
    "/apis/node-agent.storage.simplyblock.io/v1alpha1/namespaces/simplyblock/storageagents";
/// CustomResourceDefinitions.
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
