//! A status condition, in the shape that `kubectl wait` reads.

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE_BYTES: usize = 1024;

/// One aspect of the object's state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Which aspect.
    pub r#type: String,
    /// Whether it holds.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// Why, as one word in CamelCase.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

impl Condition {
    /// `holds` is `None` for unknown. It keeps the time of the one in `before` that has its status.
    pub fn new(
        kind: &str,
        holds: Option<bool>,
        reason: &str,
        message: &str,
        before: &[Self],
    ) -> Self {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = before.iter().find(|it| it.r#type == kind && it.status == status);
        Self {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
            last_transition_time: unchanged.map_or_else(
                || format!("{:.0}", Timestamp::now()),
                |it| it.last_transition_time.clone(),
            ),
        }
    }
}
