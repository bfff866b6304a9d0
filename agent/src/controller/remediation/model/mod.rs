//! Plays out stories of a claim against the decision: chosen ones, and thousands of random ones.

mod objects;
mod story;

use std::cell::Cell;

use kube::ResourceExt;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::objects::{Outcome, volumes};
use self::story::Happening::{self, *};
use self::story::{Field, Remediation, Story, Truth};
use super::fencing::Fencer;

const FINISH: Happening = Conclude(Outcome::Finished);
const SELF_FENCE: Happening = StartFencing(Fencer::SelfNode);
/// More than any handshake and its deletes take.
const SCANS: [Happening; 5] = [Scan; 5];

/// A few happenings. Steps that belong together come together too, or few stories would get far.
fn episode() -> impl Strategy<Value = Vec<Happening>> {
    let fencer = || select(&Fencer::ALL[..]);
    let fields = &[Field::DryRun, Field::Paused, Field::Disabled, Field::BareConsent][..];
    let single = prop_oneof![
        6 => select(&[Flip, Waver, Crash, Judge, Answer, AnswerBare, FINISH, DeleteFencing][..]),
        2 => select(&[DeleteNode, Register, FlipOther, FlipPrerequisite, Refuse, FlipResource][..]),
        1 => select(&[Conclude(Outcome::Failed), Conclude(Outcome::TimedOut)][..]),
        1 => fencer().prop_map(StartFencing),
        1 => select(fields).prop_map(Edit),
        6 => Just(Scan),
    ];
    prop_oneof![
        12 => single.prop_map(|happening| vec![happening]),
        1 => Just(vec![Flip, Flip]),
        2 => Just(vec![Judge, Answer]),
        1 => Just(vec![Scan, DeleteNode]),
        1 => fencer().prop_map(|it| vec![DeleteFencing, StartFencing(it), Scan, FINISH, Scan]),
    ]
}

/// This outage's remediations that have not failed.
fn live(truth: &Truth) -> Vec<&Remediation> {
    let is_live = |it: &&Remediation| matches!(it.outcome, Outcome::Running | Outcome::Finished);
    truth.remediations.iter().filter(|it| it.outage == truth.outage).filter(is_live).collect()
}

fn is_fenced_now(truth: &Truth) -> bool {
    truth.is_down && matches!(live(truth)[..], [only] if only.outcome == Outcome::Finished)
}

/// Whether the claim has a yes to this outage's request, in a form that the terms in force accept.
fn has_consent(story: &Story) -> bool {
    let (truth, resource) = (&story.truth, story.resource.as_ref());
    truth.consent.as_ref().is_some_and(|(request, is_named)| {
        Some(request) == truth.request.as_ref()
            && request.outage == truth.outage
            && request.by == resource.and_then(ResourceExt::uid)
            && (*is_named || resource.is_none_or(|it| it.spec.accept_bare_consent))
    })
}

fn check_delete(story: &Story, is_pod: bool) -> Result<(), TestCaseError> {
    let truth = &story.truth;
    prop_assert!(truth.is_down && has_consent(story), "{truth:?}");
    let asked_for = truth.request.as_ref().unwrap().remediation;
    prop_assert!(truth.finished.contains(&(asked_for, truth.outage)), "{truth:?}");
    prop_assert!(truth.is_deleted || is_fenced_now(truth), "{truth:?}");
    let is_unhindered =
        story.world.missing.is_empty() && (truth.is_deleted || !truth.is_other_down);
    prop_assert!(is_unhindered || is_pod && story.resource.is_some());
    if let Some(resource) = &story.resource {
        let is_off = resource.spec.disabled || resource.metadata.deletion_timestamp.is_some();
        prop_assert!(!resource.spec.dry_run);
        prop_assert!(is_pod || !(is_off || resource.spec.remediation_paused));
    }
    Ok(())
}

