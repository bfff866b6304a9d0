//! The annotations of the handshake.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ListParams, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::controller::keys::Key;
use crate::k8s::names::DnsLabel;
use crate::k8s::request::{Failure, patch_params, send};
use crate::settings::{Setting, Settings, Sources};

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

    /// Whether the claim has a mark, or a part of one.
    pub fn is_marked(&self, claim: &PersistentVolumeClaim) -> bool {
        [&*self.stuck_key, OUTAGE_ANNOTATION].iter().any(|key| annotation(claim, key).is_some())
    }

    pub fn has(&self, claim: &PersistentVolumeClaim, mark: &Mark) -> bool {
        annotation(claim, &self.stuck_key) == Some(&mark.node)
            && annotation(claim, OUTAGE_ANNOTATION) == Some(&mark.outage)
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
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": claim.resource_version(),
            "annotations": {
                &self.stuck_key: mark.map(|mark| &mark.node),
                OUTAGE_ANNOTATION: mark.map(|mark| &mark.outage),
                &self.consent_key: null,
            },
        }}));
        let claims = claims(client, &claim.namespace().unwrap_or_default());
        send(claims.patch(&claim.name_any(), &patch_params(), &patch)).await.map(drop)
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
