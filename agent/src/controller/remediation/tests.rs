//! Plays out random histories of a claim against the decision, and keeps the truth by itself.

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
use super::marks::{Mark, Marks, OUTAGE_ANNOTATION};

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// `home` is alone in its zone, and the other's host name label is `home`.
fn node(name: &str, is_ready: bool, since: i64) -> Node {
    let host = if name == "home" { "h" } else { "home" };
    let labels = json!({HOSTNAME: host, ZONE: host, "topology.lvms.io/node": host, "rack": "r"});
    let ready = json!({
        "type": "Ready",
        "status": if is_ready { "True" } else { "Unknown" },
        "lastTransitionTime": Timestamp::from_second(since).unwrap(),
    });
    object(json!({"metadata": {"name": name, "labels": labels}, "status": {"conditions": [ready]}}))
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
    FlipOther,
    StartFencing,
    CompleteFencing,
    EndFencing,
    Consent(&'static str),
    FlipPrerequisite,
    /// The controller looks. It misses all that happens in between, as if it were down.
    Scan,
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        3 => Just(Happening::Flip),
        1 => Just(Happening::FlipOther),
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

struct History {
    settings: RemediationSettings,
    world: World,
    case: Case,
    truth: Truth,
    is_other_down: bool,
    clock: i64,
}

impl History {
    fn new(volume: PersistentVolume) -> Self {
        let marks =
            Marks { namespaces: vec![], stuck_key: "stuck".into(), consent_key: "consent".into() };
        let claim: PersistentVolumeClaim =
            object(json!({"metadata": {"name": "data", "uid": "u"}}));
        let pod = object(
            json!({"metadata": {"name": "db"}, "spec": {"nodeName": "home", "containers": []}}),
        );
        let nodes = vec![node("home", true, 0), node("other", true, 0)];
        Self {
            settings: RemediationSettings { marks, budget: 1, is_dry_run: false },
            world: World { nodes, fencings: vec![], missing: vec![] },
            case: Case { claim, volume: Some(volume), pods: vec![pod] },
            truth: Truth::default(),
            is_other_down: false,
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
                world.nodes[0] = node("home", !truth.is_down, self.clock);
            }
            Happening::FlipOther => {
                self.is_other_down ^= true;
                world.nodes[1] = node("other", !self.is_other_down, self.clock);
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

    fn scan(&mut self) -> bool {
        match decide(&self.settings, &self.world, &self.case) {
            Verdict::Mark(mark) => self.set_mark(Some(mark)),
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
        let mut history = History::new(volume);
        for happening in happenings {
            if history.play(happening) {
                let truth = &history.truth;
                prop_assert!(is_local && truth.is_down && truth.is_fenced && truth.has_consented, "{truth:?}");
                prop_assert!(!history.is_other_down && history.world.missing.is_empty());
            }
        }
    }
}

/// Without this, a decision that never deletes would pass.
#[test]
fn the_handshake_deletes_exactly_the_local_claims() {
    use Happening::{CompleteFencing, Consent, Flip, Scan, StartFencing};
    for (volume, is_local) in volumes() {
        let mut history = History::new(volume.clone());
        let steps = [Flip, StartFencing, Scan, Consent("true"), Scan, CompleteFencing, Scan, Scan];
        let deletes = steps.map(|happening| history.play(happening));
        let expected = [false, false, false, false, false, false, is_local, is_local];
        assert_eq!(deletes, expected, "{volume:?}");
    }
}