/// Takes away what only delays a delete. Returns whether the terms in force then allow one.
fn calm(story: &mut Story) -> bool {
    story.world.missing.clear();
    if story.truth.is_other_down {
        story.play(FlipOther);
    }
    story.resource.as_mut().is_none_or(|resource| {
        (resource.spec.dry_run, resource.spec.remediation_paused) = (false, false);
        !resource.spec.disabled && resource.metadata.deletion_timestamp.is_none()
    })
}

/// What has to happen from here for the claim to go, or `None` if it may stay.
fn way_out(story: &Story) -> Option<Vec<Happening>> {
    let truth = &story.truth;
    // A change of the Ready condition that no controller saw may have been a recovery.
    if truth.last_waver == Some(truth.outage) && truth.last_crash >= Some(truth.outage - 1) {
        return None;
    }
    let request = truth.request.as_ref().filter(|it| it.outage == truth.outage);
    let asked_for = request
        .and_then(|request| truth.remediations.iter().find(|it| it.created == request.remediation));
    let is_fenced = asked_for.is_some_and(|it| match it.outcome {
        Outcome::Finished => is_fenced_now(truth),
        // A resource asks only once the fencing has finished.
        Outcome::NodeNotFound => request.is_some_and(|it| it.by.is_some()),
        _ => false,
    });
    let is_back =
        truth.is_replaced && asked_for.is_none_or(|it| it.fencer != Fencer::MachineDeletion);
    if is_fenced && has_consent(story) && !is_back {
        return Some(SCANS.into());
    }
    (is_fenced_now(truth) && !truth.is_deleted)
        .then(|| [&SCANS[..], &[Judge, Answer], &SCANS].concat())
}

