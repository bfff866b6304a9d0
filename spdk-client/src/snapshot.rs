//! A client's calls and connections at one moment.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Lane;

/// How far a call has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// In the queue, or waiting for SPDK to take a connection.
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

/// Why a normal call would not get through now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Blockage {
    /// By this client's abandoned calls.
    #[error("wedged: calls that SPDK has not finished occupy all connections")]
    Abandoned,
    /// By whatever fills SPDK's connections, which this client cannot count.
    #[error(
        "wedged: SPDK takes no more connections; unfinished calls or other clients occupy them all"
    )]
    NoConnection,
    /// By calls whose callers still wait.
    #[error("blocked: every normal place has a call that SPDK has not answered for seconds")]
    SlowCalls,
}

/// The pool at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Snapshot {
    /// The unfinished calls, oldest first.
    pub calls: Vec<CallInfo>,
    /// Connections that are kept for the next call.
    pub idle_connections: usize,
    /// Connections that SPDK has not answered on yet.
    pub new_connections: usize,
    /// Whether unfinished calls, of any client, occupy every connection that a normal call could have.
    pub is_wedged: bool,
    /// What keeps normal calls from getting through, if anything does.
    pub blockage: Option<Blockage>,
}

impl Snapshot {
    /// The number of calls at `stage`.
    pub fn count(&self, stage: Stage) -> usize {
        self.calls.iter().filter(|call| call.stage == stage).count()
    }

    /// The connections that the pool holds, idle or not.
    pub fn open_connections(&self) -> usize {
        self.idle_connections
            + self.new_connections
            + self.count(Stage::Sent)
            + self.count(Stage::Abandoned)
    }
}
