//! Finds Nodes that share a host NQN, as clones of one image do.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::k8s::client::names::HOST_NQN_ANNOTATION;
use crate::k8s::publish::events::Note;

/// On a Node, by simplyblock's CSI plugin. It covers the nodes that have no Lease of ours.
const PLUGIN_ANNOTATION: &str = "storage.simplyblock.io/nvme-host-nqn";
/// The NVMe specification's limit.
const MAX_NQN_BYTES: usize = 223;

/// The Nodes of each NQN that has several. An NQN comes back fit for a metric's label.
pub fn shared(nodes: &[Node], leases: &[Lease]) -> BTreeMap<String, Vec<String>> {
    let of_nodes = nodes.iter().map(|it| (it.annotations().get(PLUGIN_ANNOTATION), it.name_any()));
    let of_leases =
        leases.iter().map(|it| (it.annotations().get(HOST_NQN_ANNOTATION), it.name_any()));
    let mut holders = BTreeMap::<_, BTreeSet<_>>::new();
    for (nqn, node) in of_nodes.chain(of_leases) {
        if let Some(nqn) = nqn.map(|nqn| nqn.trim()).filter(|nqn| !nqn.is_empty()) {
            holders.entry(nqn).or_default().insert(node);
        }
    }
    let shared = holders.into_iter().filter(|(_, nodes)| nodes.len() > 1);
    shared.map(|(nqn, nodes)| (printable(nqn), Vec::from_iter(nodes))).collect()
}

fn printable(nqn: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_graphic() && !matches!(letter, '"' | '\\');
    nqn.chars().take(MAX_NQN_BYTES).map(|it| if is_plain(it) { it } else { '?' }).collect()
}

pub fn note(nqn: &str, nodes: &[String]) -> Note {
    let message = format!(
        "the host NQN {nqn} is shared, so an NVMe-oF target takes these Nodes for one host: {}",
        nodes.join(", ")
    );
    Note::warning("DuplicateHostNqn", message)
}
