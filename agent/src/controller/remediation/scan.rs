//! One look at all claims: it decides on each, and acts or explains why not.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use kube::{Resource, ResourceExt};
use tokio::sync::watch::Sender;

use super::account::Account;
use super::decide::{Verdict, decide, policy_of};
use super::marks::{self, Marks, claims, full_name};
use super::observe::{self, Observer};
use super::policy::{Policies, Policy};
use super::world::{Case, World};
use super::{PART, act};
use crate::controller::reporter::RepeatFilter;
use crate::controller::{Leadership, leader};
use crate::k8s::client::request::Failure;
use crate::k8s::publish::events::Note;

/// What lasts from one scan to the next.
pub(super) struct Scanner<'a> {
    pub leadership: &'a Leadership<'a>,
    pub marks: &'a Marks,
    pub observer: Observer<'a>,
    pub repeats: RepeatFilter,
    /// Tells the watches which namespaces are covered.
    pub namespaces: &'a Sender<BTreeSet<String>>,
}

#[derive(Default)]
struct Tally {
    accounts: Vec<Account>,
    /// By name. They are listed once a claim needs them.
    volumes: Option<HashMap<String, PersistentVolume>>,
    states: BTreeMap<&'static str, u32>,
    failures: Vec<Failure>,
    /// The first prerequisite that is missing.
    lack: Option<String>,
}

impl Tally {
    /// A failure outside any `namespace` concerns every resource.
    fn fail(&mut self, namespace: Option<&str>, subject: &str, failure: Failure) {
        let failure = Failure { message: format!("{subject}: {failure}"), ..failure };
        for account in &mut self.accounts {
            if is_trouble(&failure) && namespace.is_none_or(|it| account.policy.covers(it)) {
                account.trouble.get_or_insert_with(|| failure.to_string());
            }
        }
        self.failures.push(failure);
    }

    fn account(&mut self, uid: Option<&str>) -> Option<&mut Account> {
        self.accounts.iter_mut().find(|account| account.policy.uid() == uid)
    }

    /// Where Events about the policy as a whole go.
    fn subject(&mut self, policy: &Policy) -> Option<ObjectReference> {
        Some(self.account(policy.uid())?.resource.object_ref(&()))
    }
}

/// A conflict only says that someone else was quicker. It takes a retry, but is no trouble.
fn is_trouble(failure: &Failure) -> bool {
    failure.code != Failure::CONFLICT
}

