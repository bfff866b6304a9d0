//! Lanes keep a slow kind of call from holding up another.
//!
//! A call needs two things. A *place* bounds how many calls are in flight, and
//! is freed when the caller gives up. A *connection* stays taken until SPDK is
//! done. Each lane is sure of as many connections as it has places, and the
//! rest go to whoever comes first, so no lane's wedged calls can starve another.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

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

/// Calls of one kind fit at the same moments, so they wait in one queue.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind {
    pub class: Class,
    /// The method of a bulk call.
    listing: Option<Arc<str>>,
}

impl Kind {
    pub fn new(class: Class, method: &Arc<str>) -> Self {
        Self { class, listing: class.bulk.then(|| Arc::clone(method)) }
    }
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
    /// The listings that SPDK still has, abandoned ones included. By method, so
    /// that one which hangs holds up no other.
    listings: BTreeMap<Arc<str>, usize>,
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

    /// The place that a call of `kind` could take now.
    pub fn place_for(&self, kind: &Kind) -> Option<Lane> {
        let own = kind.class.lane;
        let fits = self.has_connection_for(own)
            && kind.listing.as_deref().is_none_or(|method| self.has_room_for_listing(method, own));
        let is_free = |&lane: &Lane| lane <= own && self.places_taken[lane] < self.places[lane];
        Lane::ALL.into_iter().find(is_free).filter(|_| fits)
    }

    fn has_room_for_listing(&self, method: &str, lane: Lane) -> bool {
        // One more, so that an urgent listing need not wait behind every normal one.
        let places = self.bulk_places + usize::from(self.is_privileged(lane));
        // Callers that time out and ask again must not pile work on a slow SPDK.
        let in_spdk = self.listings.get(method).copied().unwrap_or_default();
        self.bulk_taken < places && in_spdk < places + self.bulk_places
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

    pub fn take_place(&mut self, kind: &Kind, place: Lane) {
        self.places_taken[place] += 1;
        self.bulk_taken += usize::from(kind.class.bulk);
    }

    pub fn take_connection(&mut self, kind: &Kind) {
        self.connections_taken[kind.class.lane] += 1;
        self.listings_of(kind).into_iter().for_each(|count| *count += 1);
    }

    pub fn free_place(&mut self, kind: &Kind, place: Lane) {
        self.places_taken[place] -= 1;
        self.bulk_taken -= usize::from(kind.class.bulk);
    }

    pub fn free_connection(&mut self, kind: &Kind) {
        self.connections_taken[kind.class.lane] -= 1;
        self.listings_of(kind).into_iter().for_each(|count| *count -= 1);
    }

    fn listings_of(&mut self, kind: &Kind) -> Option<&mut usize> {
        Some(self.listings.entry(kind.listing.clone()?).or_default())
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
    fn fill(capacity: &mut Capacity, kind: Kind, abandon: bool) -> usize {
        let start = || {
            let place = capacity.place_for(&kind)?;
            capacity.take_place(&kind, place);
            capacity.take_connection(&kind);
            if abandon {
                capacity.free_place(&kind, place);
            }
            Some(())
        };
        std::iter::from_fn(start).count()
    }

    fn of(lane: Lane) -> Kind {
        Kind::new(Class { lane, ..Class::default() }, &"call".into())
    }

    fn listing(method: &str, lane: Lane) -> Kind {
        Kind::new(Class { lane, bulk: true, shareable: false }, &method.into())
    }

    #[test]
    fn a_lane_may_take_the_places_of_lesser_ones() {
        let alone = |lane| fill(&mut capacity(), of(lane), false);
        assert_eq!([Lane::Normal, Lane::Urgent, Lane::Reserved].map(alone), [16, 24, 28]);
    }

    #[test]
    fn bulk_calls_leave_most_places_free() {
        let mut capacity = capacity();
        assert_eq!(fill(&mut capacity, listing("a", Lane::Normal), false), 2);
        assert_eq!(fill(&mut capacity, listing("b", Lane::Urgent), false), 1);
        assert_eq!(fill(&mut capacity, of(Lane::Normal), false), 14);
    }

    #[test]
    fn abandoned_listings_hold_up_their_own_method_only() {
        let mut capacity = capacity();
        assert_eq!(fill(&mut capacity, listing("slow", Lane::Normal), true), 4);
        assert_eq!(fill(&mut capacity, listing("slow", Lane::Urgent), true), 1);
        assert_eq!(fill(&mut capacity, listing("other", Lane::Normal), false), 2);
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
