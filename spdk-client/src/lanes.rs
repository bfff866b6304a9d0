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

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::Config;

/// Connections for calls. With the monitor's that makes 56 of SPDK's 64,
/// which leaves some for its other clients.
pub(crate) const MAX_CONNECTIONS: usize = 55;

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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Holding {
    pub place: Option<Lane>,
    pub share: Option<Lane>,
    pub is_connected: bool,
}

/// What is taken, and what is left.
#[derive(Debug, Default)]
pub(crate) struct Capacity {
    places: PerLane,
    places_taken: PerLane,
    shares: PerLane,
    shares_taken: PerLane,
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
        places[Lane::Normal] =
            config.pool_size.clamp(1, MAX_CONNECTIONS - places.0.iter().sum::<usize>());
        shares[Lane::Normal] = config.bulk_places.max(1);
        // So that an urgent listing need not wait behind every normal one.
        shares[Lane::Urgent] = 1;
        let mut standby = places;
        for lane in [Lane::Urgent, Lane::Normal] {
            standby[lane] = if config.confirm_connections { places[lane].min(STANDBY) } else { 0 };
        }
        Self {
            places,
            shares,
            standby,
            keeps_a_spare: config.confirm_connections,
            ..Self::default()
        }
    }

    /// What a call of `class` could take now.
    pub fn offer(&self, class: Class) -> Option<Holding> {
        let fits = |&lane: &Lane| {
            lane <= class.lane
                && self.places_taken[lane] < self.places[lane]
                && (!class.bulk || self.shares_taken[lane] < self.shares[lane])
        };
        let lane =
            Lane::ALL.into_iter().find(fits).filter(|_| self.has_connection_for(class.lane))?;
        Some(Holding { place: Some(lane), share: class.bulk.then_some(lane), is_connected: false })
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
        let wanted = |lane| {
            let spare = lane == Lane::Normal && self.keeps_a_spare && self.has_connection_for(lane);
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

    pub fn has_normal_place(&self) -> bool {
        self.places_taken[Lane::Normal] < self.places[Lane::Normal]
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
        [Some(&mut self.connections_taken[class.lane]), place, share, connected]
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
            Holding { place: Some(Lane::Normal), share: Some(Lane::Normal), is_connected: false };
        capacity.free(urgent, borrowed);
        assert_eq!(capacity.offer(normal), Some(borrowed));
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
