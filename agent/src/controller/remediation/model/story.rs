//! A cluster with one claim. It keeps the truth by itself, and never asks the code under test.

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;

use super::super::RemediationSettings;
use super::super::decide::{Verdict, decide};
use super::super::fencing::{Fencer, Fencing};
use super::super::marks::{Changes, Marks, signer};
use super::super::policy::Policies;
use super::super::world::{Case, World};
use super::objects::{Outcome, at, node, object, remediation};
use crate::k8s::kinds::pod_remediator::{PodRemediator, PodRemediatorSpec};

#[derive(Debug, Clone, Copy)]
pub enum Happening {
    /// The claim's Node fails, or recovers.
    Flip,
    /// Its Ready condition goes from `False` to `Unknown`, or back.
    Waver,
    DeleteNode,
    /// A Node of the deleted one's name and labels appears, and is ready.
    Register,
    FlipOther,
    FlipPrerequisite,
    StartFencing(Fencer),
    /// For the newest remediation.
    Conclude(Outcome),
    DeleteFencing,
    /// The operator reads the request, which it may answer much later.
    Judge,
    Answer,
    AnswerBare,
    Refuse,
    /// The resource is created, or its deletion is asked for.
    FlipResource,
    Edit(Field),
    /// The controller starts again, and knows only what the objects say.
    Crash,
    /// The controller looks, and takes one step.
    Scan,
}

#[derive(Debug, Clone, Copy)]
pub enum Field {
    DryRun,
    Paused,
    Disabled,
    BareConsent,
}

#[derive(Debug)]
pub struct Remediation {
    pub fencer: Fencer,
    pub created: i64,
    pub outcome: Outcome,
    /// The number of the outage in which it began.
    pub outage: u32,
}

/// What the operator was asked.
#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    id: String,
    pub outage: u32,
    pub remediation: i64,
    /// The resource's uid.
    pub by: Option<String>,
}

#[derive(Debug, Default)]
pub struct Truth {
    /// It counts every change between up and down.
    pub outage: u32,
    pub is_down: bool,
    pub is_deleted: bool,
    pub is_replaced: bool,
    pub is_other_down: bool,
    pub remediations: Vec<Remediation>,
    /// When each remediation that has ever finished began, and in which outage.
    pub finished: Vec<(i64, u32)>,
    pub request: Option<Request>,
    judged: Option<Request>,
    /// What the yes on the claim is an answer to, and whether it names that.
    pub consent: Option<(Request, bool)>,
    pub last_waver: Option<u32>,
    pub last_crash: Option<u32>,
}

pub struct Story {
    pub truth: Truth,
    pub resource: Option<PodRemediator>,
    pub case: Case,
    pub world: World,
    flags: RemediationSettings,
    status: &'static str,
    /// From a crash to the first scan, the controller sees nothing.
    is_watching: bool,
    clock: i64,
}

impl Story {
    /// The flags cover the claim, and act.
    pub fn new(volume: PersistentVolume) -> Self {
        let marks = Marks::new(vec!["db".into()], "stuck".into(), "consent".into());
        let claim = object(json!({"metadata": {"name": "data", "namespace": "db", "uid": "u"}}));
        let pod =
            json!({"metadata": {"name": "db"}, "spec": {"nodeName": "home", "containers": []}});
        let nodes = vec![node("other", 0, "True", 0), node("home", 0, "True", 0)];
        Self {
            truth: Truth::default(),
            resource: None,
            case: Case { claim, volume: Some(volume), pods: vec![object(pod)] },
            world: World { nodes, ..World::default() },
            flags: RemediationSettings { marks, budget: 1, is_dry_run: false },
            status: "True",
            is_watching: false,
            clock: 0,
        }
    }

    /// Returns whether the claim or its pod was deleted.
    pub fn play(&mut self, happening: Happening) -> bool {
        self.clock += 1;
        match happening {
            Happening::Flip | Happening::Waver | Happening::DeleteNode if self.truth.is_deleted => {
            }
            Happening::Flip => {
                self.truth.outage += 1;
                self.truth.is_down ^= true;
                self.set_status(if self.truth.is_down { "False" } else { "True" });
            }
            Happening::Waver if self.truth.is_down => {
                self.truth.last_waver = Some(self.truth.outage);
                self.set_status(if self.status == "False" { "Unknown" } else { "False" });
            }
            Happening::Waver => {}
            Happening::DeleteNode => self.delete_node(),
            Happening::Register if self.truth.is_deleted && !self.truth.is_replaced => {
                self.truth.is_replaced = true;
                self.world.nodes.push(node("home", self.clock, "True", self.clock));
            }
            Happening::Register => {}
            Happening::FlipOther => {
                self.truth.is_other_down ^= true;
                let status = if self.truth.is_other_down { "Unknown" } else { "True" };
                self.world.nodes[0] = node("other", 0, status, self.clock);
            }
            Happening::FlipPrerequisite => {
                self.world.missing =
                    Vec::from_iter(self.world.missing.is_empty().then_some("Kind"));
            }
            Happening::StartFencing(fencer) => {
                let (created, outage) = (self.clock, self.truth.outage);
                let started = Remediation { fencer, created, outcome: Outcome::Running, outage };
                self.truth.remediations.extend((!self.truth.is_deleted).then_some(started));
            }
            Happening::Conclude(outcome) => self.conclude(outcome),
            Happening::DeleteFencing => drop(self.truth.remediations.pop()),
            Happening::Judge => self.truth.judged = self.truth.request.clone(),
            Happening::Answer => {
                let Some(judged) = self.truth.judged.clone() else { return false };
                self.answer("true", Some(judged.id.clone()));
                self.truth.consent = Some((judged, true));
            }
            Happening::AnswerBare => {
                self.answer("true", None);
                self.truth.consent = self.truth.request.clone().map(|request| (request, false));
            }
            Happening::Refuse => {
                self.answer("false", self.truth.request.clone().map(|request| request.id));
                self.truth.consent = None;
            }
            Happening::FlipResource => self.flip_resource(),
            Happening::Edit(field) => {
                let Some(PodRemediator { spec, .. }) = &mut self.resource else { return false };
                *match field {
                    Field::DryRun => &mut spec.dry_run,
                    Field::Paused => &mut spec.remediation_paused,
                    Field::Disabled => &mut spec.disabled,
                    Field::BareConsent => &mut spec.accept_bare_consent,
                } ^= true;
            }
            Happening::Crash => {
                self.truth.last_crash = Some(self.truth.outage);
                self.world.history = Default::default();
                self.world.deleted_machines.clear();
                self.is_watching = false;
            }
            Happening::Scan => return self.scan(),
        }
        // All that the controller takes on trust: where it did not see the Node go, NodeHealthCheck
        // has deleted the remediations of earlier outages.
        if self.truth.is_deleted && !self.is_watching {
            let outage = self.truth.outage;
            self.truth.remediations.retain(|it| it.outage == outage);
        }
        false
    }

