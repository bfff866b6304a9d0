//! What Kubernetes tells us, in our own terms.

use std::collections::BTreeMap;

use probes::PciAddress;

/// Resources by their names in Kubernetes, in thousandths of their units.
pub type Amounts = BTreeMap<String, u64>;

/// An SPDK pod on this worker, ours or of simplyblock's own making.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub port: u16,
    pub cluster: String,
    /// The id of our record, if we made the pod.
    pub start_id: Option<String>,
    pub drives: Vec<PciAddress>,
    pub hugepage_bytes: u64,
    pub phase: Phase,
    /// Whether the kubelet has told of a container for SPDK, which may run while the pod is pending.
    pub has_container: bool,
    pub is_deleted: bool,
}

/// How far SPDK's container has come. It is never restarted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Ended,
}

impl Sighting {
    /// Whether its SPDK may run, now or later. A deleted pod runs until the kubelet has stopped it.
    pub fn is_live(&self) -> bool {
        self.phase != Phase::Ended
    }

    /// A caller that names no cluster means any.
    pub fn is_instance(&self, port: u16, cluster: Option<&str>) -> bool {
        self.port == port && cluster.is_none_or(|cluster| cluster == self.cluster)
    }
}

/// What our Node has left for a new pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeRoom {
    pub is_cordoned: bool,
    /// Its `kubernetes.io/hostname` label.
    pub hostname: Option<String>,
    /// The hugepages that the kubelet found when it started, in bytes.
    pub hugepage_capacity: u64,
    /// Those of them that it offers to pods.
    pub hugepages_allocatable: u64,
    /// Those that other pods have.
    pub hugepages_taken: u64,
    /// All that it offers to pods.
    pub allocatable: Amounts,
    /// What other pods ask for.
    pub taken: Amounts,
}
