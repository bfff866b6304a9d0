//! A client's calls and connections at one moment.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Lane;

/// How far a call has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// In the queue.
    Waiting,
    /// It has a place in the pool.
    Sent,
    /// It will get the reply to an identical call, which was sent while it waited.
    Shared,
    /// Nobody waits for it, but it occupies a connection until its handler ends.
    Abandoned,
}

/// A call that is not finished.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CallInfo {
    /// Its method.
    pub method: Arc<str>,
    /// Its own lane.
    pub lane: Lane,
    /// How far it has come.
    pub stage: Stage,
    /// The time since it arrived.
    pub age: Duration,
}

/// The pool at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Snapshot {
    /// The unfinished calls, oldest first.
    pub calls: Vec<CallInfo>,
    /// Connections that are kept for the next call.
    pub idle_connections: usize,
    /// Whether abandoned calls occupy every connection that a normal call could have.
    pub is_wedged: bool,
}

impl Snapshot {
    /// The number of calls at `stage`.
    pub fn count(&self, stage: Stage) -> usize {
        self.calls.iter().filter(|call| call.stage == stage).count()
    }

    /// The connections that the pool holds, idle or not.
    pub fn open_connections(&self) -> usize {
        self.idle_connections + self.count(Stage::Sent) + self.count(Stage::Abandoned)
    }
}
