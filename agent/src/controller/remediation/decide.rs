//! What to do with a claim: a pure function of the observed objects.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::marks::{self, Marks, full_name};
use super::outage::Outage;
use super::policy::Policy;
use super::record::Mark;
use super::standing::{DOUBLED, Standing, Stranded, standing};
use super::world::{Case, World, node_of};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// There is nothing to do, or to say.
    Idle,
    /// It is not local, and why.
    NotLocal(&'static str),
    /// A guard holds it back. `reason` is one word in CamelCase.
    Hold {
        reason: &'static str,
        cause: String,
    },
    /// What a dry run tells in place of a step.
    Report(String),
    /// Write the mark, and remove any consent.
    Mark(Mark),
    /// Something has changed within the outage: update the mark, and keep any consent.
    Renew(Mark),
    /// Remove the mark and the consent, and why.
    Unmark(String),
    DeleteClaim {
        node: String,
    },
    /// The claim is deleted, and this pod keeps it from going.
    DeletePod {
        node: String,
        pod: String,
        /// Whether no kubelet is there to end it.
        is_forced: bool,
    },
}

fn hold(reason: &'static str, cause: impl Into<String>) -> Verdict {
    Verdict::Hold { reason, cause: cause.into() }
}

/// Whose terms hold for the claim.
pub fn policy_of(world: &World, claim: &PersistentVolumeClaim) -> Option<Policy> {
    world.policies.for_claim(&claim.namespace()?, marks::signer(claim).as_deref())
}

pub fn decide(marks: &Marks, world: &World, case: &Case) -> Verdict {
    let Some(policy) = &policy_of(world, &case.claim) else { return Verdict::Idle };
    if let Some(signature) = marks::other_remediator(&case.claim, policy.uid()) {
        return hold("OtherRemediator", format!("another remediator has it: {signature}"));
    }
    let decision = Decision { marks, world, case, policy };
    match decision.next_step() {
        // A delete that has begun is seen through.
        step @ (Verdict::DeletePod { .. } | Verdict::Renew(_))
            if case.is_deleted() && !policy.is_dry_run =>
        {
            step
        }
        _ if policy.is_withdrawn => decision.unless_dry_run(decision.withdraw()),
        step => decision.unless_dry_run(step),
    }
}

struct Decision<'a> {
    marks: &'a Marks,
    world: &'a World,
    case: &'a Case,
    policy: &'a Policy,
}

