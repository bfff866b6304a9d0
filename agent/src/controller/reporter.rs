//! Explains what the controller does, and what it does not, in the log and in Events.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::ObjectReference;

use super::ops::SharedStatus;
use crate::k8s::publish::events::{Events, Note};

pub struct Reporter {
    events: Events,
    status: SharedStatus,
}

impl Reporter {
    pub fn new(events: Events, status: SharedStatus) -> Self {
        Self { events, status }
    }

    pub async fn announce(&self, object: ObjectReference, note: Note) {
        note.log();
        self.status.count_event(&note.reason);
        self.events.publish(object, note).await;
    }
}

/// Holds back what the pass before has said already.
#[derive(Default)]
pub struct RepeatFilter {
    earlier: HashSet<String>,
    current: HashSet<String>,
}

impl RepeatFilter {
    pub fn is_new(&mut self, object: &ObjectReference, note: &Note) -> bool {
        let key = format!("{:?} {} {}", object.uid, note.reason, note.message);
        let was_said = self.earlier.contains(&key);
        self.current.insert(key) && !was_said
    }

    /// What this pass has not repeated counts as new when it comes back.
    pub fn end_pass(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }
}
