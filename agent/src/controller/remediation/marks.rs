//! The annotations of the handshake.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ListParams, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::record::{FORMAT_VERSION, Mark, Record};
use crate::base::formats::version_of;
use crate::base::settings::{Setting, Settings, Sources};
use crate::controller::keys::Key;
use crate::k8s::client::names::DnsLabel;
use crate::k8s::client::request::{Failure, patch_params, send};

const NAMESPACES: Setting = Setting::value(
    "remediate-namespaces",
    "NAMES",
    "The namespaces whose local claims the controller frees from fenced workers",
);
const STUCK: Setting =
    Setting::value("stuck-annotation", "KEY", "The annotation that marks a claim as stuck")
        .default("remediation.openstack.org/pvc-stuck-on-node");
const CONSENT: Setting = Setting::value(
    "consent-annotation",
    "KEY",
    "The annotation that an operator sets to true, to let a stuck claim be deleted",
)
.default("remediation.openstack.org/safe-to-delete");

/// The outage that the mark, and any consent that follows, is for.
const OUTAGE_ANNOTATION: &str = "storage.simplyblock.io/stuck-in-outage";
/// The [`Record`], as JSON.
const RECORD_ANNOTATION: &str = "storage.simplyblock.io/stuck-record";
/// Each remediator signs its marks with an annotation of this name, under whatever prefix.
const REMEDIATOR_UID: &str = "remediator-uid";

/// Annotations to set, or with `None` to remove.
pub type Changes<'a> = Vec<(&'a str, Option<String>)>;

/// Where the flags put marks, and what all marks are called.
#[derive(Debug)]
pub struct Marks {
    pub namespaces: Vec<String>,
    stuck_key: String,
    request_key: String,
    remediator_key: String,
    node_uid_key: String,
    consent_key: String,
    consent_id_key: String,
}

impl Settings for Marks {
    fn read(sources: &mut Sources) -> Self {
        let names: Vec<DnsLabel> = sources.optional(&NAMESPACES).unwrap_or_default();
        let mut namespaces: Vec<_> = names.into_iter().map(|DnsLabel(name)| name).collect();
        namespaces.sort();
        namespaces.dedup();
        let (Key(stuck_key), Key(consent_key)) = (sources.get(&STUCK), sources.get(&CONSENT));
        let marks = Self::new(namespaces, stuck_key, consent_key);
        let mut seen = HashSet::new();
        if let Some(key) = marks.keys().into_iter().find(|key| !seen.insert(*key)) {
            sources.complain(format!(
                "--stuck-annotation and --consent-annotation give {key} two meanings"
            ));
        }
        marks
    }
}

impl Marks {
    /// The other keys of each side take the prefix of its first.
    pub fn new(namespaces: Vec<String>, stuck_key: String, consent_key: String) -> Self {
        let beside = |key: &str, name| format!("{}{name}", key.trim_end_matches(|it| it != '/'));
        Self {
            namespaces,
            request_key: beside(&stuck_key, "request-id"),
            remediator_key: beside(&stuck_key, REMEDIATOR_UID),
            node_uid_key: beside(&stuck_key, "fencing-node-uid"),
            consent_id_key: beside(&consent_key, "consent-id"),
            stuck_key,
            consent_key,
        }
    }

    pub fn keys(&self) -> Vec<&str> {
        self.replacement(None).into_iter().map(|(key, _)| key).collect()
    }

    /// Whether the claim has anybody's mark, or a part of one.
    pub fn is_marked(&self, claim: &PersistentVolumeClaim) -> bool {
        let keys = [&*self.stuck_key, OUTAGE_ANNOTATION, RECORD_ANNOTATION];
        keys.iter().any(|key| annotation(claim, key).is_some())
    }

    /// Whether the claim's operator has been asked for consent, on account of `node`.
    pub fn is_stuck_on(&self, claim: &PersistentVolumeClaim, node: &str) -> bool {
        annotation(claim, &self.stuck_key) == Some(node)
    }

