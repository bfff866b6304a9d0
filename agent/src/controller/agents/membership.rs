//! Whether a worker is still meant for storage. Only then may its DNS record go.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::controller::keys::Requirement;
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::{Failure, REQUEST_TIMEOUT};
use crate::k8s::resources::{self, StorageNode};

pub fn is_selected(selector: &[Requirement], node: &impl ResourceExt) -> bool {
    selector.iter().all(|requirement| requirement.matches(node.labels()))
}

/// Why the Node is still a storage worker, or `None` if it is not. A failed read is never the latter.
pub async fn reason(
    connection: &Connection,
    selector: &[Requirement],
    node: &Node,
) -> Result<Option<&'static str>, Failure> {
    if is_selected(selector, node) {
        return Ok(Some("it matches --storage-selector"));
    }
    let (name, (sender, mut reads)) = (node.name_any(), mpsc::unbounded_channel());
    // Only its first list is wanted: that is fresh, and of the version that the CRD stores.
    let follow = resources::follow(connection, "StorageNode", "storagenodes", |read| {
        let _ = sender.send(read.map_err(Failure::clone));
    });
    let all = tokio::select! {
        never = follow => match never {},
        read = timeout(REQUEST_TIMEOUT, reads.recv()) => read.ok().flatten().ok_or(Failure::timeout(REQUEST_TIMEOUT))??,
    };
    let is_named = all.iter().any(|object| StorageNode::decode(object, &name).is_some());
    Ok(is_named.then_some("a StorageNode names it"))
}
