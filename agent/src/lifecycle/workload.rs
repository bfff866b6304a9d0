//! What a runtime tells of the places where SPDK runs.

use probes::PciAddress;

use crate::instances::Ending;

/// A pod or a container for one SPDK, ours or of simplyblock's own making.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Workload {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub port: u16,
    /// A container of simplyblock's making does not tell.
    pub cluster: Option<String>,
    /// The id of our record, if we made the workload.
    pub start_id: Option<String>,
    pub drives: Vec<PciAddress>,
    pub hugepage_bytes: u64,
    pub phase: Phase,
    /// Whether the runtime has told of a container for SPDK, which may run while the workload is pending.
    pub has_container: bool,
    pub is_deleted: bool,
    /// `None` until it has ended.
    pub ending: Option<Ending>,
}

/// How far SPDK's container has come. It is never restarted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Ended,
}

impl Workload {
    /// Whether its SPDK may run, now or later. A deleted workload runs until the runtime has stopped it.
    pub fn is_live(&self) -> bool {
        self.phase != Phase::Ended
    }

    /// A caller that names no cluster means any, and a workload that names none is any caller's.
    pub fn is_instance(&self, port: u16, cluster: Option<&str>) -> bool {
        self.port == port
            && cluster.zip(self.cluster.as_deref()).is_none_or(|(asked, own)| asked == own)
    }
}
