//! Lanes keep a slow kind of call from holding up another.
//!
//! A call needs two things. A *place* bounds how many calls are in flight, and
//! is freed when the call times out. A *connection* stays taken until SPDK is
//! done. Each lane is sure of as many connections as it has places, and the
//! rest go to whoever comes first, so no lane's wedged calls can starve another.
//!
//! That count cannot cover the calls of an earlier process, or SPDK's other clients. So
//! each lane also has connections *on standby*: opened in advance, and lent to no lesser lane.
//!
//! A bulk call also needs a *share* of SPDK's main thread, from the lane whose place it takes.
//!
//! The normal lane may *grow* by more places. No lane is sure of their connections.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::Config;
use crate::pool::Growth;

/// Connections for calls. With the monitor's that makes 56 of SPDK's 64,
/// which leaves some for its other clients.
pub(crate) const MAX_CONNECTIONS: usize = 55;

/// Those that are left.
const FOR_OTHER_CLIENTS: usize = 8;

/// The standby of the urgent and the normal lane. It is small, since two agents have one each during a handover.
const STANDBY: usize = 2;

/// The places that a call may take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// The normal places.
    #[default]
    Normal,
    /// The urgent places, or normal ones.
    Urgent,
    /// The reserved places, or any other.
    Reserved,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Reserved, Self::Urgent, Self::Normal];
}

/// What the pool needs to know about a call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    /// Its own lane.
    pub lane: Lane,
    /// Whether it is a listing that keeps SPDK's main thread busy. Few of those run at once.
    pub bulk: bool,
    /// Whether it changes nothing, so that identical calls that wait together may run as one.
    pub shareable: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct PerLane([usize; 3]);

impl PerLane {
    fn total(self) -> usize {
        self.0.iter().sum()
    }
}

impl Index<Lane> for PerLane {
    type Output = usize;

    fn index(&self, lane: Lane) -> &usize {
        &self.0[lane as usize]
    }
}

impl IndexMut<Lane> for PerLane {
    fn index_mut(&mut self, lane: Lane) -> &mut usize {
        &mut self.0[lane as usize]
    }
}

/// What a call that has left the queue holds. A place and a share are each of some lane.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Holding {
    pub place: Option<Lane>,
    pub share: Option<Lane>,
    pub is_connected: bool,
    /// Whether its reply has begun, and is not over.
    pub is_answered: bool,
}

/// What is taken, and what is left.
#[derive(Debug, Default)]
pub(crate) struct Capacity {
    pub growth: Growth,
    places: PerLane,
    places_taken: PerLane,
    shares: PerLane,
    shares_taken: PerLane,
    /// The normal shares whose calls are answered. Up to `bulk_replies` of them do not count.
    shares_answered: usize,
    bulk_replies: usize,
    /// By the call's own lane, whichever place it took.
    connections_taken: PerLane,
    /// Those of them that the calls have got, and do not still wait for.
    connected: PerLane,
    standby: PerLane,
    /// Whether one more is kept than the normal calls use. It shows whether SPDK would take another.
    keeps_a_spare: bool,
}

impl Capacity {
    pub fn new(config: &Config) -> Self {
        let (mut places, mut shares) = (PerLane::default(), PerLane::default());
        places[Lane::Reserved] = config.reserved_places.min(MAX_CONNECTIONS / 3);
        places[Lane::Urgent] = config.urgent_places.min(MAX_CONNECTIONS / 3);
        places[Lane::Normal] = config.pool_size.clamp(1, MAX_CONNECTIONS - places.total());
        let room = if config.confirm_connections { MAX_CONNECTIONS - places.total() } else { 0 };
        shares[Lane::Normal] = config.bulk_places.max(1);
        // So that an urgent listing need not wait behind every normal one.
        shares[Lane::Urgent] = 1;
        let mut standby = places;
        for lane in [Lane::Urgent, Lane::Normal] {
            standby[lane] = if config.confirm_connections { places[lane].min(STANDBY) } else { 0 };
        }
        Self {
            growth: Growth::up_to(config.pool_growth.min(room)),
            places,
            shares,
            bulk_replies: config.bulk_replies,
            standby,
            keeps_a_spare: config.confirm_connections,
            ..Self::default()
        }
    }

    /// What a call of `class` could take now.
    pub fn offer(&self, class: Class) -> Option<Holding> {
        let fits = |&lane: &Lane| {
            lane <= class.lane && self.has_place(lane) && (!class.bulk || self.has_share(lane))
        };
        let lane =
            Lane::ALL.into_iter().find(fits).filter(|_| self.has_connection_for(class.lane))?;
        Some(Holding { place: Some(lane), share: class.bulk.then_some(lane), ..Holding::default() })
    }

