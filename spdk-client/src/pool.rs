//! Decides whose turn it is, and accounts for every connection to SPDK.
//!
//! Each call holds a [`Ticket`] from its arrival until SPDK is done with it.
//! Dropping the ticket gives back whatever it held, at any stage.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::exchange::{Addressee, Pending};
use crate::lanes::{Capacity, Kind};
use crate::{CallInfo, Class, Config, Lane, NotSent, Request, Snapshot, Stage};

#[derive(Debug)]
pub(crate) struct Pool(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    capacity: Capacity,
    max_waiting: usize,
    holds: bool,
    spdk_answers: bool,
    is_retired: bool,
    next_id: u64,
    calls: BTreeMap<u64, Call>,
    /// Ids rise, so the first of each queue has waited longest.
    queues: BTreeMap<Kind, BTreeSet<u64>>,
    idle: Vec<Connection>,
}

#[derive(Debug)]
struct Call {
    request: Request,
    kind: Kind,
    arrived: Instant,
    reply_by: Instant,
    progress: Progress,
    waker: Option<Waker>,
}

#[derive(Debug)]
enum Progress {
    Waiting,
    Placed(Lane),
    /// Until its caller picks the pending reply up.
    Sharing(Option<Pending>),
    Abandoned,
}

/// The end of a call's wait.
pub(crate) enum Turn {
    Send,
    Share(Pending),
}

/// Divides the calls that have arrived by now from later ones.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl Pool {
    pub fn new(config: &Config) -> Arc<Self> {
        let (capacity, max_waiting) = (Capacity::new(config), config.max_waiting);
        Arc::new(Self(Mutex::new(State {
            capacity,
            max_waiting,
            spdk_answers: true,
            ..State::default()
        })))
    }

    pub fn enqueue(
        self: &Arc<Self>,
        request: &Request,
        class: Class,
        reply_by: Instant,
    ) -> Result<Ticket, NotSent> {
        let kind = Kind::new(class, request.method());
        let mut state = self.0.lock();
        let waiting = state.queues.values().map(BTreeSet::len).sum();
        let in_its_lane = state.queues.iter().filter(|(other, _)| other.class.lane == class.lane);
        let in_its_lane = in_its_lane.map(|(_, queue)| queue.len()).sum();
        let is_exempt = state.place_for(&kind).is_some()
            || state.capacity.saves_a_seat(class.lane, in_its_lane);
        if waiting >= state.max_waiting && !is_exempt {
            return Err(NotSent::QueueFull(waiting));
        }
        let id = state.next_id;
        state.next_id += 1;
        let (request, arrived) = (request.clone(), Instant::now());
        state.insert(
            id,
            Call { request, kind, arrived, reply_by, progress: Progress::Waiting, waker: None },
        );
        state.dispatch();
        Ok(Ticket { pool: Arc::clone(self), id })
    }

    pub fn set_hold(&self, holds: bool) {
        self.change(|state| state.holds = holds);
    }

    pub fn holds(&self) -> bool {
        self.0.lock().holds
    }

    pub fn set_spdk_answers(&self, answers: bool) {
        self.change(|state| {
            state.spdk_answers = answers;
            state.idle.retain(|_| answers);
        });
    }

    pub fn is_paused(&self) -> bool {
        self.0.lock().is_paused()
    }

    pub fn retire(&self) {
        self.change(|state| {
            state.is_retired = true;
            state.idle.clear();
        });
    }

    /// A kept connection that is still good. Dead ones are closed on the way.
    pub fn take_idle(&self) -> Option<Connection> {
        std::iter::from_fn(|| self.0.lock().idle.pop()).find(Connection::is_usable)
    }

    pub fn keep(&self, connection: Connection) {
        let mut state = self.0.lock();
        if !state.is_retired {
            state.idle.push(connection);
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.0.lock().next_id)
    }

    /// Takes the calls out of the queue that can share the reply to `request`.
    ///
    /// `sent` must have been marked before the write: a later caller may have
    /// changed something that this reply does not show.
    pub fn gather_sharers(&self, request: &Request, sent: Mark) -> Vec<Addressee> {
        let mut state = self.0.lock();
        let queues = state.queues.iter().filter(|(kind, _)| kind.class.shareable);
        let sharers: Vec<_> = (queues.flat_map(|(_, queue)| queue.range(..sent.0)))
            .map(|id| (*id, &state.calls[id]))
            .filter(|(_, call)| call.request.as_bytes() == request.as_bytes())
            .map(|(id, call)| (id, call.reply_by))
            .collect();
        let share = |(id, reply_by)| {
            let (addressee, pending) = Addressee::new(reply_by);
            state.advance(id, Progress::Sharing(Some(pending)));
            addressee
        };
        sharers.into_iter().map(share).collect()
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.0.lock();
        let describe = |call: &Call| CallInfo {
            method: Arc::clone(call.request.method()),
            lane: call.kind.class.lane,
            stage: match call.progress {
                Progress::Waiting => Stage::Waiting,
                Progress::Placed(_) => Stage::Sent,
                Progress::Sharing(_) => Stage::Shared,
                Progress::Abandoned => Stage::Abandoned,
            },
            age: call.arrived.elapsed(),
        };
        let calls: Vec<_> = state.calls.values().map(describe).collect();
        let is_moving =
            calls.iter().any(|call| (call.lane, call.stage) == (Lane::Normal, Stage::Sent));
        let is_wedged = !is_moving && !state.capacity.has_connection_for(Lane::Normal);
        Snapshot { calls, idle_connections: state.idle.len(), is_wedged }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        state.dispatch();
    }
}

