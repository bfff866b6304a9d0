//! What to do with a claim: a pure function of the observed objects.

use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::RemediationSettings;
use super::fencing::{FENCED_PHASE, Fencing, Outage};
use super::history::History;
use super::locality;
use super::marks::{self, Mark};

/// What holds for all claims.
#[derive(Debug, Clone)]
pub struct World {
    pub nodes: Vec<Node>,
    pub history: History,
    pub fencings: Vec<Fencing>,
    /// The kinds that remediation needs, and of which there is no object.
    pub missing: Vec<&'static str>,
}

impl World {
    pub fn unhealthy_nodes(&self) -> usize {
        self.nodes.iter().filter_map(Outage::of).count()
    }

    pub fn lack(&self) -> Option<String> {
        (!self.missing.is_empty()).then(|| format!("there is no {}", self.missing.join(" and no ")))
    }

    pub fn excess(&self, budget: usize) -> Option<String> {
        let count = self.unhealthy_nodes();
        (count > budget)
            .then(|| format!("{count} Nodes are not ready, and --max-unhealthy-nodes is {budget}"))
    }
}

/// A claim, and what belongs to it.
#[derive(Debug, Clone)]
pub struct Case {
    pub claim: PersistentVolumeClaim,
    pub volume: Option<PersistentVolume>,
    pub pods: Vec<Pod>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It is local to a Node that is ready.
    Healthy,
    /// It is not local, and why.
    NotLocal(&'static str),
    /// A guard holds it back. `reason` is one word in CamelCase.
    Hold {
        reason: &'static str,
        cause: String,
    },
    Mark(Mark),
    /// The Ready condition has changed within the outage: update the mark, and keep any consent.
    Renew(Mark),
    /// Remove the mark and the consent, and why.
    Unmark(String),
    DeleteClaim {
        node: String,
    },
    /// The claim is deleted, and these pods, by name and uid, keep it from going.
    DeletePods {
        node: String,
        pods: Vec<(String, Option<String>)>,
    },
}

pub fn decide(settings: &RemediationSettings, world: &World, case: &Case) -> Verdict {
    let (marks, claim) = (&settings.marks, &case.claim);
    let hold = |reason, cause| Verdict::Hold { reason, cause };
    if let Some((key, uid)) = marks::other_remediator(claim) {
        return hold("OtherRemediator", format!("another remediator has it: {key} is {uid:?}"));
    }
    // A mark that no longer holds comes off whatever else is wrong, since that only withdraws consent.
    let unmark_or = |cause: &str, otherwise| {
        if marks.is_marked(claim) { Verdict::Unmark(cause.to_owned()) } else { otherwise }
    };

    let home = match locality::home(claim, case.volume.as_ref(), &world.nodes) {
        Ok(home) => home,
        Err(cause) => return unmark_or(cause, Verdict::NotLocal(cause)),
    };
    let node = home.name_any();
    let Some(outage) = world.history.outage(home) else {
        return unmark_or(&format!("{node} is ready again"), Verdict::Healthy);
    };
    let marked = marks.outage_on(claim, &node);
    let Some(fencing) = outage.fencing(&world.fencings, marked) else {
        let earlier = world.fencings.iter().find(|it| it.node == node).map(|it| {
            format!(
                ": {} is older than its Ready condition; delete it, to have the node fenced anew",
                it.name
            )
        });
        let cause = format!(
            "{node} is not ready, but has no SelfNodeRemediation for this outage{}",
            earlier.unwrap_or_default()
        );
        return unmark_or(&cause, hold("NoNodeRemediation", cause.clone()));
    };
    if let Some(cause) = world.lack() {
        return hold("PrerequisitesMissing", cause);
    }
    if let Some(cause) = world.excess(settings.budget) {
        return hold("TooManyUnhealthyNodes", cause);
    }
    let mark = Mark { node: node.clone(), outage: outage.id(fencing) };
    match marked {
        Some(id) if id == mark.outage => {}
        Some(id) if outage.has_id(id, fencing) => return Verdict::Renew(mark),
        _ => return Verdict::Mark(mark),
    }
    if !marks.has_consent(claim) {
        return hold(
            "AwaitingConsent",
            format!("its operator has not set {}=true", marks.consent_key),
        );
    }
    if !fencing.is_complete {
        let cause = format!("the SelfNodeRemediation {} is not at {FENCED_PHASE}", fencing.name);
        return hold("AwaitingFencing", cause);
    }
    let elsewhere =
        |pod: &Pod| Some((pod.name_any(), node_of(pod).filter(|it| *it != node)?.to_owned()));
    if let Some((pod, other)) = case.pods.iter().find_map(elsewhere) {
        return hold("UsedElsewhere", format!("its pod {pod} is on {other}, which is not fenced"));
    }
    // The claim goes first, so that no replacement pod can take it up again.
    if claim.metadata.deletion_timestamp.is_none() {
        return Verdict::DeleteClaim { node };
    }
    let is_left = |pod: &&Pod| pod.metadata.deletion_grace_period_seconds != Some(0);
    let pods: Vec<_> =
        case.pods.iter().filter(is_left).map(|it| (it.name_any(), it.uid())).collect();
    if pods.is_empty() {
        return hold("AwaitingFinalizers", "it is deleted, and only finalizers keep it".into());
    }
    Verdict::DeletePods { node, pods }
}

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}