    /// An added place counts only while it leaves a connection for each free place of the other lanes.
    pub fn has_place(&self, lane: Lane) -> bool {
        let free = |lane| self.places[lane].saturating_sub(self.places_taken[lane]);
        let claimed = self.connections_taken.total() + free(Lane::Urgent) + free(Lane::Reserved);
        let may_add = lane == Lane::Normal && claimed < MAX_CONNECTIONS;
        free(lane) > 0 || (may_add && self.added_places_taken() < self.growth.places())
    }

    fn has_share(&self, lane: Lane) -> bool {
        let answered = if lane == Lane::Normal { self.shares_answered } else { 0 };
        self.shares_taken[lane] - answered.min(self.bulk_replies) < self.shares[lane]
    }

    pub fn added_places_taken(&self) -> usize {
        self.places_taken[Lane::Normal].saturating_sub(self.places[Lane::Normal])
    }

    /// By how much the pool may grow, if SPDK is full now that it has `unused` connections beside the calls'.
    pub fn growth_that_leaves_room(&self, unused: usize) -> usize {
        (self.connected.total() + unused).saturating_sub(self.places.total() + FOR_OTHER_CLIENTS)
    }

    /// How many connections may be idle or opening: one for each free place. Where SPDK is short
    /// of them, the urgent and the reserved lane keep just their standby.
    pub fn connections_worth_keeping(&self) -> usize {
        let others = if self.growth.is_limited() { self.standby } else { self.places };
        let normal = self.places[Lane::Normal] + self.growth.connections();
        let all = normal + others[Lane::Urgent] + others[Lane::Reserved];
        all.saturating_sub(self.places_taken.total()).max(self.connections_wanted())
    }

    /// Whether a call may wait although other lanes' calls have filled the queue.
    pub fn saves_a_seat(&self, lane: Lane, waiting_in_lane: usize) -> bool {
        lane != Lane::Normal && waiting_in_lane < self.places[lane]
    }

    /// How many idle connections are for `lane` alone. SPDK accepts one new connection
    /// a round, or none if it is full, and a lane's first calls should not depend on that.
    pub fn on_standby(&self, lane: Lane) -> usize {
        self.standby[lane].saturating_sub(self.connected[lane])
    }

    /// How many idle connections a call of `lane` must leave to the other lanes.
    pub fn withheld_from(&self, lane: Lane) -> usize {
        let has_used_its_own = self.standby[lane] > 0 && self.on_standby(lane) == 0;
        let others = Lane::ALL.into_iter().filter(|&other| other > lane || has_used_its_own);
        others.map(|other| self.on_standby(other)).sum()
    }

    /// How many connections should be idle or opening: for the calls that lack one, and on standby.
    pub fn connections_wanted(&self) -> usize {
        let open = Lane::ALL.map(|lane| self.connections_taken[lane].max(self.standby[lane]));
        // In a pool that has grown, the spare is for the urgent call that finds the standby taken.
        let has_room = self.has_connection_for(Lane::Normal)
            || (self.growth.places() > 0 && open.iter().sum::<usize>() < MAX_CONNECTIONS);
        let wanted = |lane| {
            let spare = lane == Lane::Normal && self.keeps_a_spare && has_room;
            (self.connections_taken[lane] + usize::from(spare)).max(self.standby[lane])
                - self.connected[lane]
        };
        Lane::ALL.into_iter().map(wanted).sum()
    }

    /// Keeps no connections in advance from now on, but for `reserved`.
    pub fn give_up_standby(&mut self, reserved: usize) {
        let reserved = self.standby[Lane::Reserved].min(reserved);
        (self.standby, self.keeps_a_spare) = Default::default();
        self.standby[Lane::Reserved] = reserved;
    }

    /// A call opens a connection only when none but the standby is idle, so idle ones need no counting.
    pub fn has_connection_for(&self, lane: Lane) -> bool {
        let claimed: usize =
            Lane::ALL.iter().map(|&lane| self.connections_taken[lane].max(self.places[lane])).sum();
        self.connections_taken[lane] < self.places[lane] || claimed < MAX_CONNECTIONS
    }

    pub fn take(&mut self, class: Class, holding: Holding) {
        self.counts(class, holding).for_each(|count| *count += 1);
    }

    pub fn free(&mut self, class: Class, holding: Holding) {
        self.counts(class, holding).for_each(|count| *count -= 1);
    }

