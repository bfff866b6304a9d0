//! The annotations of the handshake.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ListParams, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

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

/// Beside the stuck mark: the outage that it, and any consent that follows, is for.
pub const OUTAGE_ANNOTATION: &str = "storage.simplyblock.io/stuck-in-outage";
/// Other remediators sign their marks with an annotation of this name. We never write it.
const REMEDIATOR_UID: &str = "remediator-uid";

/// Where our marks are, and what they are called.
#[derive(Debug)]
pub struct Marks {
    pub namespaces: Vec<String>,
    pub stuck_key: String,
    pub consent_key: String,
}

/// Says that a claim is stuck.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    pub node: String,
    pub outage: String,
}

impl Settings for Marks {
    fn read(sources: &mut Sources) -> Self {
        let names: Vec<DnsLabel> = sources.optional(&NAMESPACES).unwrap_or_default();
        let mut namespaces: Vec<_> = names.into_iter().map(|DnsLabel(name)| name).collect();
        namespaces.sort();
        namespaces.dedup();
        let (Key(stuck_key), Key(consent_key)) = (sources.get(&STUCK), sources.get(&CONSENT));
        if stuck_key == consent_key || [&*stuck_key, &*consent_key].contains(&OUTAGE_ANNOTATION) {
            sources.complain(format!(
                "--stuck-annotation, --consent-annotation and {OUTAGE_ANNOTATION} must all differ"
            ));
        }
        Self { namespaces, stuck_key, consent_key }
    }
}

impl Marks {
    pub fn keys(&self) -> [&str; 3] {
        [&self.stuck_key, OUTAGE_ANNOTATION, &self.consent_key]
    }

    /// Whether the claim has a mark of ours, or a part of one.
    pub fn is_marked(&self, claim: &PersistentVolumeClaim) -> bool {
        let keys = [&*self.stuck_key, OUTAGE_ANNOTATION];
        keys.iter().any(|key| annotation(claim, key).is_some()) && other_remediator(claim).is_none()
    }

    /// The outage for which the claim is marked as stuck on `node`.
    pub fn outage_on<'a>(&self, claim: &'a PersistentVolumeClaim, node: &str) -> Option<&'a str> {
        annotation(claim, OUTAGE_ANNOTATION)
            .filter(|_| annotation(claim, &self.stuck_key) == Some(node))
    }

    pub fn has_consent(&self, claim: &PersistentVolumeClaim) -> bool {
        annotation(claim, &self.consent_key) == Some("true")
    }

    /// Sets or removes the mark, if the claim is still as it was read.
    ///
    /// The same write removes any consent, so consent beside a mark was given after that mark.
    pub async fn set(
        &self,
        client: &Client,
        claim: &PersistentVolumeClaim,
        mark: Option<&Mark>,
    ) -> Result<(), Failure> {
        let annotations = json!({
            &self.stuck_key: mark.map(|mark| &mark.node),
            OUTAGE_ANNOTATION: mark.map(|mark| &mark.outage),
            &self.consent_key: null,
        });
        annotate(client, claim, annotations).await
    }

    /// The marked claims: all, or those that are stuck on `node`.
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
            self.is_marked(claim) && (node.is_none() || annotation(claim, &self.stuck_key) == node)
        });
        Ok(found)
    }
}

/// Gives a mark its outage's present id, if the claim is still as it was read.
pub async fn renew(
    client: &Client,
    claim: &PersistentVolumeClaim,
    mark: &Mark,
) -> Result<(), Failure> {
    annotate(client, claim, json!({OUTAGE_ANNOTATION: mark.outage})).await
}

async fn annotate(
    client: &Client,
    claim: &PersistentVolumeClaim,
    annotations: Value,
) -> Result<(), Failure> {
    let metadata = json!({"resourceVersion": claim.resource_version(), "annotations": annotations});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    let claims = claims(client, &claim.namespace().unwrap_or_default());
    send(claims.patch(&claim.name_any(), &patch_params(), &patch)).await.map(drop)
}

/// The key and value by which another remediator has made the claim its own.
pub fn other_remediator(claim: &PersistentVolumeClaim) -> Option<(&String, &String)> {
    claim.annotations().iter().find(|(key, _)| key.rsplit('/').next() == Some(REMEDIATOR_UID))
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