impl Decision<'_> {
    fn next_step(&self) -> Verdict {
        match standing(self.policy, self.world, self.case) {
            Standing::NotLocal(cause) => self.unmark_or(cause, Verdict::NotLocal(cause)),
            Standing::Recovered(cause) => self.unmark_or(&cause, Verdict::Idle),
            Standing::Unfenced { reason, cause, is_marked } => {
                let is_kept =
                    if self.policy.is_of_flags() { reason == DOUBLED } else { self.is_own() };
                let waiting = hold(reason, &cause);
                if is_marked && is_kept { waiting } else { self.unmark_or(&cause, waiting) }
            }
            Standing::Stranded(stranded) => self.handshake(stranded),
        }
    }

    /// Of a deleted Node, the record stays for whoever takes over: nothing else tells where the volume lay.
    fn withdraw(&self) -> Verdict {
        let Self { marks, world, case, policy } = self;
        let has_heir = world.policies.will_cover(&case.claim.namespace().unwrap_or_default());
        match standing(policy, world, case) {
            Standing::Stranded(Stranded { mark, is_gone: true, .. }) if has_heir => {
                if marks.shows(&case.claim, &mark) { Verdict::Idle } else { Verdict::Mark(mark) }
            }
            _ => {
                let cause = "its PodRemediator is disabled, deleted or no longer in charge";
                self.unmark_or(cause, Verdict::Idle)
            }
        }
    }

    /// A mark that no longer holds comes off whatever else is wrong, since that only withdraws consent.
    fn unmark_or(&self, cause: &str, otherwise: Verdict) -> Verdict {
        let is_marked = self.marks.is_marked(&self.case.claim);
        if is_marked { Verdict::Unmark(cause.to_owned()) } else { otherwise }
    }

    /// Whether any mark on the claim was made on these terms.
    fn is_own(&self) -> bool {
        marks::signer(&self.case.claim).as_deref() == self.policy.uid()
    }

    fn handshake(&self, stranded: Stranded<'_>) -> Verdict {
        let Self { marks, world, case: Case { claim, .. }, policy } = self;
        let mut mark = stranded.mark.clone();
        mark.record.remediator = policy.uid().map(str::to_owned);
        // A resource that has deleted the claim has spent its budget, and only the pods are left.
        let is_under_way = self.case.is_deleted()
            && !policy.is_of_flags()
            && self.is_own()
            && marks.missing_consent(claim, policy.accepts_bare_consent).is_none();
        let stop =
            world.stop(policy).filter(|_| !is_under_way).map(|(reason, cause)| hold(reason, cause));
        let unfenced =
            stranded.awaited.map(|it| hold("AwaitingFencing", format!("{it} has not finished")));
        // A dry run keeps no books.
        let is_outdated = |mark: &Mark| !policy.is_dry_run && !marks.shows(claim, mark);

        let Some(request) = self.standing_request(&mark).filter(|_| stranded.is_marked) else {
            // The flags ask as soon as fencing begins, and until then write nothing.
            return match stop.or(unfenced.filter(|_| !policy.is_of_flags())) {
                None => {
                    mark.record.request = Some(self.request_prefix() + &mark.outage);
                    Verdict::Mark(mark)
                }
                Some(waiting) if policy.is_of_flags() && stranded.is_marked => waiting,
                Some(waiting) if policy.is_of_flags() => {
                    self.unmark_or("it is of an earlier outage", waiting)
                }
                Some(_) if is_outdated(&mark) => Verdict::Mark(mark),
                Some(waiting) => waiting,
            };
        };
        mark.record.request = Some(request);
        if is_outdated(&mark) {
            return Verdict::Renew(mark);
        }
        let unanswered = marks.missing_consent(claim, policy.accepts_bare_consent);
        let obstacle = stop.or(unanswered.map(|cause| hold("AwaitingConsent", cause))).or(unfenced);
        obstacle.unwrap_or_else(|| self.delete(&stranded))
    }

    fn request_prefix(&self) -> String {
        let claim = self.case.claim.uid().unwrap_or_default();
        format!("{}:{claim}:", self.policy.uid().unwrap_or("flags"))
    }

    /// The id under which these terms have asked this claim's operator, if they have.
    fn standing_request(&self, mark: &Mark) -> Option<String> {
        let (claim, prefix) = (&self.case.claim, self.request_prefix());
        let request = match marks::record(claim) {
            Some(record) => record.request.filter(|id| self.marks.request(claim) == Some(id)),
            // Earlier releases marked without an id.
            None if self.policy.is_of_flags() => Some(format!("{prefix}{}", mark.outage)),
            None => None,
        };
        request.filter(|id| {
            id.starts_with(&prefix) && self.marks.is_stuck_on(claim, &mark.record.node)
        })
    }

    fn delete(&self, stranded: &Stranded<'_>) -> Verdict {
        let (node, pods) = (stranded.mark.record.node.clone(), &self.case.pods);
        let successor = stranded.successor.map(ResourceExt::name_any);
        let is_home = |name: &str| name == node || Some(name) == successor.as_deref();
        let elsewhere = |pod| Some((pod, node_of(pod).filter(|name| !is_home(name))?));
        if let Some((pod, other)) = pods.iter().find_map(elsewhere) {
            let cause = format!("its pod {} is on {other}, which is not fenced", pod.name_any());
            return hold("UsedElsewhere", cause);
        }
        if let Some(new) = stranded.successor.filter(|node| Outage::of(node).is_some()) {
            return hold(
                "AwaitingNewNode",
                format!("the new Node {} is not ready", new.name_any()),
            );
        }
        // The claim goes first, so that no replacement pod can take it up again.
        if !self.case.is_deleted() {
            let paused = hold("Paused", "its PodRemediator has remediationPaused");
            return if self.policy.is_paused { paused } else { Verdict::DeleteClaim { node } };
        }
        let is_forced = |pod: &Pod| successor.is_none() || node_of(pod) != successor.as_deref();
        let is_left = |pod: &&Pod| match pod.metadata.deletion_grace_period_seconds {
            Some(seconds) => seconds != 0 && is_forced(pod),
            None => true,
        };
        match pods.iter().find(is_left) {
            Some(pod) => {
                Verdict::DeletePod { node, pod: pod.name_any(), is_forced: is_forced(pod) }
            }
            None => hold("AwaitingFinalizers", "it is deleted, and only finalizers keep it"),
        }
    }

    /// Even in a dry run, a resource takes back what was written while it or the flags acted.
    fn unless_dry_run(&self, step: Verdict) -> Verdict {
        let name = full_name(&self.case.claim);
        let told = match &step {
            _ if !self.policy.is_dry_run => return step,
            Verdict::Mark(mark) if mark.record.request.is_some() => {
                format!("mark claim {name} as stuck on {}", mark.record.node)
            }
            Verdict::Unmark(cause)
                if self.policy.is_of_flags() || marks::outage(&self.case.claim).is_none() =>
            {
                format!("unmark claim {name}: {cause}")
            }
            Verdict::DeleteClaim { .. } => format!("delete claim {name} and its pods"),
            Verdict::DeletePod { .. } => format!("delete the pods of claim {name}"),
            _ => return step,
        };
        let setting = self.policy.spell("--dry-run=false", "dryRun: false");
        Verdict::Report(format!("with {setting}, the controller would {told}"))
    }
}
