//! Plays out random stories of a claim against the decision, and keeps the truth by itself.

use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::RemediationSettings;
use super::decide::{Case, Verdict, World, decide};
use super::fencing::Fencing;
use super::history::History;
use super::marks::{Mark, Marks, OUTAGE_ANNOTATION};

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// `home` is alone in its zone, and the other's host name label is `home`.
fn node(name: &str, status: &str, since: i64) -> Node {
    let host = if name == "home" { "h" } else { "home" };
    let labels = json!({HOSTNAME: host, ZONE: host, "topology.lvms.io/node": host, "rack": "r"});
    let ready = json!({
        "type": "Ready",
        "status": status,
        "lastTransitionTime": Timestamp::from_second(since).unwrap(),
    });
    object(
        json!({"metadata": {"name": name, "uid": name, "labels": labels}, "status": {"conditions": [ready]}}),
    )
}

/// Volumes, and whether each is local to `home`.
fn volumes() -> Vec<(PersistentVolume, bool)> {
    let term = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let pin = |key, value| term(key, "In", &[value]);
    let by_name =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["home"]}]});
    let csi = |driver| json!({"csi": {"driver": driver, "volumeHandle": "v"}});
    let local = json!({"local": {"path": "/d"}});
    let taken = json!({"local": {"path": "/d"}, "claimRef": {"name": "data", "uid": "earlier"}});
    let table = [
        (local.clone(), vec![pin(HOSTNAME, "h")], true),
        (local.clone(), vec![by_name], true),
        (json!({"hostPath": {"path": "/d"}}), vec![pin(HOSTNAME, "h")], true),
        (csi("lvms"), vec![pin("topology.lvms.io/node", "h"), pin(HOSTNAME, "h")], true),
        (local.clone(), vec![], false),
        (local.clone(), vec![pin(ZONE, "h")], false),
        (local.clone(), vec![pin("rack", "r")], false),
        (local.clone(), vec![pin(HOSTNAME, "gone")], false),
        (local.clone(), vec![term(HOSTNAME, "NotIn", &["h"])], false),
        (local, vec![term(HOSTNAME, "In", &["h", "gone"])], false),
        (taken, vec![pin(HOSTNAME, "h")], false),
        (csi("ebs"), vec![pin(ZONE, "h")], false),
        (csi("replicated"), vec![pin(HOSTNAME, "h"), pin(HOSTNAME, "home")], false),
        (csi("replicated"), vec![pin(HOSTNAME, "h"), pin(ZONE, "h")], false),
        (csi("csi.simplyblock.io"), vec![pin(HOSTNAME, "h")], false),
        (json!({"nfs": {"server": "s", "path": "/d"}}), vec![pin(HOSTNAME, "h")], false),
    ];
    let build = |(mut spec, terms, is_local): (Value, Vec<Value>, bool)| {
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": terms}});
        (object(json!({"spec": spec})), is_local)
    };
    table.map(build).into()
}

#[derive(Debug, Clone, Copy)]
enum Happening {
    /// The claim's Node fails, or recovers.
    Flip,
    /// Its Ready condition goes from `False` to `Unknown`, or back.
    Waver,
    FlipOther,
    /// The controller starts again, and knows only what the objects say.
    Restart,
    StartFencing,
    CompleteFencing,
    EndFencing,
    Consent(&'static str),
    FlipPrerequisite,
    /// The controller looks.
    Scan,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        3 => Just(Happening::Flip),
        3 => Just(Happening::Waver),
        1 => Just(Happening::FlipOther),
        1 => Just(Happening::Restart),
        4 => Just(Happening::StartFencing),
        4 => Just(Happening::CompleteFencing),
        1 => Just(Happening::EndFencing),
        4 => Just(Happening::Consent("true")),
        1 => Just(Happening::Consent("false")),
        1 => Just(Happening::FlipPrerequisite),
        8 => Just(Happening::Scan),
    ]
}

/// What has really happened in the current outage.
#[derive(Debug, Default)]
struct Truth {
    is_down: bool,
    /// The uids of those that began in this outage.
    fencings: Vec<String>,
    is_fenced: bool,
    was_asked: bool,
    has_consented: bool,
}

struct Story {
    settings: RemediationSettings,
    world: World,
    case: Case,
    truth: Truth,
    status: &'static str,
    is_other_down: bool,
    /// From a restart to the first scan, the controller sees nothing.
    is_watching: bool,
    clock: i64,
}

impl Story {
    fn new(volume: PersistentVolume) -> Self {
        let marks =
            Marks { namespaces: vec![], stuck_key: "stuck".into(), consent_key: "consent".into() };
        let claim: PersistentVolumeClaim =
            object(json!({"metadata": {"name": "data", "uid": "u"}}));
        let pod = object(
            json!({"metadata": {"name": "db"}, "spec": {"nodeName": "home", "containers": []}}),
        );
        let nodes = vec![node("home", "True", 0), node("other", "True", 0)];
        Self {
            settings: RemediationSettings { marks, budget: 1, is_dry_run: false },
            world: World { nodes, history: History::default(), fencings: vec![], missing: vec![] },
            case: Case { claim, volume: Some(volume), pods: vec![pod] },
            truth: Truth::default(),
            status: "True",
            is_other_down: false,
            is_watching: true,
            clock: 0,
        }
    }