impl State {
    fn is_paused(&self) -> bool {
        self.holds && !self.spdk_answers
    }

    fn place_for(&self, kind: &Kind) -> Option<Lane> {
        self.capacity.place_for(kind).filter(|_| !self.is_paused())
    }

    /// Of the calls that fit, the oldest goes first, so no kind starves.
    fn dispatch(&mut self) {
        while let Some((id, place)) = self
            .queues
            .iter()
            .filter_map(|(kind, queue)| Some((*queue.first()?, self.place_for(kind)?)))
            .min()
        {
            self.advance(id, Progress::Placed(place));
        }
    }

    fn advance(&mut self, id: u64, progress: Progress) {
        if let Some(mut call) = self.remove(id) {
            call.waker.take().into_iter().for_each(Waker::wake);
            self.insert(id, Call { progress, ..call });
        }
    }

    fn queue(&mut self, kind: &Kind) -> &mut BTreeSet<u64> {
        self.queues.entry(kind.clone()).or_default()
    }

    fn insert(&mut self, id: u64, call: Call) {
        match call.progress {
            Progress::Waiting => drop(self.queue(&call.kind).insert(id)),
            Progress::Placed(place) => {
                self.capacity.take_place(&call.kind, place);
                self.capacity.take_connection(&call.kind);
            }
            Progress::Abandoned => self.capacity.take_connection(&call.kind),
            Progress::Sharing(_) => {}
        }
        self.calls.insert(id, call);
    }

    fn remove(&mut self, id: u64) -> Option<Call> {
        let call = self.calls.remove(&id)?;
        match call.progress {
            Progress::Waiting => drop(self.queue(&call.kind).remove(&id)),
            Progress::Placed(place) => {
                self.capacity.free_place(&call.kind, place);
                self.capacity.free_connection(&call.kind);
            }
            Progress::Abandoned => self.capacity.free_connection(&call.kind),
            Progress::Sharing(_) => {}
        }
        Some(call)
    }
}

/// One call's claim on the pool.
#[derive(Debug)]
pub(crate) struct Ticket {
    pool: Arc<Pool>,
    id: u64,
}

impl Ticket {
    pub async fn turn(&self) -> Turn {
        poll_fn(|context| {
            let mut state = self.pool.0.lock();
            let call = state.calls.get_mut(&self.id).expect("a call lasts as long as its ticket");
            let turn = match &mut call.progress {
                Progress::Placed(_) => Some(Turn::Send),
                Progress::Sharing(pending) => pending.take().map(Turn::Share),
                Progress::Waiting | Progress::Abandoned => None,
            };
            call.waker = turn.is_none().then(|| context.waker().clone());
            turn.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Goes back to the queue, ahead of later arrivals.
    pub fn requeue(&self) {
        self.pool.change(|state| state.advance(self.id, Progress::Waiting));
    }

    /// Frees the place, but goes on counting the connection.
    pub fn abandon(&self) {
        self.pool.change(|state| state.advance(self.id, Progress::Abandoned));
    }

    /// Ends the call, and keeps its connection for the next.
    pub fn finish(self, connection: Connection) {
        self.pool.keep(connection);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool.change(|state| drop(state.remove(self.id)));
    }
}
