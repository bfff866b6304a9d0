//! Explains what the controller does, and what it does not, in the log and in Events.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::ObjectReference;

use super::ops::Board;
use crate::k8s::events::{Events, Note};

pub struct Reporter {
    events: Events,
    board: Board,
}

impl Reporter {
    pub fn new(events: Events, board: Board) -> Self {
        Self { events, board }
    }

    pub async fn announce(&self, object: ObjectReference, note: Note) {
        note.log();
        self.board.count_event(&note.reason);
        self.events.publish(object, note).await;
    }
}

/// Tells news from what the pass before has said already.
#[derive(Default)]
pub struct News {
    earlier: HashSet<String>,
    current: HashSet<String>,
}

impl News {
    pub fn is_new(&mut self, object: &ObjectReference, note: &Note) -> bool {
        let key = format!("{:?} {} {}", object.uid, note.reason, note.message);
        let was_said = self.earlier.contains(&key);
        self.current.insert(key) && !was_said
    }

    /// What this pass has not repeated is news again when it comes back.
    pub fn end_pass(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }
}