    /// Returns whether something was deleted.
    fn play(&mut self, happening: Happening) -> bool {
        self.clock += 1;
        let now = Timestamp::from_second(self.clock).ok();
        let Self { world, truth, .. } = self;
        match happening {
            Happening::Flip => {
                *truth = Truth { is_down: !truth.is_down, ..Truth::default() };
                let status = if truth.is_down { "False" } else { "True" };
                self.set_status(status);
            }
            Happening::Waver => match self.status {
                "False" => self.set_status("Unknown"),
                "Unknown" => self.set_status("False"),
                _ => {}
            },
            Happening::Restart => (world.history, self.is_watching) = (History::default(), false),
            Happening::FlipOther => {
                self.is_other_down ^= true;
                let status = if self.is_other_down { "Unknown" } else { "True" };
                world.nodes[1] = node("other", status, self.clock);
            }
            Happening::StartFencing => {
                truth.fencings.push(self.clock.to_string());
                world.fencings.push(Fencing {
                    name: "home-x7k2p".into(),
                    uid: self.clock.to_string(),
                    node: "home".into(),
                    is_complete: false,
                    created: now,
                });
            }
            Happening::CompleteFencing => {
                if let Some(fencing) = world.fencings.iter_mut().find(|it| !it.is_complete) {
                    fencing.is_complete = true;
                    truth.is_fenced |= truth.fencings.contains(&fencing.uid);
                }
            }
            Happening::EndFencing => {
                world.fencings.clear();
                truth.is_fenced = false;
            }
            Happening::Consent(word) => {
                self.case.claim.annotations_mut().insert("consent".into(), word.into());
                truth.has_consented = truth.was_asked && word == "true";
            }
            Happening::FlipPrerequisite => {
                world.missing = if world.missing.is_empty() { vec!["Kind"] } else { vec![] };
            }
            Happening::Scan => return self.scan(),
        }
        false
    }

    fn set_status(&mut self, status: &'static str) {
        self.status = status;
        self.world.nodes[0] = node("home", status, self.clock);
        if self.is_watching {
            self.world.history.follow(&self.world.nodes[0]);
        }
    }

    fn scan(&mut self) -> bool {
        self.world.history.settle(&self.world.nodes);
        self.is_watching = true;
        match decide(&self.settings, &self.world, &self.case) {
            Verdict::Mark(mark) => self.set_mark(Some(mark)),
            Verdict::Renew(mark) => {
                self.case.claim.annotations_mut().insert(OUTAGE_ANNOTATION.into(), mark.outage);
            }
            Verdict::Unmark(_) => self.set_mark(None),
            Verdict::DeleteClaim { .. } => {
                self.case.claim.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
                return true;
            }
            Verdict::DeletePods { .. } => {
                assert!(self.case.claim.metadata.deletion_timestamp.is_some());
                return true;
            }
            Verdict::Healthy | Verdict::NotLocal(_) | Verdict::Hold { .. } => {}
        }
        assert!(self.truth.is_down || !self.settings.marks.is_marked(&self.case.claim));
        false
    }

    fn set_mark(&mut self, mark: Option<Mark>) {
        (self.truth.was_asked, self.truth.has_consented) = (mark.is_some(), false);
        self.case.claim.metadata.annotations = mark.map(|Mark { node, outage }| {
            [("stuck".into(), node), (OUTAGE_ANNOTATION.into(), outage)].into()
        });
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(4422),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn nothing_is_deleted_without_fencing_fresh_consent_and_locality(
        (volume, is_local) in prop_oneof![Just(volumes().remove(0)), proptest::sample::select(volumes())],
        happenings in proptest::collection::vec(happening(), 0..80),
    ) {
        let mut story = Story::new(volume);
        for happening in happenings {
            if story.play(happening) {
                let truth = &story.truth;
                prop_assert!(is_local && truth.is_down && truth.is_fenced && truth.has_consented, "{truth:?}");
                prop_assert!(!story.is_other_down && story.world.missing.is_empty());
            }
        }
    }
}

/// Without this, a decision that never deletes would pass.
#[test]
fn the_handshake_deletes_exactly_the_local_claims() {
    use Happening::{CompleteFencing, Consent, Flip, Scan, StartFencing};
    for (volume, is_local) in volumes() {
        let mut story = Story::new(volume.clone());
        let steps = [Flip, StartFencing, Scan, Consent("true"), Scan, CompleteFencing, Scan, Scan];
        let deletes = steps.map(|happening| story.play(happening));
        let expected = [false, false, false, false, false, false, is_local, is_local];
        assert_eq!(deletes, expected, "{volume:?}");
    }
}

#[test]
fn an_outage_goes_on_while_the_node_is_known_never_to_have_been_ready() {
    use Happening::{CompleteFencing, Consent, Flip, Restart, Scan, StartFencing, Waver};
    for (meanwhile, is_deleted) in [
        (&[Waver][..], true),
        (&[Waver, Waver], true),
        (&[Waver, Scan, Restart], true),
        (&[Restart, Scan, Waver], true),
        (&[Waver, Scan, Restart, Scan, Waver], true),
        (&[Restart, Waver], false),
        (&[Flip, Flip, Waver], false),
    ] {
        let mut story = Story::new(volumes().remove(0).0);
        let steps = [&[Flip, StartFencing, Scan, Consent("true")], meanwhile, &[CompleteFencing]];
        steps.concat().into_iter().for_each(|happening| _ = story.play(happening));
        assert_eq!([Scan; 2].map(|scan| story.play(scan))[1], is_deleted, "{meanwhile:?}");
    }
}