    pub fn request<'a>(&self, claim: &'a PersistentVolumeClaim) -> Option<&'a str> {
        annotation(claim, &self.request_key).filter(|id| !id.is_empty())
    }

    /// Whether the operator has said yes to anything at all.
    pub fn has_answer(&self, claim: &PersistentVolumeClaim) -> bool {
        annotation(claim, &self.consent_key) == Some("true")
    }

    /// What the operator has yet to do, or `None` if it consents to the claim's request.
    pub fn missing_consent(
        &self,
        claim: &PersistentVolumeClaim,
        accepts_bare: bool,
    ) -> Option<String> {
        let Self { consent_key, consent_id_key, request_key, .. } = self;
        if !self.has_answer(claim) {
            return Some(format!("its operator has not set {consent_key}=true"));
        }
        match annotation(claim, consent_id_key) {
            None if accepts_bare => None,
            None => Some(format!(
                "its operator has set no {consent_id_key}; an older one needs acceptBareConsent"
            )),
            id if id == self.request(claim) => None,
            _ => Some(format!("its {consent_id_key} is not its {request_key}")),
        }
    }

    /// Writes `mark`, and leaves consent as it is.
    pub fn renewal(&self, mark: Option<&Mark>) -> Changes<'_> {
        let record = mark.map(|mark| &mark.record);
        let asked = record.filter(|record| record.request.is_some());
        let signed = asked.filter(|record| record.remediator.is_some());
        vec![
            (OUTAGE_ANNOTATION, mark.map(|mark| mark.outage.clone())),
            (RECORD_ANNOTATION, record.map(|record| json!(record).to_string())),
            (&self.stuck_key, asked.map(|record| record.node.clone())),
            (&self.request_key, asked.and_then(|record| record.request.clone())),
            (&self.remediator_key, signed.and_then(|record| record.remediator.clone())),
            (&self.node_uid_key, signed.map(|record| record.node_uid.clone())),
        ]
    }

    /// Writes or removes the mark, and removes consent: any beside a mark was given after that mark.
    pub fn replacement(&self, mark: Option<&Mark>) -> Changes<'_> {
        let consent = [(&*self.consent_key, None), (&*self.consent_id_key, None)];
        self.renewal(mark).into_iter().chain(consent).collect()
    }

    pub fn shows(&self, claim: &PersistentVolumeClaim, mark: &Mark) -> bool {
        self.renewal(Some(mark)).iter().all(|(key, it)| annotation(claim, key) == it.as_deref())
    }

    /// The claims with a mark of the flags or of any resource of our kind: all, or those on `node`.
    pub async fn find(
        &self,
        client: &Client,
        node: Option<&str>,
    ) -> Result<Vec<PersistentVolumeClaim>, Failure> {
        let mut found = Vec::new();
        for namespace in &self.namespaces {
            found.extend(send(claims(client, namespace).list(&ListParams::default())).await?);
        }
        found.retain(|claim| {
            let is_on = |node| {
                self.is_stuck_on(claim, node) || record(claim).is_some_and(|it| it.node == node)
            };
            self.is_marked(claim)
                && other_remediator(claim, signer(claim).as_deref()).is_none()
                && node.is_none_or(is_on)
        });
        Ok(found)
    }
}

/// Makes the `changes`, if the claim is still as it was read.
pub async fn annotate(
    client: &Client,
    claim: &PersistentVolumeClaim,
    changes: Changes<'_>,
) -> Result<(), Failure> {
    let annotations = serde_json::Value::from_iter(changes);
    let metadata = json!({"resourceVersion": claim.resource_version(), "annotations": annotations});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    let claims = claims(client, &claim.namespace().unwrap_or_default());
    send(claims.patch(&claim.name_any(), &patch_params(), &patch)).await.map(drop)
}

pub fn outage(claim: &PersistentVolumeClaim) -> Option<&str> {
    annotation(claim, OUTAGE_ANNOTATION)
}

pub fn record(claim: &PersistentVolumeClaim) -> Option<Record> {
    Record::read(annotation(claim, RECORD_ANNOTATION)?)
}

/// The uid of the PodRemediator of our kind that has marked the claim.
pub fn signer(claim: &PersistentVolumeClaim) -> Option<String> {
    record(claim)?.remediator
}

/// How the claim tells that it belongs to another remediator than the resource `own`.
pub fn other_remediator(claim: &PersistentVolumeClaim, own: Option<&str>) -> Option<String> {
    let version = annotation(claim, RECORD_ANNOTATION).and_then(|it| version_of(it.as_bytes()));
    if let Some(version) = version.filter(|version| *version > FORMAT_VERSION.into()) {
        return Some(format!("a newer controller wrote {RECORD_ANNOTATION} in version {version}"));
    }
    let signatures = (claim.annotations().iter())
        .filter(|(key, _)| key.rsplit('/').next() == Some(REMEDIATOR_UID))
        .map(|(key, uid)| (key.as_str(), uid.clone()));
    let mut all = signatures.chain(signer(claim).map(|uid| ("the remediator of its record", uid)));
    all.find(|(_, uid)| Some(uid.as_str()) != own).map(|(key, uid)| format!("{key} is {uid:?}"))
}

fn annotation<'a>(claim: &'a PersistentVolumeClaim, key: &str) -> Option<&'a str> {
    claim.annotations().get(key).map(String::as_str)
}

pub(super) fn claims(client: &Client, namespace: &str) -> Api<PersistentVolumeClaim> {
    Api::namespaced(client.clone(), namespace)
}

/// Such as `db/data-0`.
pub fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