impl Scanner<'_> {
    /// Says when to look again, and fails if anything was left out.
    ///
    /// One namespace or claim that fails does not hold up the others.
    pub async fn scan(&mut self) -> (Duration, Result<(), Failure>) {
        let (leadership, mut tally) = (self.leadership, Tally::default());
        let mut policies = Policies::default();
        match observe::remediators(leadership.connection).await {
            // With an earlier release's rights and no flags, there is nothing that we could get wrong.
            Err(failure)
                if failure.code == Failure::FORBIDDEN
                    && self.observer.flags.namespaces.is_empty() => {}
            Err(failure) => tally.fail(None, "the PodRemediators", failure),
            Ok(resources) => {
                policies = Policies::rank(&resources, self.observer.flags);
                let account = |resource| Account::new(leadership.connection, resource);
                tally.accounts = resources.into_iter().map(account).collect();
                self.cover(&policies, &mut tally).await;
            }
        }

        let trouble = tally.failures.iter().find(|failure| is_trouble(failure));
        let gap = trouble.map(|failure| format!("the scan is incomplete: {failure}"));
        if let Some(gap) = &gap {
            let controller = leader::lease_reference(leadership.connection);
            self.say(controller, Note::warning("ScanIncomplete", gap.clone())).await;
        }
        let is_off = gap.is_none() && policies.iter().next().is_none();
        let interval = |policy: &Policy| policy.intervals[usize::from(tally.states.is_empty())];
        let rest = policies.iter().map(interval).min().unwrap_or(leadership.rescan_interval);
        let rest = rest.min(self.observer.history.patience());
        leadership.status.post(|findings| {
            findings.claims = tally.states;
            findings.parts.insert(PART, gap.or(tally.lack).map_or(Ok(()), Err));
            findings.parts.retain(|part, _| !(is_off && *part == PART));
        });
        self.repeats.end_pass();
        let worst = tally.failures.into_iter().min_by_key(|failure| !failure.is_overload());
        (rest, worst.map_or(Ok(()), Err))
    }

    async fn cover(&mut self, policies: &Policies, tally: &mut Tally) {
        let namespaces = BTreeSet::from_iter(policies.iter().flat_map(|it| it.namespaces.clone()));
        let is_new = |old: &mut _| std::mem::replace(old, namespaces.clone()) != namespaces;
        self.namespaces.send_if_modified(is_new);
        if namespaces.is_empty() {
            // What happens to the Nodes until it is on again, nobody follows.
            self.observer.history = Default::default();
            return;
        }
        let world = self.observer.world().await;
        let world = world.map_err(|failure| tally.fail(None, "the cluster", failure)).ok();
        if let Some(world) = &world {
            self.explain(world, tally).await;
            for namespace in &namespaces {
                if let Err(failure) = self.namespace(world, namespace, tally).await {
                    tally.fail(Some(namespace), &format!("namespace {namespace}"), failure);
                }
            }
            if tally.failures.is_empty() {
                self.observer.history.forget_departures(&world.history);
            }
        }
        for mut account in std::mem::take(&mut tally.accounts) {
            if let Err(failure) = account.close(world.as_ref()).await {
                let subject = format!("the PodRemediator {}", account.resource.name_any());
                tally.fail(None, &subject, failure);
            }
        }
    }

    /// Says what stops each policy, and where a resource overrides the flags.
    async fn explain(&mut self, world: &World, tally: &mut Tally) {
        let controller = leader::lease_reference(self.leadership.connection);
        for policy in world.policies.iter() {
            let subject = tally.subject(policy).unwrap_or_else(|| controller.clone());
            let is_won = |namespace: &&String| world.policies.in_charge(namespace) == Some(policy);
            let won = Vec::from_iter(policy.namespaces.iter().filter(is_won));
            let flags = self.observer.flags;
            for namespace in won.iter().filter(|it| flags.covers(it)) {
                let Some(name) = policy.remediator.as_ref().map(|it| &it.name) else { break };
                let message = format!(
                    "in {namespace}, the PodRemediator {name} wins over --remediate-namespaces"
                );
                self.say(subject.clone(), Note::normal("OverridesFlags", message)).await;
            }
            if policy.is_withdrawn || won.is_empty() {
                continue;
            }
            tally.lack = tally.lack.take().or(world.lack(policy));
            if let Some((reason, cause)) = world.stop(policy) {
                let message = format!("remediation is stopped: {cause}");
                self.say(subject, Note::warning(reason, message)).await;
            }
        }
    }

    async fn namespace(
        &mut self,
        world: &World,
        namespace: &str,
        tally: &mut Tally,
    ) -> Result<(), Failure> {
        let connection = self.leadership.connection;
        let mut claims = observe::list(claims(&connection.client, namespace)).await?;
        // A claim that another remediator has signed since is no longer ours to clean.
        let own_signer = |claim| {
            marks::signer(claim).filter(|uid| marks::other_remediator(claim, Some(uid)).is_none())
        };
        let signers = BTreeSet::from_iter(claims.iter().filter_map(own_signer));
        for account in &mut tally.accounts {
            let has_marks = account.policy.uid().is_some_and(|uid| signers.contains(uid));
            account.saw_marks(namespace, has_marks);
        }
        if world.unhealthy_nodes() == 0 {
            claims.retain(|claim| self.marks.is_marked(claim));
        }
        if claims.is_empty() {
            return Ok(());
        }
        let pods = observe::list(observe::pods(connection, namespace)).await?;
        if tally.volumes.is_none() {
            let all = observe::list(connection.all::<PersistentVolume>()).await?;
            tally.volumes = Some(all.into_iter().map(|it| (it.name_any(), it)).collect());
        }
        for claim in claims {
            let volume =
                observe::volume_name(&claim).and_then(|it| tally.volumes.as_ref()?.get(it));
            let case = Case::new(claim, volume.cloned(), &pods);
            if let Err(failure) = self.settle(world, &case, tally).await {
                tally.fail(Some(namespace), &format!("claim {}", full_name(&case.claim)), failure);
            }
        }
        Ok(())
    }

    async fn settle(
        &mut self,
        world: &World,
        case: &Case,
        tally: &mut Tally,
    ) -> Result<(), Failure> {
        let (name, object) = (full_name(&case.claim), case.claim.object_ref(&()));
        let policy = policy_of(world, &case.claim);
        let uid = policy.as_ref().and_then(Policy::uid);
        let (state, message) = match decide(self.marks, world, case) {
            Verdict::Idle => return Ok(()),
            // Most claims are like this, so it is no Event.
            Verdict::NotLocal(cause) => {
                let note = Note::normal("NotLocal", format!("claim {name} is left alone: {cause}"));
                if self.repeats.is_new(&object, &note) {
                    note.log();
                }
                return Ok(());
            }
            Verdict::Hold { reason, cause } => (reason, format!("claim {name} waits: {cause}")),
            Verdict::Report(message) => ("DryRun", message),
            step => {
                if matches!(&step, Verdict::Mark(mark) if mark.record.remediator.is_some()) {
                    // One that is newer than this scan waits for the next, which its watch starts.
                    let Some(account) = tally.account(uid) else { return Ok(()) };
                    account.prepare_to_mark(&case.claim.namespace().unwrap_or_default()).await?;
                }
                let Self { leadership, marks, observer, .. } = self;
                return act::carry_out(leadership, marks, observer, &case.claim, step).await;
            }
        };
        *tally.states.entry(state).or_default() += 1;
        tally.account(uid).into_iter().for_each(|account| account.waiting_claims += 1);
        self.say(object, Note::normal(state, message)).await;
        Ok(())
    }

    async fn say(&mut self, object: ObjectReference, note: Note) {
        if self.repeats.is_new(&object, &note) {
            self.leadership.reporter.announce(object, note).await;
        }
    }
}
