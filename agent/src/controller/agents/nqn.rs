//! Finds Nodes that share a host NQN, as clones of one image do.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use tokio::time::sleep;

use super::fleet::Fleet;
use crate::controller::Leadership;
use crate::controller::reporter::RepeatFilter;
use crate::k8s::publish::events::Note;

/// On a Node, by simplyblock's CSI plugin. It covers the nodes that have no Lease of ours.
pub const PLUGIN_ANNOTATION: &str = "storage.simplyblock.io/nvme-host-nqn";
/// The NVMe specification's limit.
const MAX_NQN_BYTES: usize = 223;
/// A whole fleet may come from one image, and each of its Nodes gets the message.
const MAX_NAMED_NODES: usize = 20;
/// Gathers the arrivals of a large cluster into fewer passes.
const PASS_GAP: Duration = Duration::from_secs(1);

/// The NQN in an annotation of `object`.
pub fn of(object: &impl ResourceExt, annotation: &str) -> Option<String> {
    let nqn = object.annotations().get(annotation)?.trim();
    (!nqn.is_empty()).then(|| nqn.chars().take(MAX_NQN_BYTES).collect())
}

/// Looks for shared NQNs whenever one has changed.
pub async fn report(leadership: &Leadership<'_>, fleet: &Fleet) -> Infallible {
    let mut repeats = RepeatFilter::default();
    loop {
        fleet.nqn_changed().await;
        fleet.until_known().await;
        let shared = shared(fleet);
        leadership.status.post(|findings| findings.shared_nqns.clone_from(&shared));
        for (nqn, names) in &shared {
            let note = note(nqn, names);
            for name in names {
                let Some(facts) = fleet.node(name) else { continue };
                let mut node = Node::default();
                (node.metadata.name, node.metadata.uid) = (Some(name.clone()), facts.uid);
                if repeats.is_new(&node.object_ref(&()), &note) {
                    leadership.reporter.announce(node.object_ref(&()), note.clone()).await;
                }
            }
        }
        repeats.end_pass();
        sleep(PASS_GAP).await;
    }
}

/// The Nodes of each NQN that has several. An NQN comes back fit for a metric's label.
fn shared(fleet: &Fleet) -> BTreeMap<String, Vec<String>> {
    let mut holders = BTreeMap::<_, BTreeSet<_>>::new();
    fleet.for_each(|name, facts| {
        for nqn in facts.nqns().into_iter().flatten() {
            holders.entry(nqn.clone()).or_default().insert(name.to_owned());
        }
    });
    let shared = holders.into_iter().filter(|(_, nodes)| nodes.len() > 1);
    shared.map(|(nqn, nodes)| (printable(&nqn), Vec::from_iter(nodes))).collect()
}

fn printable(nqn: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_graphic() && !matches!(letter, '"' | '\\');
    nqn.chars().map(|it| if is_plain(it) { it } else { '?' }).collect()
}

fn note(nqn: &str, nodes: &[String]) -> Note {
    let (named, others) = nodes.split_at(nodes.len().min(MAX_NAMED_NODES));
    let message = format!(
        "the host NQN {nqn} is shared, so an NVMe-oF target takes these Nodes for one host: {}{}",
        named.join(", "),
        if others.is_empty() { "" } else { " and more" }
    );
    Note::warning("DuplicateHostNqn", message)
}
