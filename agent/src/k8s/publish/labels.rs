//! The Node's capability labels. None is ever removed here: a CSI plugin may have registered it as topology.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;

use super::events::Note;
use super::reconciler::{Context, Outcome, Reconciler};
use super::view::View;
use crate::k8s::client::names::{AUTO_DETECT, capability_label, managed_by_annotation};
use crate::k8s::client::request::{Failure, patch_params};

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Keep,
    Write,
    /// An admin has taken the label over, and says otherwise than the probe.
    Overruled,
}

fn step(node: &Node, label: &str, capable: bool) -> Step {
    let is_ours = node.annotations().contains_key(&managed_by_annotation(label));
    match node.labels().get(label) {
        Some(value) if *value == capable.to_string() => Step::Keep,
        Some(_) if !is_ours => Step::Overruled,
        _ => Step::Write,
    }
}

#[derive(Default)]
pub struct LabelReconciler {
    /// The verdicts that an admin overrules, so that each is logged once.
    overruled: BTreeMap<String, bool>,
}

impl Reconciler for LabelReconciler {
    const OBJECTS: &'static str = "labels";

    async fn reconcile(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Outcome, Failure> {
        let Some(report) = &view.capabilities else { return Ok(Outcome::Idle) };
        let kernel = report.kernel_release.as_deref().unwrap_or("unknown");
        let (mut labels, mut annotations, mut notes) = (BTreeMap::new(), BTreeMap::new(), vec![]);
        let logged = std::mem::take(&mut self.overruled);
        for (name, verdict) in &report.capabilities {
            let Some(capable) = verdict.capable else { continue };
            let label = capability_label(name);
            let evidence = format!("{} (kernel {kernel})", verdict.reason);
            match step(node, &label, capable) {
                Step::Keep => {}
                Step::Overruled => {
                    if logged.get(&label) != Some(&capable) {
                        tracing::warn!(
                            "an admin's {label} stays, though the probe says {capable}: {evidence}"
                        );
                    }
                    self.overruled.insert(label, capable);
                }
                Step::Write => {
                    let is_loss = !capable && node.labels().contains_key(&label);
                    let note = if is_loss { Note::warning } else { Note::normal };
                    notes.push(note("CapabilityChanged", format!("{label}={capable}: {evidence}")));
                    annotations.insert(managed_by_annotation(&label), AUTO_DETECT);
                    labels.insert(label, capable.to_string());
                }
            }
        }
        if labels.is_empty() {
            return Ok(Outcome::Idle);
        }
        // With the version, an override made meanwhile gives a conflict and is not overwritten.
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": node.resource_version(),
            "labels": labels,
            "annotations": annotations,
        }}));
        let (nodes, params) = (context.worker.connection.all::<Node>(), patch_params());
        context.write(Self::OBJECTS, nodes.patch(&context.worker.name, &params, &patch)).await?;
        context.announce(node, notes);
        Ok(Outcome::Wrote)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_without_the_annotation_is_the_admins() {
        for (value, annotation, expected) in [
            (None, None, Step::Write),
            (None, Some(AUTO_DETECT), Step::Write),
            (Some("false"), Some("anything"), Step::Write),
            (Some("true"), Some(AUTO_DETECT), Step::Keep),
            (Some("true"), None, Step::Keep),
            (Some("false"), None, Step::Overruled),
        ] {
            let mut node = Node::default();
            node.labels_mut().extend(value.map(|value| ("l".into(), value.into())));
            node.annotations_mut().extend(annotation.map(|by| ("l-managed-by".into(), by.into())));
            assert_eq!(step(&node, "l", true), expected, "{value:?} {annotation:?}");
        }
    }
}
