//! One look at all claims: it decides on each, and acts or explains why not.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use kube::{Resource, ResourceExt};

use super::decide::{Case, Verdict, World, decide};
use super::history::History;
use super::marks::{claims, full_name};
use super::{RemediationSettings, act, observe};
use crate::controller::reporter::RepeatFilter;
use crate::controller::{Leadership, leader};
use crate::k8s::client::request::Failure;
use crate::k8s::publish::events::Note;

pub(super) struct Scan<'a> {
    leadership: &'a Leadership<'a>,
    settings: &'a RemediationSettings,
    repeats: &'a mut RepeatFilter,
    history: &'a mut History,
    /// By name. They are listed once a claim needs them.
    volumes: Option<HashMap<String, PersistentVolume>>,
    states: BTreeMap<&'static str, u32>,
    failures: Vec<Failure>,
}

impl<'a> Scan<'a> {
    pub fn new(
        leadership: &'a Leadership<'a>,
        settings: &'a RemediationSettings,
        repeats: &'a mut RepeatFilter,
        history: &'a mut History,
    ) -> Self {
        Self {
            leadership,
            settings,
            repeats,
            history,
            volumes: None,
            states: BTreeMap::new(),
            failures: Vec::new(),
        }
    }

    /// Fails if anything was left out. One namespace or claim that fails does not hold up the others.
    pub async fn run(mut self) -> Result<(), Failure> {
        let (leadership, settings) = (self.leadership, self.settings);
        let (controller, mut lack) = (leader::lease_reference(leadership.connection), None);
        match observe::world(leadership.connection, self.history).await {
            Err(failure) => self.fail("the cluster", failure),
            Ok(world) => {
                lack = world.lack();
                let stops = [
                    ("PrerequisitesMissing", world.lack()),
                    ("TooManyUnhealthyNodes", world.excess(settings.budget)),
                ];
                for (reason, cause) in stops {
                    let Some(cause) = cause else { continue };
                    let note = Note::warning(reason, format!("remediation is stopped: {cause}"));
                    self.say(controller.clone(), note).await;
                }
                for namespace in &settings.marks.namespaces {
                    if let Err(failure) = self.namespace(&world, namespace).await {
                        self.fail(&format!("namespace {namespace}"), failure);
                    }
                }
            }
        }

        // A conflict only says that someone else was quicker. It takes a retry, but is no trouble.
        let trouble = self.failures.iter().find(|failure| failure.code != Failure::CONFLICT);
        let gap = trouble.map(|failure| format!("the scan is incomplete: {failure}"));
        if let Some(gap) = &gap {
            self.say(controller, Note::warning("ScanIncomplete", gap.clone())).await;
        }
        leadership.status.set_health("remediation", gap.or(lack).map_or(Ok(()), Err));
        leadership.status.post(|findings| findings.claims = self.states);
        self.repeats.end_pass();
        self.failures.into_iter().next().map_or(Ok(()), Err)
    }

    fn fail(&mut self, subject: &str, failure: Failure) {
        self.failures.push(Failure { message: format!("{subject}: {failure}"), ..failure });
    }

    async fn namespace(&mut self, world: &World, namespace: &str) -> Result<(), Failure> {
        let connection = self.leadership.connection;
        let mut claims = observe::list(claims(&connection.client, namespace)).await?;
        if world.unhealthy_nodes() == 0 {
            claims.retain(|claim| self.settings.marks.is_marked(claim));
        }
        if claims.is_empty() {
            return Ok(());
        }
        let pods = observe::list(observe::pods(connection, namespace)).await?;
        if self.volumes.is_none() {
            let all = observe::list(connection.all::<PersistentVolume>()).await?;
            self.volumes = Some(all.into_iter().map(|it| (it.name_any(), it)).collect());
        }
        for claim in claims {
            let volume = observe::volume_name(&claim).and_then(|it| self.volumes.as_ref()?.get(it));
            let case = Case::new(claim, volume.cloned(), &pods);
            if let Err(failure) = self.settle(world, &case).await {
                self.fail(&format!("claim {}", full_name(&case.claim)), failure);
            }
        }
        Ok(())
    }

    async fn settle(&mut self, world: &World, case: &Case) -> Result<(), Failure> {
        let (name, object) = (full_name(&case.claim), case.claim.object_ref(&()));
        let verdict = decide(self.settings, world, case);
        let (state, note) = match &verdict {
            Verdict::Healthy => return Ok(()),
            // Most claims are like this, so it is no Event.
            Verdict::NotLocal(cause) => {
                let note = Note::normal("NotLocal", format!("claim {name} is left alone: {cause}"));
                if self.repeats.is_new(&object, &note) {
                    note.log();
                }
                return Ok(());
            }
            Verdict::Hold { reason, cause } => {
                (*reason, Note::normal(reason, format!("claim {name} waits: {cause}")))
            }
            _ if !self.settings.is_dry_run => {
                let Self { leadership, settings, history, .. } = self;
                return act::carry_out(leadership, settings, history, &case.claim, verdict).await;
            }
            Verdict::Mark(mark) => dry_run(format!("mark claim {name} as stuck on {}", mark.node)),
            Verdict::Renew(_) => dry_run(format!("renew the mark of claim {name}")),
            Verdict::Unmark(cause) => dry_run(format!("unmark claim {name}: {cause}")),
            Verdict::DeleteClaim { .. } => dry_run(format!("delete claim {name} and its pods")),
            Verdict::DeletePods { .. } => dry_run(format!("delete the pods of claim {name}")),
        };
        *self.states.entry(state).or_default() += 1;
        self.say(object, note).await;
        Ok(())
    }

    async fn say(&mut self, object: ObjectReference, note: Note) {
        if self.repeats.is_new(&object, &note) {
            self.leadership.reporter.announce(object, note).await;
        }
    }
}

fn dry_run(step: String) -> (&'static str, Note) {
    const REASON: &str = "DryRun";
    (REASON, Note::normal(REASON, format!("with --dry-run=false, the controller would {step}")))
}
