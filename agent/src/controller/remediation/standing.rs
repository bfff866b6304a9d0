//! What has become of the Node that has a claim's data: a pure function of the observed objects.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

use super::fencing::{Fencer, Fencing, MACHINE_KEY, Progress};
use super::outage::{Outage, fencing_uid};
use super::policy::Policy;
use super::record::{FORMAT_VERSION, Mark, Record, Stage};
use super::world::{Case, World, node_of};
use super::{locality, marks};

pub const NO_REMEDIATION: &str = "NoNodeRemediation";
pub const DOUBLED: &str = "DoubledRemediation";

pub enum Standing<'a> {
    NotLocal(&'static str),
    /// The data is within reach again, and how so.
    Recovered(String),
    /// The Node is down, and no remediation counts.
    Unfenced {
        reason: &'static str,
        cause: String,
        /// Whether the claim's mark is of this outage.
        is_marked: bool,
    },
    Stranded(Stranded<'a>),
}

/// The Node is down or gone, and one remediation counts.
pub struct Stranded<'a> {
    /// As yet without a remediator and a request.
    pub mark: Mark,
    /// Whether the claim's mark is of this outage and this remediation.
    pub is_marked: bool,
    /// The remediation, until it has fenced the Node.
    pub awaited: Option<&'a Fencing>,
    /// Whether the Node is deleted.
    pub is_gone: bool,
    /// The new Machine's Node, if it has the old one's name or labels.
    pub successor: Option<&'a Node>,
}

pub fn standing<'a>(policy: &Policy, world: &'a World, case: &Case) -> Standing<'a> {
    let home = match locality::home(&case.claim, case.volume.as_ref(), &world.nodes) {
        Ok(home) => home,
        Err(cause) => return Standing::NotLocal(cause),
    };
    let Some(mark) = mark_of_deleted_node(world, case) else {
        return at_home(policy, world, case, home);
    };
    let successor = home.or(world.nodes.iter().find(|node| node.name_any() == mark.record.node));
    let Some(successor) = successor else { return after_deletion(policy, world, mark) };
    let is_its_own = |it: &Fencing| it.is_for(successor) && it.uid != fencing_uid(&mark.outage);
    let has_failed_itself = world.fencings.iter().any(is_its_own);
    if !mark.record.deletes_machine || has_failed_itself {
        return at_home(policy, world, case, home);
    }
    if let Some(pod) = case.pods.iter().find(|pod| runs_on(pod, successor)) {
        let (pod, node) = (pod.name_any(), successor.name_any());
        return Standing::Recovered(format!("its pod {pod} runs on the new Node {node}"));
    }
    match after_deletion(policy, world, mark) {
        Standing::Stranded(it) => Standing::Stranded(Stranded { successor: Some(successor), ..it }),
        _ => at_home(policy, world, case, home),
    }
}

/// A pod of the old Node stays `Running` until somebody tells otherwise, but its containers are older.
fn runs_on(pod: &Pod, node: &Node) -> bool {
    let Some(status) = &pod.status else { return false };
    let states = status.container_statuses.iter().flatten().filter_map(|it| it.state.as_ref());
    let started =
        states.filter_map(|state| Some(state.running.as_ref()?.started_at.as_ref()?.0)).max();
    node_of(pod) == node.metadata.name.as_deref()
        && status.phase.as_deref() == Some("Running")
        && (started.is_none() || started >= node.creation_timestamp().map(|time| time.0))
}

fn mark_of_deleted_node(world: &World, case: &Case) -> Option<Mark> {
    let (record, outage) = (marks::record(&case.claim)?, marks::outage(&case.claim)?);
    let is_gone = world.nodes.iter().all(|node| node.uid().as_ref() != Some(&record.node_uid));
    (is_gone && record.volume_uid == case.volume_uid())
        .then(|| Mark { outage: outage.to_owned(), record })
}

fn has_fenced(policy: &Policy, fencing: &Fencing) -> bool {
    fencing.progress == Progress::Finished
        || fencing.progress == Progress::Rebooted && !policy.is_of_flags()
}

