//! Lanes keep a slow kind of call from holding up another.
//!
//! A call needs two things. A *place* bounds how many calls are in flight, and
//! is freed when the caller gives up. A *connection* stays taken until SPDK is
//! done. Each lane is sure of as many connections as it has places, and the
//! rest go to whoever comes first, so no lane's wedged calls can starve another.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::Config;

/// Connections for calls. With the monitor's that makes 56 of SPDK's 64,
/// which leaves some for its other clients.
pub(crate) const MAX_CONNECTIONS: usize = 55;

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

/// What is taken, and what is left.
#[derive(Debug, Default)]
pub(crate) struct Capacity {
    places: PerLane,
    bulk_places: usize,
    /// By the lane that the place belongs to.
    places_taken: PerLane,
    bulk_taken: usize,
    /// By the call's own lane, whichever place it took.
    connections_taken: PerLane,
}

impl Capacity {
    pub fn new(config: &Config) -> Self {
        let mut places = PerLane::default();
        places[Lane::Reserved] = config.reserved_places.min(MAX_CONNECTIONS / 3);
        places[Lane::Urgent] = config.urgent_places.min(MAX_CONNECTIONS / 3);
        places[Lane::Normal] =
            config.pool_size.clamp(1, MAX_CONNECTIONS - places.0.iter().sum::<usize>());
        Self { places, bulk_places: config.bulk_places.max(1), ..Self::default() }
    }

    /// The place that a call of `class` could take now.
    pub fn place_for(&self, class: Class) -> Option<Lane> {
        // One more, so that an urgent listing need not wait behind every normal one.
        let bulk_places = self.bulk_places + usize::from(self.is_privileged(class.lane));
        if !self.has_connection_for(class.lane) || (class.bulk && self.bulk_taken >= bulk_places) {
            return None;
        }
        Lane::ALL
            .into_iter()
            .find(|&lane| lane <= class.lane && self.places_taken[lane] < self.places[lane])
    }

    /// Whether a call may wait although other lanes' calls have filled the queue.
    pub fn saves_a_seat(&self, lane: Lane, waiting_in_lane: usize) -> bool {
        self.is_privileged(lane) && waiting_in_lane < self.places[lane]
    }

    fn is_privileged(&self, lane: Lane) -> bool {
        lane != Lane::Normal && self.places[lane] > 0
    }

    /// A call opens a connection only when none is idle, so idle ones need no counting.
    pub fn has_connection_for(&self, lane: Lane) -> bool {
        let claimed: usize =
            Lane::ALL.iter().map(|&lane| self.connections_taken[lane].max(self.places[lane])).sum();
        self.connections_taken[lane] < self.places[lane] || claimed < MAX_CONNECTIONS
    }

    pub fn take_place(&mut self, class: Class, place: Lane) {
        self.places_taken[place] += 1;
        self.bulk_taken += usize::from(class.bulk);
    }

    pub fn take_connection(&mut self, class: Class) {
        self.connections_taken[class.lane] += 1;
    }

    pub fn free_place(&mut self, class: Class, place: Lane) {
        self.places_taken[place] -= 1;
        self.bulk_taken -= usize::from(class.bulk);
    }

    pub fn free_connection(&mut self, class: Class) {
        self.connections_taken[class.lane] -= 1;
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
            let place = capacity.place_for(class)?;
            capacity.take_place(class, place);
            capacity.take_connection(class);
            if abandon {
                capacity.free_place(class, place);
            }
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
    fn one_lanes_wedged_calls_leave_the_others_their_connections() {
        let mut capacity = capacity();
        let wedge = |lane| fill(&mut capacity, of(lane), true);
        let wedged = [Lane::Urgent, Lane::Normal, Lane::Reserved].map(wedge);
        assert_eq!(wedged, [35, 16, 4]);
        assert_eq!(wedged.iter().sum::<usize>(), MAX_CONNECTIONS);
    }
}
