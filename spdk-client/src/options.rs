//! The terms of a client, and of one call.

use std::time::Duration;

use crate::connection::ROUND;
use crate::lanes::MAX_CONNECTIONS;
use crate::{Class, MemoryBudget};

/// How a [`Client`](crate::Client) uses SPDK. Start from [`Config::default`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Normal calls in flight at once, and so connections kept: 16. Each does 125 calls a second.
    pub pool_size: usize,
    /// How many more it may add while calls wait and SPDK answers promptly: none.
    ///
    /// They come from the connections that no lane is sure of, and go when they are idle.
    /// It needs [`confirm_connections`](Self::confirm_connections).
    pub pool_growth: usize,
    /// How soon a reply must come to count as prompt: 12 ms, or three of SPDK's rounds. An idle SPDK needs two.
    pub growth_patience: Duration,
    /// More places, for [`Lane::Urgent`](crate::Lane::Urgent): none, and 18 at most.
    pub urgent_places: usize,
    /// More places, for [`Lane::Reserved`](crate::Lane::Reserved): none, and 18 at most.
    pub reserved_places: usize,
    /// How many [bulk](Class::bulk) calls SPDK may have, abandoned ones included: 2, and one more in an urgent place.
    pub bulk_places: usize,
    /// How long one of those counts while SPDK answers a [`Monitor`](crate::Monitor), and so is not busy with it: 2 s.
    pub bulk_patience: Duration,
    /// How many more bulk calls SPDK may have whose replies it is already writing, which takes it little time: none.
    pub bulk_replies: usize,
    /// Calls that may wait for a place: 1,024.
    pub max_waiting: usize,
    /// The timeout of calls that bring none: 300 s.
    pub timeout: Duration,
    /// Overrides the byte limit that follows from SPDK's version.
    pub max_request_bytes: Option<usize>,
    /// Overrides the value limit that follows from SPDK's version.
    pub max_request_values: Option<usize>,
    /// The memory that replies may hold: no limit.
    pub memory: MemoryBudget,
    /// Whether a new connection carries no call until SPDK has answered `spdk_get_version` on it: no.
    ///
    /// Otherwise a call can time out in SPDK's backlog, and run much later. With it each lane also
    /// keeps a few connections for itself, whoever else takes the rest of SPDK's 64.
    pub confirm_connections: bool,
}

impl Config {
    /// The most connections that calls ever occupy, in all lanes and abandoned ones included.
    pub const MAX_POOL_SIZE: usize = MAX_CONNECTIONS;
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pool_size: 16,
            pool_growth: 0,
            growth_patience: 3 * ROUND,
            urgent_places: 0,
            reserved_places: 0,
            bulk_places: 2,
            bulk_patience: Duration::from_secs(2),
            bulk_replies: 0,
            max_waiting: 1024,
            timeout: Duration::from_secs(300),
            max_request_bytes: None,
            max_request_values: None,
            memory: MemoryBudget::new(usize::MAX),
            confirm_connections: false,
        }
    }
}

/// The terms of one call. Both times count from its start, so they include the queue.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct CallOptions<'a> {
    /// After this time the call is never sent.
    pub send_within: Duration,
    /// After this time a call that was sent is abandoned.
    pub reply_within: Duration,
    /// Its lane, and whether it is a listing.
    pub class: Class,
    /// Asked right before the call is sent; `false` withdraws it.
    pub still_wanted: &'a (dyn Fn() -> bool + Sync),
}

impl CallOptions<'_> {
    /// A normal call, with one timeout for all of it.
    pub fn within(timeout: Duration) -> Self {
        Self {
            send_within: timeout,
            reply_within: timeout,
            class: Class::default(),
            still_wanted: &|| true,
        }
    }
}