fn at_home<'a>(
    policy: &Policy,
    world: &'a World,
    case: &Case,
    home: Option<&Node>,
) -> Standing<'a> {
    let Some(home) = home else { return Standing::NotLocal("its volume leads to no Node") };
    let (node, node_uid) = (home.name_any(), home.uid().unwrap_or_default());
    let Some(outage) = world.history.outage(home) else {
        return Standing::Recovered(format!("{node} is ready again"));
    };
    let is_of_this_node = marks::record(&case.claim).is_none_or(|it| it.node_uid == node_uid);
    let marked = marks::outage(&case.claim).filter(|_| is_of_this_node);
    let fencing = match only_fencing(world, home, outage, marked) {
        Ok(fencing) => fencing,
        Err((reason, cause)) => {
            let is_marked = marked.is_some_and(|id| outage.has_id(id, fencing_uid(id)));
            return Standing::Unfenced { reason, cause, is_marked };
        }
    };
    let is_fenced = has_fenced(policy, fencing);
    let record = Record {
        version: FORMAT_VERSION,
        node,
        node_uid,
        machine: home.annotations().get(MACHINE_KEY).cloned(),
        volume_uid: case.volume_uid(),
        stage: if is_fenced { Stage::Fenced } else { Stage::Fencing },
        deletes_machine: fencing.fencer == Fencer::MachineDeletion,
        remediator: None,
        request: None,
    };
    Standing::Stranded(Stranded {
        mark: Mark { outage: outage.id(&fencing.uid), record },
        is_marked: marked.is_some_and(|id| outage.has_id(id, &fencing.uid)),
        awaited: (!is_fenced).then_some(fencing),
        is_gone: false,
        successor: None,
    })
}

/// The one remediation that counts for the outage, or a reason and a cause.
fn only_fencing<'a>(
    world: &'a World,
    home: &Node,
    outage: &Outage,
    marked: Option<&str>,
) -> Result<&'a Fencing, (&'static str, String)> {
    let all = Vec::from_iter(world.fencings.iter().filter(|it| it.is_for(home)));
    let own = outage.own(&all, marked);
    let (node, live) = (home.name_any(), Vec::from_iter(own.iter().filter(|it| it.is_live())));
    let hint = match (live.as_slice(), own.first(), all.first()) {
        ([only], ..) => return Ok(only),
        ([one, other, ..], ..) => return Err((DOUBLED, doubled(&node, one, other))),
        (_, Some(failed), _) => format!(": {failed} has failed or timed out"),
        (.., Some(earlier)) => format!(
            ": {earlier} is older than its Ready condition; delete it, to have the node fenced anew"
        ),
        _ => String::new(),
    };
    let cause = format!("{node} is not ready, but has no remediation for this outage{hint}");
    Err((NO_REMEDIATION, cause))
}

fn doubled(node: &str, one: &Fencing, other: &Fencing) -> String {
    format!("{node} has both {one} and {other}; delete one of them")
}

/// Goes on with the claim's mark, if the Node was deleted within that outage.
///
/// Where we did not see it go, its remediation is the witness: NodeHealthCheck deletes that when a
/// Node recovers.
fn after_deletion<'a>(policy: &Policy, world: &'a World, mut mark: Mark) -> Standing<'a> {
    let (node, uid) = (&mark.record.node, fencing_uid(&mark.outage));
    let last_outage = world.history.last_outage(&mark.record.node_uid);
    let was_seen = last_outage.map(|it| it.is_some_and(|it| it.has_id(&mark.outage, uid)));
    let unfenced = |reason, cause| Standing::Unfenced { reason, cause, is_marked: true };
    let was_fenced = mark.record.stage == Stage::Fenced;
    let awaited = match world.fencings.iter().find(|it| it.uid == uid) {
        _ if mark.record.stage == Stage::Gone => None,
        _ if was_seen == Some(false) => {
            return Standing::Recovered(format!("{node} was ready again before it was deleted"));
        }
        Some(own) if own.is_live() => {
            let is_later =
                |it: &&Fencing| it.is_live() && it.uid != uid && it.created >= own.created;
            let mut later = world.fencings.iter().filter(is_later);
            if let Some(other) = later.find(|it| it.names(node, mark.record.machine.as_ref())) {
                return unfenced(DOUBLED, doubled(node, own, other));
            }
            Some(own).filter(|own| !has_fenced(policy, own))
        }
        Some(own) if own.progress == Progress::NodeMissing && was_fenced => None,
        Some(own) => {
            let cause = format!("{node} is deleted, and {own} has failed or timed out");
            return unfenced(NO_REMEDIATION, cause);
        }
        None if was_seen.is_some() && was_fenced || world.deleted_machines.contains(uid) => None,
        None => {
            let cause = format!(
                "{node} and its remediation are deleted, and nothing tells that it went fenced"
            );
            return unfenced(NO_REMEDIATION, cause);
        }
    };
    let stage = if awaited.is_some() { Stage::Fencing } else { Stage::Gone };
    mark.record = Record { stage, remediator: None, request: None, ..mark.record };
    Standing::Stranded(Stranded { mark, is_marked: true, awaited, is_gone: true, successor: None })
}