#[test]
fn a_claim_is_deleted_with_fencing_and_consent_for_its_outage_and_never_without() {
    let mut runner = TestRunner::new(Config {
        cases: 5000,
        rng_seed: RngSeed::Fixed(4422),
        failure_persistence: None,
        ..Config::default()
    });
    // Under the flags, under a resource, and each after the Node's deletion.
    let freed = [const { Cell::new(0) }; 4];
    let episodes = proptest::collection::vec(episode(), 0..24);
    let stories = (any::<bool>(), select(&Fencer::ALL[..]), 0..=6usize, episodes);
    let outcome = runner.run(&stories, |(has_resource, fencer, head_start, episodes)| {
        let mut story = Story::new(volumes().remove(0).0);
        let opening = [Scan, if has_resource { FlipResource } else { Scan }, Flip];
        let handshake = [StartFencing(fencer), Scan, FINISH, Scan, Judge, Answer];
        let play = |story: &mut Story, happenings: &[Happening]| {
            for happening in happenings {
                let is_pod = story.case.is_deleted();
                if story.play(*happening) {
                    check_delete(story, is_pod)?;
                }
            }
            Ok::<_, TestCaseError>(())
        };
        play(&mut story, &[&opening[..], &handshake[..head_start], &episodes.concat()].concat())?;
        if let Some(rest) = calm(&mut story).then(|| way_out(&story)).flatten() {
            play(&mut story, &rest)?;
            prop_assert!(
                story.case.is_deleted() && story.case.pods.is_empty(),
                "{:?}",
                story.truth
            );
            let kind =
                usize::from(story.resource.is_some()) + 2 * usize::from(story.truth.is_deleted);
            freed[kind].update(|count| count + 1);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(freed.iter().all(|count| count.get() >= 50), "too few stories get far: {freed:?}");
}

fn is_freed(volume: k8s_openapi::api::core::v1::PersistentVolume, parts: &[&[Happening]]) -> bool {
    let mut story = Story::new(volume);
    for happening in [&[Scan], &parts.concat()[..], &SCANS].concat() {
        story.play(happening);
    }
    story.case.is_deleted()
}

#[test]
fn the_handshake_deletes_exactly_the_local_claims() {
    for (volume, is_local) in volumes() {
        for meanwhile in [Scan, DeleteNode] {
            let steps = [Flip, SELF_FENCE, FINISH, Scan, meanwhile, AnswerBare];
            assert_eq!(is_freed(volume.clone(), &[&steps]), is_local, "{volume:?}");
        }
    }
}

#[test]
fn an_outage_goes_on_while_the_node_is_known_never_to_have_been_ready() {
    for (meanwhile, is_deleted) in [
        (&[Waver][..], true),
        (&[Waver, Waver], true),
        (&[Waver, Scan, Crash], true),
        (&[Crash, Scan, Waver], true),
        (&[Waver, Scan, Crash, Scan, Waver], true),
        (&[Crash, Waver], false),
        (&[Flip, Flip, Waver], false),
    ] {
        let parts = [&[Flip, SELF_FENCE, Scan, AnswerBare], meanwhile, &[FINISH]];
        assert_eq!(is_freed(volumes().remove(0).0, &parts), is_deleted, "{meanwhile:?}");
    }
}

#[test]
fn a_deleted_node_stays_fenced_where_something_tells_that_it_did_not_recover() {
    use Fencer::{FenceAgents, MachineDeletion, SelfNode};
    for (fencer, meanwhile, is_deleted) in [
        (SelfNode, &[FINISH, Scan, DeleteNode, DeleteFencing][..], true),
        (SelfNode, &[FINISH, Scan, Crash, DeleteNode], true),
        (SelfNode, &[FINISH, Scan, DeleteNode, Scan, Crash, DeleteFencing], true),
        (SelfNode, &[FINISH, Scan, Crash, DeleteNode, DeleteFencing], false),
        (SelfNode, &[FINISH, Scan, Flip, DeleteNode], false),
        (SelfNode, &[FINISH, Scan, DeleteNode, Scan, Register], false),
        (FenceAgents, &[FINISH, Scan, Crash, DeleteNode], true),
        (FenceAgents, &[DeleteNode], false),
        (MachineDeletion, &[DeleteNode, Scan, FINISH, DeleteFencing], true),
        (MachineDeletion, &[DeleteNode, Register, Scan, FINISH], true),
        (MachineDeletion, &[DeleteNode, DeleteFencing], false),
    ] {
        let opening = [FlipResource, Flip, StartFencing(fencer), Scan];
        let parts = [&opening, meanwhile, &[Scan, Scan, Judge, Answer]];
        assert_eq!(is_freed(volumes().remove(0).0, &parts), is_deleted, "{fencer:?} {meanwhile:?}");
    }
}

#[test]
fn whatever_takes_over_after_the_nodes_deletion_asks_anew() {
    let disable = Edit(Field::Disabled);
    for handover in [[disable, Scan, Scan, disable], [FlipResource, Scan, Scan, FlipResource]] {
        let opening = [FlipResource, Flip, SELF_FENCE, FINISH, Scan, Judge, Answer, DeleteNode];
        let is_freed = |rest| is_freed(volumes().remove(0).0, &[&opening, &handover, rest]);
        assert!(!is_freed(&[]) && is_freed(&[Scan, Scan, Judge, Answer]), "{handover:?}");
    }
}

#[test]
fn a_resource_that_is_deleted_sees_its_delete_through_whatever_else_stops() {
    let mut story = Story::new(volumes().remove(0).0);
    let handshake = [FlipResource, Flip, SELF_FENCE, FINISH, Scan, Judge, Answer, Scan];
    for happening in [&handshake[..], &[FlipOther, FlipPrerequisite, FlipResource], &SCANS].concat()
    {
        story.play(happening);
    }
    assert!(story.case.pods.is_empty() && story.resource.is_none());
}

#[test]
fn a_dry_run_removes_the_flags_mark_from_a_recovered_claim() {
    let mut story = Story::new(volumes().remove(0).0);
    for happening in
        [Flip, SELF_FENCE, Scan, AnswerBare, FlipResource, Edit(Field::DryRun), Flip, Scan]
    {
        story.play(happening);
    }
    assert!(story.case.claim.annotations().is_empty());
}
