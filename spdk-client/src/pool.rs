//! Decides whose turn it is, and accounts for every connection to SPDK.
//!
//! Each call holds a [`Ticket`] from its arrival until SPDK is done with it.
//! Dropping the ticket gives back whatever it held, at any stage.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::connection::Connection;
use crate::{Config, NotSent};

/// Connections for calls. With the monitor's that makes 56 of SPDK's 64,
/// which leaves some for its other clients.
pub(crate) const MAX_CONNECTIONS: usize = 55;

/// How far a call has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// In the queue.
    Waiting,
    /// It has a place in the pool.
    Sent,
    /// Nobody waits for it, but it occupies a connection until its handler ends.
    Abandoned,
}

/// A call that is not finished.
#[derive(Debug, Clone)]
pub struct CallInfo {
    /// Its method.
    pub method: Arc<str>,
    /// How far it has come.
    pub stage: Stage,
    /// The time since it arrived.
    pub age: Duration,
}

/// The pool at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The unfinished calls, oldest first.
    pub calls: Vec<CallInfo>,
    /// Connections that are kept for the next call.
    pub idle_connections: usize,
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

#[derive(Debug)]
pub(crate) struct Pool(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    size: usize,
    max_waiting: usize,
    paused: bool,
    next_id: u64,
    calls: BTreeMap<u64, Call>,
    /// Ids rise, so the first has waited longest.
    queue: BTreeSet<u64>,
    sent: usize,
    abandoned: usize,
    idle: Vec<Connection>,
}

#[derive(Debug)]
struct Call {
    method: Arc<str>,
    arrived: Instant,
    stage: Stage,
    waker: Option<Waker>,
}

impl Pool {
    pub fn new(config: &Config) -> Arc<Self> {
        let size = config.pool_size.max(1);
        Arc::new(Self(Mutex::new(State {
            size,
            max_waiting: config.max_waiting,
            ..State::default()
        })))
    }

    pub fn enqueue(self: &Arc<Self>, method: Arc<str>) -> Result<Ticket, NotSent> {
        let mut state = self.0.lock();
        if state.queue.len() >= state.max_waiting && !state.has_room() {
            return Err(NotSent::QueueFull(state.queue.len()));
        }
        let id = state.next_id;
        state.next_id += 1;
        let call = Call { method, arrived: Instant::now(), stage: Stage::Waiting, waker: None };
        state.calls.insert(id, call);
        state.queue.insert(id);
        state.dispatch();
        Ok(Ticket { pool: Arc::clone(self), id })
    }

    pub fn set_paused(&self, paused: bool) {
        let mut state = self.0.lock();
        state.paused = paused;
        state.dispatch();
    }

    pub fn is_paused(&self) -> bool {
        self.0.lock().paused
    }

    /// A kept connection that is still good. Dead ones are closed on the way.
    pub fn take_idle(&self) -> Option<Connection> {
        std::iter::from_fn(|| self.0.lock().idle.pop()).find(Connection::is_usable)
    }

    pub fn keep(&self, connection: Connection) {
        self.0.lock().idle.push(connection);
    }

    pub fn close_idle(&self) {
        self.0.lock().idle.clear();
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.0.lock();
        let describe = |call: &Call| CallInfo {
            method: Arc::clone(&call.method),
            stage: call.stage,
            age: call.arrived.elapsed(),
        };
        Snapshot {
            calls: state.calls.values().map(describe).collect(),
            idle_connections: state.idle.len(),
        }
    }
}

impl State {
    /// A call opens a connection only when none is idle, so idle ones need no counting.
    fn has_room(&self) -> bool {
        !self.paused && self.sent < self.size && self.sent + self.abandoned < MAX_CONNECTIONS
    }

    fn dispatch(&mut self) {
        while self.has_room()
            && let Some(&id) = self.queue.first()
        {
            self.advance(id, Some(Stage::Sent));
        }
    }

    /// Moves a call to its next stage, or with `None` forgets it.
    fn advance(&mut self, id: u64, next: Option<Stage>) {
        let Some(mut call) = self.calls.remove(&id) else { return };
        match call.stage {
            Stage::Waiting => drop(self.queue.remove(&id)),
            Stage::Sent => self.sent -= 1,
            Stage::Abandoned => self.abandoned -= 1,
        }
        let Some(stage) = next else { return };
        match stage {
            Stage::Waiting => drop(self.queue.insert(id)),
            Stage::Sent => self.sent += 1,
            Stage::Abandoned => self.abandoned += 1,
        }
        call.stage = stage;
        if let Some(waker) = call.waker.take() {
            waker.wake();
        }
        self.calls.insert(id, call);
    }
}

/// One call's claim on the pool.
#[derive(Debug)]
pub(crate) struct Ticket {
    pool: Arc<Pool>,
    id: u64,
}

impl Ticket {
    /// Waits for a place in the pool.
    pub async fn turn(&self) {
        poll_fn(|context| match self.pool.0.lock().calls.get_mut(&self.id) {
            Some(call) if call.stage == Stage::Waiting => {
                call.waker = Some(context.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        })
        .await;
    }

    /// Goes back to the queue, ahead of later arrivals.
    pub fn requeue(&self) {
        self.advance(Some(Stage::Waiting));
    }

    /// Frees the place, but goes on counting the connection.
    pub fn abandon(&self) {
        self.advance(Some(Stage::Abandoned));
    }

    /// Ends the call, and keeps its connection for the next.
    pub fn finish(self, connection: Connection) {
        self.pool.keep(connection);
    }

    fn advance(&self, next: Option<Stage>) {
        let mut state = self.pool.0.lock();
        state.advance(self.id, next);
        state.dispatch();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.advance(None);
    }
}
