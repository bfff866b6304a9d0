//! Tells the pool's [`Growth`] what happens, and closes the connections that it gives up.

use std::time::Duration;

use tokio::time::Instant;

use super::State;
use crate::Lane;
use crate::pool::Growth;

/// An SPDK is full if a new connection still waits when it answers a call that came this much later.
const FULL_AFTER: Duration = Duration::from_millis(250);
/// How long the pool then leaves room, before it tries again.
const FULL_FOR: Duration = Duration::from_secs(60);

impl State {
    /// Learns from a call that still has its place, and whose connection is idle again.
    ///
    /// Returns whether reviews have to begin.
    pub fn note_reply(&mut self, id: u64, took: Duration) -> bool {
        let class = self.calls[&id].class;
        if class.lane != Lane::Normal || class.bulk {
            return false;
        }
        if took > self.growth_patience {
            self.capacity.growth.note_late_reply();
            return false;
        }
        if self.is_under_review && self.connections.longest_wait() >= FULL_AFTER + took {
            // This call's connection counts as its own still.
            let places = self.capacity.growth_that_leaves_room(self.connections.idle() - 1);
            self.capacity.growth.limit_to(places, Instant::now() + FULL_FOR);
        }
        // One call takes this place, and one the new place. Each needs a connection that is open already,
        // so the pool opens one at a time, and an urgent call never finds a crowd in SPDK's backlog.
        let waiting = self.queues.get(&class).map_or(0, |queue| queue.len());
        let spoken_for = self.capacity.withheld_from(Lane::Normal) + self.unconnected.len();
        let could_use_more = waiting >= 2 && self.connections.idle() >= spoken_for + 2;
        let in_use = self.capacity.added_places_taken();
        self.capacity.growth.note_prompt_reply(in_use, could_use_more);
        self.capacity.growth.places() > 0 && !std::mem::replace(&mut self.is_under_review, true)
    }

    /// Returns whether another review is needed.
    pub fn review(&mut self) -> bool {
        self.capacity.growth.review();
        self.close_surplus();
        self.is_under_review =
            self.capacity.growth.connections() > 0 || self.capacity.added_places_taken() > 0;
        self.is_under_review
    }

    pub fn hold_growth(&mut self, until: Instant) {
        self.capacity.growth.limit_to(0, until);
    }

    pub(super) fn end_growth(&mut self) {
        self.capacity.growth = Growth::default();
        if self.is_under_review {
            self.close_surplus();
        }
    }

    fn close_surplus(&mut self) {
        self.connections.shrink_to(self.capacity.connections_worth_keeping());
    }
}
