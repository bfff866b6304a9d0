//! Adds normal places while calls wait for one and SPDK has time to spare, and takes them away again.
//!
//! A connection does one call in two of SPDK's rounds, however little the call costs. More connections
//! help only while that is the limit, and a prompt reply shows it. Calls that hang add nothing.

use std::time::Duration;

use tokio::time::Instant;

/// How often a pool that has grown is reviewed.
pub(super) const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// What no prompt call has needed for this many reviews is given up.
const WINDOW: usize = 20;

/// All counts are of places beyond those that the pool always has.
#[derive(Debug, Default)]
pub(crate) struct Growth {
    most: usize,
    /// A lower bound than `most`, and when it ends.
    limit: Option<(usize, Instant)>,
    places: usize,
    /// Connections outlast their places, so that one late round does not close them.
    connections: usize,
    /// The most that were in use at a prompt reply, in this window.
    needed: usize,
    reviews: usize,
}

impl Growth {
    pub fn up_to(most: usize) -> Self {
        Self { most, ..Self::default() }
    }

    pub fn places(&self) -> usize {
        self.places
    }

    pub fn connections(&self) -> usize {
        self.connections
    }

    pub fn is_limited(&self) -> bool {
        self.limit_now().is_some()
    }

    pub fn note_prompt_reply(&mut self, in_use: usize, could_use_more: bool) {
        if could_use_more && self.places < self.limit_now().unwrap_or(self.most) {
            self.places += 1;
            self.connections = self.connections.max(self.places);
            self.needed = self.needed.max(self.places);
        }
        self.needed = self.needed.max(in_use);
    }

    pub fn note_late_reply(&mut self) {
        self.places = self.places.saturating_sub(1);
    }

    pub fn limit_to(&mut self, places: usize, until: Instant) {
        let places = places.min(self.limit_now().unwrap_or(self.most));
        let until = self.limit.map_or(until, |(_, earlier)| until.max(earlier));
        self.limit = Some((places, until));
        self.shrink_to(places);
    }

    pub fn review(&mut self) {
        self.reviews = (self.reviews + 1) % WINDOW;
        if self.reviews == 0 {
            let needed = std::mem::take(&mut self.needed);
            self.shrink_to(needed);
        }
    }

    fn shrink_to(&mut self, places: usize) {
        (self.places, self.connections) = (self.places.min(places), self.connections.min(places));
    }

    fn limit_now(&self) -> Option<usize> {
        self.limit.filter(|(_, until)| Instant::now() < *until).map(|(places, _)| places)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn press(growth: &mut Growth) -> usize {
        (0..100).for_each(|_| growth.note_prompt_reply(growth.places(), true));
        growth.places()
    }

    #[test]
    fn a_late_reply_takes_a_place_away_but_not_its_connection() {
        let mut growth = Growth::up_to(27);
        assert_eq!(press(&mut growth), 27);
        growth.note_late_reply();
        assert_eq!((growth.places(), growth.connections()), (26, 27));
    }

    #[test]
    fn it_keeps_what_the_last_window_needed() {
        let mut growth = Growth::up_to(27);
        press(&mut growth);
        let kept = [27, 5, 0].map(|in_use| {
            growth.note_prompt_reply(in_use, false);
            (0..WINDOW).for_each(|_| growth.review());
            (growth.places(), growth.connections())
        });
        assert_eq!(kept, [(27, 27), (5, 5), (0, 0)]);
    }

    #[test]
    fn a_limit_holds_until_it_ends_and_no_later_one_lifts_it() {
        let mut growth = Growth::up_to(27);
        growth.limit_to(0, Instant::now());
        assert_eq!(press(&mut growth), 27);
        growth.limit_to(3, Instant::now() + Duration::from_secs(3600));
        growth.limit_to(9, Instant::now());
        assert_eq!((press(&mut growth), growth.connections()), (3, 3));
    }
}
