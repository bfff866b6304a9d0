//! `PodRemediator`: where the controller frees local claims from fenced workers, and how.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;

pub const FINALIZER: &str = "node-agent.storage.simplyblock.io/remove-marks";
/// What both Go and `humantime` read.
const DURATION: &str = r"^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$";

/// Where claims are freed, and on what terms.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "node-agent.storage.simplyblock.io",
    version = "v1alpha1",
    kind = "PodRemediator",
    namespaced,
    status = "PodRemediatorStatus",
    derive = "PartialEq",
    doc = "Frees local claims from fenced workers. It counts only in the controller's namespace.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".status.mode"}"#,
    printcolumn = r#"{"name": "Namespaces", "type": "string", "jsonPath": ".status.namespaces"}"#,
    printcolumn = r#"{"name": "Waiting", "type": "integer", "jsonPath": ".status.waitingClaims"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct PodRemediatorSpec {
    /// Whose claims it frees. If empty, those in its own namespace.
    #[schemars(
        length(max = 256),
        inner(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")),
        extend("x-kubernetes-list-type" = "set")
    )]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "namespaces cannot be changed: create another PodRemediator",
    }]))]
    pub namespaces: Vec<String>,
    /// Only report what it would do.
    pub dry_run: bool,
    /// Mark and delete nothing, and remove its marks and the consent beside them.
    pub disabled: bool,
    /// Mark claims and keep consent, but start no delete.
    pub remediation_paused: bool,
    /// It stops while more Nodes than this are not ready.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_unhealthy_nodes: i32,
    /// Take safe-to-delete without a consent-id as consent, as older operators give it.
    pub accept_bare_consent: bool,
    /// How often it looks again while a claim waits.
    #[schemars(length(max = 48), pattern(DURATION))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "duration(self) >= duration('1s')",
        "message": "must be at least 1s",
    }]))]
    pub consent_poll_interval: String,
    /// How often it looks again while none does.
    #[schemars(length(max = 48), pattern(DURATION))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "duration(self) >= duration('1s')",
        "message": "must be at least 1s",
    }]))]
    pub periodic_poll_interval: String,
}

impl Default for PodRemediatorSpec {
    fn default() -> Self {
        Self {
            namespaces: Vec::new(),
            dry_run: true,
            disabled: false,
            remediation_paused: false,
            max_unhealthy_nodes: 1,
            accept_bare_consent: false,
            consent_poll_interval: "2m".into(),
            periodic_poll_interval: "5m".into(),
        }
    }
}

/// What the controller found in its last scan.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodRemediatorStatus {
    /// The generation of the spec that the scan went by.
    pub observed_generation: i64,
    /// Active, Paused, DryRun or Disabled.
    pub mode: String,
    /// The namespaces that it covers, with commas between them.
    pub namespaces: String,
    /// How many claims on a failed Node wait for something.
    pub waiting_claims: i32,
    /// Where it may have marks. It cannot be deleted while one of these cannot be read.
    pub marked_namespaces: Vec<String>,
    /// InputReady says that medik8s is set up, and Ready that nothing is in the way.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