    fn set_status(&mut self, status: &'static str) {
        self.status = status;
        self.world.nodes[1] = node("home", 0, status, self.clock);
        if self.is_watching {
            self.world.history.follow(&self.world.nodes[1]);
        }
    }

    fn delete_node(&mut self) {
        self.truth.is_deleted = true;
        self.world.history.depart(&self.world.nodes.remove(1));
        for remediation in &mut self.truth.remediations {
            if remediation.fencer == Fencer::FenceAgents {
                remediation.outcome = Outcome::NodeNotFound;
            }
        }
    }

    fn conclude(&mut self, outcome: Outcome) {
        let Some(it) = self.truth.remediations.last_mut() else { return };
        if it.outcome != Outcome::Running && outcome != Outcome::TimedOut {
            return;
        }
        it.outcome = outcome;
        if outcome == Outcome::Finished {
            self.truth.finished.push((it.created, it.outage));
            if it.fencer == Fencer::MachineDeletion && self.is_watching {
                self.world.deleted_machines.insert(it.created.to_string());
            }
        }
    }

    fn flip_resource(&mut self) {
        if let Some(resource) = &mut self.resource {
            resource.metadata.deletion_timestamp = Some(Time(at(self.clock)));
            return;
        }
        let spec = PodRemediatorSpec { dry_run: false, ..PodRemediatorSpec::default() };
        let resource = self.resource.insert(PodRemediator::new("it", spec));
        resource.metadata.namespace = Some("db".into());
        resource.metadata.uid = Some(format!("resource-{}", self.clock));
    }

    fn answer(&mut self, word: &str, id: Option<String>) {
        annotate(&mut self.case, vec![("consent", Some(word.into())), ("consent-id", id)]);
    }

    fn scan(&mut self) -> bool {
        let Self { world, case, truth, flags, .. } = self;
        let decode = |it: &Remediation| {
            Fencing::decode(it.fencer, &remediation(it.fencer, it.created, it.outcome))
        };
        world.fencings = truth.remediations.iter().filter_map(decode).collect();
        world.policies =
            Policies::rank(self.resource.as_slice(), &flags.policy(Default::default()));
        world.history.settle(&world.nodes);
        self.is_watching = true;
        let (marks, by) = (&flags.marks, self.resource.as_ref().and_then(ResourceExt::uid));
        match decide(marks, world, case) {
            Verdict::Mark(mark) => {
                annotate(case, marks.replacement(Some(&mark)));
                let remediation = mark.outage.rsplit('/').next().unwrap().parse().unwrap();
                let request = |id| Request { id, outage: truth.outage, remediation, by };
                (truth.request, truth.consent) = (mark.record.request.map(request), None);
            }
            Verdict::Renew(mark) => annotate(case, marks.renewal(Some(&mark))),
            Verdict::Unmark(_) => {
                annotate(case, marks.replacement(None));
                (truth.request, truth.consent) = (None, None);
            }
            Verdict::DeleteClaim { .. } => {
                case.claim.metadata.deletion_timestamp = Some(Time(at(0)));
                return true;
            }
            Verdict::DeletePod { is_forced, .. } => {
                assert!(case.is_deleted() && is_forced != truth.is_replaced);
                case.pods.clear();
                return true;
            }
            Verdict::Idle | Verdict::NotLocal(_) | Verdict::Hold { .. } | Verdict::Report(_) => {}
        }
        // The finalizer.
        let has_marks = signer(&case.claim).is_some();
        self.resource.take_if(|it| it.metadata.deletion_timestamp.is_some() && !has_marks);
        false
    }
}

fn annotate(case: &mut Case, changes: Changes<'_>) {
    for (key, value) in changes {
        case.claim.annotations_mut().remove(key);
        case.claim.annotations_mut().extend(value.map(|value| (key.to_owned(), value)));
    }
}