    fn counts(&mut self, class: Class, holding: Holding) -> impl Iterator<Item = &mut usize> {
        let place = holding.place.map(|lane| &mut self.places_taken[lane]);
        let share = holding.share.map(|lane| &mut self.shares_taken[lane]);
        let connected = holding.is_connected.then_some(&mut self.connected[class.lane]);
        let is_answered = holding.is_answered && holding.share == Some(Lane::Normal);
        let answered = is_answered.then_some(&mut self.shares_answered);
        [Some(&mut self.connections_taken[class.lane]), place, share, connected, answered]
            .into_iter()
            .flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capacity() -> Capacity {
        Capacity::new(&Config {
            urgent_places: 8,
            reserved_places: 4,
            bulk_places: 2,
            ..Config::default()
        })
    }

    /// Starts calls until none fits, and says how many did.
    fn fill(capacity: &mut Capacity, class: Class, abandon: bool) -> usize {
        let start = || {
            let offer = capacity.offer(class)?;
            capacity.take(class, Holding { place: offer.place.filter(|_| !abandon), ..offer });
            Some(())
        };
        std::iter::from_fn(start).count()
    }

    fn of(lane: Lane) -> Class {
        Class { lane, ..Class::default() }
    }

    #[test]
    fn a_lane_may_take_the_places_of_lesser_ones() {
        let alone = |lane| fill(&mut capacity(), of(lane), false);
        assert_eq!([Lane::Normal, Lane::Urgent, Lane::Reserved].map(alone), [16, 24, 28]);
    }

    #[test]
    fn bulk_calls_leave_most_places_free() {
        let mut capacity = capacity();
        assert_eq!(fill(&mut capacity, Class { bulk: true, ..Class::default() }, false), 2);
        assert_eq!(fill(&mut capacity, Class { bulk: true, ..of(Lane::Urgent) }, false), 1);
        assert_eq!(fill(&mut capacity, of(Lane::Normal), false), 14);
    }

    #[test]
    fn a_share_that_an_urgent_listing_borrowed_is_then_free_for_a_normal_one() {
        let [normal, urgent] =
            [Lane::Normal, Lane::Urgent].map(|lane| Class { bulk: true, ..of(lane) });
        let mut capacity = capacity();
        assert_eq!(fill(&mut capacity, urgent, false), 3);
        let borrowed =
            Holding { place: Some(Lane::Normal), share: Some(Lane::Normal), ..Holding::default() };
        capacity.free(urgent, borrowed);
        assert_eq!(capacity.offer(normal), Some(borrowed));
    }

    fn grown() -> Capacity {
        let mut capacity = Capacity { growth: Growth::up_to(27), ..capacity() };
        (0..100).for_each(|_| capacity.growth.note_prompt_reply(0, true));
        capacity
    }

    #[test]
    fn a_grown_lane_leaves_the_others_their_places_whether_its_calls_are_slow_or_wedged() {
        for abandon in [false, true] {
            let mut capacity = grown();
            assert_eq!(fill(&mut capacity, of(Lane::Normal), abandon), 43);
            let others =
                [Lane::Urgent, Lane::Reserved].map(|it| fill(&mut capacity, of(it), false));
            assert_eq!(others, [8, 4]);
        }
    }

    #[test]
    fn wedged_urgent_calls_cost_the_added_places_and_not_the_urgent_ones() {
        let mut capacity = grown();
        (0..10).for_each(|_| capacity.take(of(Lane::Urgent), Holding::default()));
        let lanes = [Lane::Normal, Lane::Urgent, Lane::Reserved];
        assert_eq!(lanes.map(|lane| fill(&mut capacity, of(lane), false)), [33, 8, 4]);
    }

    #[test]
    fn only_so_many_answered_listings_make_way_for_others() {
        let mut capacity = Capacity { bulk_replies: 3, ..capacity() };
        let listing = Class { bulk: true, ..Class::default() };
        let answer = || {
            let offer = capacity.offer(listing)?;
            capacity.take(listing, Holding { is_answered: true, ..offer });
            Some(())
        };
        assert_eq!(std::iter::from_fn(answer).count(), 2 + 3);
    }

    #[test]
    fn one_lanes_wedged_calls_leave_the_others_their_connections() {
        let mut capacity = capacity();
        let wedge = |lane| fill(&mut capacity, of(lane), true);
        let wedged = [Lane::Urgent, Lane::Normal, Lane::Reserved].map(wedge);
        assert_eq!(wedged, [35, 16, 4]);
        assert_eq!(wedged.iter().sum::<usize>(), MAX_CONNECTIONS);
    }
}
