//! All that the reconcilers decide from.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use probes::capabilities::Report;
use tokio::sync::watch;

use super::spdk_health::SpdkHealth;
use crate::base::health::Finding;
use crate::host::slots::Summary;
use crate::host::vdo::Counts;
use crate::k8s::kinds::storage_agent::{DriveStatus, InstanceStatus, StorageAgent};
use crate::k8s::resources::Resources;

/// `None` is what has not been read yet. A failed read leaves the last good one in place.
#[derive(Clone, Default)]
pub struct View {
    /// Also `None` while there is no such Node, since nothing can be written then.
    pub node: Option<Arc<Node>>,
    pub slices: Option<Vec<EndpointSlice>>,
    pub lease: Option<Option<Lease>>,
    /// Also `None` while the kind is withheld from us.
    pub storage_agent: Option<Option<Arc<StorageAgent>>>,
    pub storage: Resources,
    pub capabilities: Option<Report>,
    pub instance_ports: BTreeSet<u16>,
    pub instances: Vec<InstanceStatus>,
    pub spdk: SpdkHealth,
    pub slots: Option<Summary>,
    pub drives: Option<Vec<DriveStatus>>,
    pub vdo: Option<Counts>,
    pub config: Finding,
    pub dns: Finding,
}

#[derive(Default)]
pub struct SharedView(watch::Sender<View>);

impl SharedView {
    /// Sets one field, and wakes the reconcilers if that changed it.
    pub fn set<T: PartialEq>(&self, field: impl FnOnce(&mut View) -> &mut T, value: T) {
        self.0.send_if_modified(|view| {
            let field = field(view);
            let is_new = *field != value;
            *field = value;
            is_new
        });
    }

    pub fn has_node(&self) -> bool {
        self.0.borrow().node.is_some()
    }

    pub fn subscribe(&self) -> watch::Receiver<View> {
        self.0.subscribe()
    }
}
