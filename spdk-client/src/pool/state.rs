//! The calls of a pool, and the rules by which they move on.

mod sizing;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Turn;
use super::connections::Connections;
use crate::connection::{Connection, Serial};
use crate::exchange::{Addressee, Pending};
use crate::lanes::{Capacity, Holding};
use crate::{Blockage, CallInfo, Class, Config, Lane, NotSent, Request, Snapshot, Stage};

/// An SPDK with room answers on a new connection within a few rounds.
const ACCEPT_PATIENCE: Duration = Duration::from_secs(1);
/// How long the calls in all normal places may take before that counts as a blockage.
const PLACE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct State {
    pub holds: bool,
    pub spdk_answers: bool,
    pub connections: Connections,
    is_retired: bool,
    capacity: Capacity,
    growth_patience: Duration,
    is_under_review: bool,
    max_waiting: usize,
    next_id: u64,
    calls: BTreeMap<u64, Call>,
    /// Ids rise, so the first of each queue has waited longest.
    queues: BTreeMap<Class, BTreeSet<u64>>,
    /// The shareable listings that identical ones wait for, instead of running beside them.
    leaders: BTreeSet<u64>,
    /// The calls that have a place, and no connection yet.
    unconnected: BTreeSet<(Lane, u64)>,
}

#[derive(Debug)]
pub(super) struct Call {
    method: Arc<str>,
    /// Its bytes, if it is shareable. No other call's are kept: it may stay abandoned for ever.
    listing: Option<Bytes>,
    class: Class,
    arrived: Instant,
    reply_by: Instant,
    progress: Progress,
    waker: Option<Waker>,
}

#[derive(Debug)]
pub(super) enum Progress {
    Waiting,
    /// It has left the queue, and counts as a connection. Without a place, it is abandoned.
    Out {
        holding: Holding,
        since: Instant,
    },
    /// Until its caller picks the pending reply up.
    Sharing(Option<Pending>),
    /// The next execution of a listing waits for this many more callers.
    Done {
        gathering: usize,
    },
}

/// Divides the calls that have arrived by now from later ones.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl Call {
    fn leads(&self) -> bool {
        self.class.shareable
            && match self.progress {
                Progress::Out { holding, .. } => holding.share.is_some(),
                Progress::Done { gathering } => gathering > 0,
                Progress::Waiting | Progress::Sharing(_) => false,
            }
    }

    fn asks(&self, listing: Option<&Bytes>) -> bool {
        listing.is_some() && self.listing.as_ref() == listing
    }

    fn stage(&self) -> Option<Stage> {
        match self.progress {
            Progress::Waiting => Some(Stage::Waiting),
            Progress::Out { holding, .. } if !holding.is_connected => Some(Stage::Waiting),
            Progress::Out { holding, .. } if holding.place.is_some() => Some(Stage::Sent),
            Progress::Out { .. } => Some(Stage::Abandoned),
            Progress::Sharing(_) => Some(Stage::Shared),
            Progress::Done { .. } => None,
        }
    }

    fn describe(&self) -> Option<CallInfo> {
        let stage = self.stage()?;
        let method = Arc::clone(&self.method);
        Some(CallInfo { method, lane: self.class.lane, stage, age: self.arrived.elapsed() })
    }
}

impl State {
    pub fn new(config: &Config, connections: Connections) -> Self {
        let (capacity, &Config { max_waiting, growth_patience, .. }) =
            (Capacity::new(config), config);
        Self {
            connections,
            capacity,
            growth_patience,
            max_waiting,
            spdk_answers: true,
            ..Self::default()
        }
    }

    pub fn is_paused(&self) -> bool {
        self.holds && !self.spdk_answers
    }

    /// Opens the connections that the reserved calls lack.
    pub fn open_reserve(&mut self) -> io::Result<()> {
        self.connections.grow_to(self.capacity.on_standby(Lane::Reserved))
    }

