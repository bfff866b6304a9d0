//! Whether a volume's data lies on exactly one Node. In doubt it does not.

use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim,
};
use kube::ResourceExt;

/// The labels by which a CSI or hostPath volume is tied to one Node.
const NODE_KEYS: [&str; 3] =
    ["kubernetes.io/hostname", "topology.topolvm.io/node", "topology.lvms.io/node"];
/// Its volumes are on the network, whatever their affinity says.
const NETWORK_DRIVER: &str = "csi.simplyblock.io";

/// The Node that has the claim's data, or why the claim is not local.
///
/// `None` is a volume that is tied to a Node, and leads to none that exists.
pub fn home<'a>(
    claim: &PersistentVolumeClaim,
    volume: Option<&PersistentVolume>,
    nodes: &'a [Node],
) -> Result<Option<&'a Node>, &'static str> {
    let spec = volume.and_then(|volume| volume.spec.as_ref()).ok_or("it has no volume")?;
    if let Some(owner) = &spec.claim_ref
        && ((&owner.namespace, &owner.name) != (&claim.metadata.namespace, &claim.metadata.name)
            || owner.uid.is_some() && owner.uid != claim.metadata.uid)
    {
        return Err("its volume belongs to another claim");
    }
    let is_pin: fn(&str) -> bool = if spec.local.is_some() {
        |key| !key.contains("zone") && !key.contains("region")
    } else if spec.host_path.is_some()
        || spec.csi.as_ref().is_some_and(|csi| csi.driver != NETWORK_DRIVER)
    {
        |key| NODE_KEYS.contains(&key)
    } else {
        return Err("its volume is on the network");
    };

    // Terms are alternatives, so each must lead to the same Node.
    let required = spec.node_affinity.iter().filter_map(|affinity| affinity.required.as_ref());
    let mut homes = (required.flat_map(|selector| &selector.node_selector_terms))
        .map(|term| only_node(term, is_pin, nodes));
    let first = homes.next().flatten().ok_or("its volume is not tied to exactly one Node")?;
    let name = |home: Option<&'a Node>| home.map(|node| &node.metadata.name);
    if homes.all(|home| home.is_some_and(|home| name(home) == name(first))) {
        Ok(first)
    } else {
        Err("its volume can be reached from more than one Node")
    }
}

/// A label's value need not be the Node's name, so it is looked up. The outer `None` is a term that
/// allows several Nodes.
fn only_node<'a>(
    term: &NodeSelectorTerm,
    is_pin: fn(&str) -> bool,
    nodes: &'a [Node],
) -> Option<Option<&'a Node>> {
    let labels = term.match_expressions.iter().flatten().filter(|it| is_pin(&it.key));
    let labels: Vec<_> = labels.filter_map(|it| Some((&it.key, only_value(it)?))).collect();
    let names = term.match_fields.iter().flatten();
    let names = names.filter(|it| it.key == "metadata.name" && is_pin(&it.key));
    let names: Vec<_> = names.filter_map(only_value).collect();
    if labels.is_empty() && names.is_empty() {
        return None;
    }
    let mut matching = nodes.iter().filter(|node| {
        labels.iter().all(|(key, value)| node.labels().get(*key) == Some(*value))
            && names.iter().all(|name| node.metadata.name.as_ref() == Some(*name))
    });
    Some(matching.next()).filter(|_| matching.next().is_none())
}

fn only_value(requirement: &NodeSelectorRequirement) -> Option<&String> {
    match requirement.values.as_deref()? {
        [value] if requirement.operator == "In" => Some(value),
        _ => None,
    }
}