    /// Opens the connections that any lane lacks.
    pub fn open_wanted(&mut self) -> io::Result<()> {
        self.connections.grow_to(self.capacity.connections_wanted())
    }

    /// Closes the standby but for `reserved`. The successor needs those slots for its own, and
    /// would never get them if the calls that wait here took them and hung.
    pub fn retire(&mut self, reserved: usize) {
        self.end_growth();
        let standby =
            self.capacity.on_standby(Lane::Reserved) + self.capacity.on_standby(Lane::Urgent);
        self.capacity.give_up_standby(reserved);
        self.is_retired = true;
        let kept = self.capacity.on_standby(Lane::Reserved);
        self.connections.shrink_to(self.connections.idle());
        (kept..standby).for_each(|_| drop(self.connections.take(kept)));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.next_id)
    }

    pub fn enqueue(
        &mut self,
        request: &Request,
        class: Class,
        reply_by: Instant,
    ) -> Result<u64, NotSent> {
        let call = Call {
            method: Arc::clone(request.method()),
            listing: class.shareable.then(|| request.as_bytes().clone()),
            class,
            arrived: Instant::now(),
            reply_by,
            progress: Progress::Waiting,
            waker: None,
        };
        let waiting = self.queues.values().map(BTreeSet::len).sum();
        let in_its_lane = self.queues.iter().filter(|(other, _)| other.lane == class.lane);
        let in_its_lane = in_its_lane.map(|(_, queue)| queue.len()).sum();
        let is_exempt = (self.offer(class).is_some() && !self.follows_a_leader(&call))
            || self.capacity.saves_a_seat(class.lane, in_its_lane);
        if waiting >= self.max_waiting && !is_exempt {
            return Err(NotSent::QueueFull(waiting));
        }
        let id = self.next_id;
        self.next_id += 1;
        self.note_arrival(request.as_bytes());
        self.insert(id, call);
        Ok(id)
    }

    /// Of the calls that fit, the oldest goes first, so no class starves.
    pub fn dispatch(&mut self) {
        while let Some((id, holding)) =
            self.queues.iter().filter_map(|(class, queue)| self.next_of(*class, queue)).min()
        {
            self.advance(id, Progress::Out { holding, since: Instant::now() });
        }
        // Opening one for each call that is left would delay the successor's own connections.
        if self.is_retired {
            let queued: usize = self.queues.values().map(BTreeSet::len).sum();
            self.connections.shrink_to(queued + self.capacity.connections_wanted());
        }
        for (_, id) in &self.unconnected {
            self.calls[id].waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    fn next_of(&self, class: Class, queue: &BTreeSet<u64>) -> Option<(u64, Holding)> {
        let holding = self.offer(class)?;
        let id = queue.iter().find(|id| !self.follows_a_leader(&self.calls[id]))?;
        Some((*id, holding))
    }

    fn offer(&self, class: Class) -> Option<Holding> {
        self.capacity.offer(class).filter(|_| !self.is_paused())
    }

    fn follows_a_leader(&self, call: &Call) -> bool {
        call.class.shareable
            && call.class.lane == Lane::Normal
            && self.leaders.iter().any(|id| self.calls[id].asks(call.listing.as_ref()))
    }

    pub fn poll_turn(&mut self, id: u64, context: &Context<'_>) -> Poll<Turn> {
        let call = self.calls.get_mut(&id).expect("a call lasts as long as its ticket");
        let turn = match &mut call.progress {
            Progress::Out { .. } => Some(Turn::Send),
            Progress::Sharing(pending) => pending.take().map(Turn::Share),
            Progress::Waiting | Progress::Done { .. } => None,
        };
        call.waker = turn.is_none().then(|| context.waker().clone());
        turn.map_or(Poll::Pending, Poll::Ready)
    }

    /// Gets a connection for a call that has its place. Of those that fail, it heeds the ones from `first` on.
    pub fn poll_connection(
        &mut self,
        id: u64,
        first: Serial,
        context: &Context<'_>,
    ) -> Poll<io::Result<Connection>> {
        let call = self.calls.get_mut(&id).expect("a call lasts as long as its ticket");
        call.waker = Some(context.waker().clone());
        let lane = call.class.lane;
        let ahead = self.unconnected.range((lane, 0)..(lane, id)).count();
        let withheld = self.capacity.withheld_from(lane) + ahead;
        let connection = match self.connections.take(withheld) {
            Some(connection) => connection,
            None => {
                let failure =
                    self.connections.failure_since(first).or_else(|| self.open_wanted().err());
                let Some(connection) = self.connections.take(withheld) else {
                    return failure.map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
                };
                connection
            }
        };
        self.calls.entry(id).and_modify(|call| call.waker = None);
        self.change_holding(id, |holding, _| holding.is_connected = true);
        // If the next spare cannot be opened, the call that needs it will hear why.
        let _ = self.open_wanted();
        self.dispatch();
        Poll::Ready(Ok(connection))
    }

    /// Whether the call goes on to gather callers.
    pub fn finish(&mut self, id: u64, callers: usize) -> bool {
        let is_in_demand = self.leaders.contains(&id)
            && (callers > 1
                || self
                    .waiting_for(self.calls[&id].listing.as_ref(), self.mark())
                    .next()
                    .is_some());
        self.advance(id, Progress::Done { gathering: if is_in_demand { callers } else { 0 } });
        is_in_demand
    }

    fn note_arrival(&mut self, request: &Bytes) {
        let gatherer = self.leaders.iter().find_map(|id| match &self.calls[id] {
            call @ &Call { progress: Progress::Done { gathering }, .. }
                if call.asks(Some(request)) =>
            {
                Some((*id, gathering))
            }
            _ => None,
        });
        if let Some((id, gathering)) = gatherer {
            self.advance(id, Progress::Done { gathering: gathering - 1 });
        }
    }

    pub fn gather_sharers(&mut self, request: &Request, sent: Mark) -> Vec<Addressee> {
        let sharers = Vec::from_iter(self.waiting_for(Some(request.as_bytes()), sent));
        let share = |id| {
            let (addressee, pending) = Addressee::new(self.calls[&id].reply_by);
            self.advance(id, Progress::Sharing(Some(pending)));
            addressee
        };
        sharers.into_iter().map(share).collect()
    }

    fn waiting_for(&self, listing: Option<&Bytes>, before: Mark) -> impl Iterator<Item = u64> {
        let queues = self.queues.iter().filter(|(class, _)| class.shareable);
        let ids = queues.flat_map(move |(_, queue)| queue.range(..before.0).copied());
        ids.filter(move |id| self.calls[id].asks(listing))
    }

    pub fn snapshot(&self) -> Snapshot {
        let calls: Vec<_> = self.calls.values().filter_map(Call::describe).collect();
        let is_moving =
            calls.iter().any(|call| (call.lane, call.stage) == (Lane::Normal, Stage::Sent));
        let blockage = self.blockage(is_moving);
        Snapshot {
            calls,
            idle_connections: self.connections.idle(),
            new_connections: self.connections.opening(),
            is_wedged: matches!(blockage, Some(Blockage::Abandoned | Blockage::NoConnection)),
            blockage,
        }
    }

    fn blockage(&self, has_sent_calls: bool) -> Option<Blockage> {
        let took_a_place_within = |time| {
            self.calls.values().any(|call| {
                matches!(call.progress, Progress::Out { holding, since }
                    if holding.place == Some(Lane::Normal) && holding.is_connected && since.elapsed() < time)
            })
        };
        let has_idle = self.connections.idle() > self.capacity.withheld_from(Lane::Normal);
        let has_connection = self.capacity.has_connection_for(Lane::Normal);
        let is_unaccepted = !has_idle && self.connections.longest_wait() >= ACCEPT_PATIENCE;
        let is_connecting = self.unconnected.iter().any(|(lane, _)| *lane == Lane::Normal);
        let is_full = !(has_connection && self.capacity.has_place(Lane::Normal));
        if !has_connection && !has_sent_calls && !is_connecting {
            Some(Blockage::Abandoned)
        } else if is_unaccepted && !took_a_place_within(ACCEPT_PATIENCE) {
            Some(Blockage::NoConnection)
        } else if is_full && !is_connecting && !took_a_place_within(PLACE_PATIENCE) {
            Some(Blockage::SlowCalls)
        } else {
            None
        }
    }

    pub fn free_shares_taken_before(&mut self, moment: Instant) {
        for id in Vec::from_iter(self.calls.keys().copied()) {
            self.change_holding(id, |holding, since| {
                holding.share.take_if(|_| since < moment);
            });
        }
    }

    /// Changes what a call that is out holds.
    pub fn change_holding(&mut self, id: u64, change: impl FnOnce(&mut Holding, Instant)) {
        if let Some(&Call { progress: Progress::Out { mut holding, since }, .. }) =
            self.calls.get(&id)
        {
            change(&mut holding, since);
            self.advance(id, Progress::Out { holding, since });
        }
    }

    pub fn advance(&mut self, id: u64, progress: Progress) {
        if let Some(mut call) = self.remove(id) {
            call.waker.take().into_iter().for_each(Waker::wake);
            self.insert(id, Call { progress, ..call });
        }
    }

    fn insert(&mut self, id: u64, call: Call) {
        match call.progress {
            Progress::Waiting => drop(self.queues.entry(call.class).or_default().insert(id)),
            Progress::Out { holding, .. } => {
                self.capacity.take(call.class, holding);
                self.unconnected.extend((!holding.is_connected).then_some((call.class.lane, id)));
            }
            Progress::Sharing(_) | Progress::Done { .. } => {}
        }
        if call.leads() {
            self.leaders.insert(id);
        }
        self.calls.insert(id, call);
    }

    pub fn remove(&mut self, id: u64) -> Option<Call> {
        let call = self.calls.remove(&id)?;
        match call.progress {
            Progress::Waiting => drop(self.queues.entry(call.class).or_default().remove(&id)),
            Progress::Out { holding, .. } => self.capacity.free(call.class, holding),
            Progress::Sharing(_) | Progress::Done { .. } => {}
        }
        self.leaders.remove(&id);
        self.unconnected.remove(&(call.class.lane, id));
        Some(call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(state: &mut State) -> u64 {
        let request = Request::parse(r#"{"id":1,"method":"bdev_get_bdevs"}"#).unwrap();
        let class = Class { bulk: true, shareable: true, ..Class::default() };
        let id = state.enqueue(&request, class, Instant::now()).unwrap();
        state.dispatch();
        id
    }

    fn sent(state: &State) -> Vec<u64> {
        let sent =
            state.calls.iter().filter(|(_, call)| matches!(call.progress, Progress::Out { .. }));
        sent.map(|(id, _)| *id).collect()
    }

    #[test]
    fn a_lone_callers_next_listing_does_not_wait() {
        let mut state = State::new(&Config::default(), Connections::default());
        let first = ask(&mut state);
        assert!(!state.finish(first, 1));
        let next = ask(&mut state);
        assert_eq!(sent(&state), [next]);
    }

    #[test]
    fn a_listing_in_demand_runs_again_when_its_callers_are_back_or_its_ticket_is_dropped() {
        let mut state = State::new(&Config::default(), Connections::default());
        let first = ask(&mut state);
        assert!(state.finish(first, 2));
        let second = ask(&mut state);
        assert!(sent(&state).is_empty());
        let third = ask(&mut state);
        assert_eq!(sent(&state), [second]);

        assert!(state.finish(second, 1), "the third waits");
        state.dispatch();
        assert!(sent(&state).is_empty());
        state.remove(second);
        state.dispatch();
        assert_eq!(sent(&state), [third]);
    }
}
