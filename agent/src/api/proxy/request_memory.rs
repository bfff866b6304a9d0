//! Bounds the memory that requests hold, from their first byte until their call ends.

use std::time::Duration;

use hyper::StatusCode;
use spdk_client::{Lane, MemoryBudget, Request, Reservation};

use super::failure::Refusal;

/// A body up to this size is always read, so that the failover's calls can be told from the others.
const SMALL: usize = 4096;
/// What a normal call counts as at least: its connection's buffers are not given up while it waits.
const LEAST: usize = 24 * 1024;
/// Eight of the largest requests, for each instance.
const FOR_URGENT_CALLS: usize = 2 << 20;
/// A small call for each normal place that is always there, so that stalled uploads cannot keep those empty.
const FOR_SMALL_CALLS: usize = 16 * LEAST;

/// One instance's.
pub(super) struct RequestMemory {
    share: MemoryBudget,
    /// These two are for when the share is full.
    urgent: MemoryBudget,
    small: MemoryBudget,
}

/// The room that a body is read into.
pub(super) struct BodyRoom {
    _reservation: Option<Reservation>,
}

impl RequestMemory {
    pub fn new(budget: &MemoryBudget) -> Self {
        let share = budget.share(usize::MAX, Duration::ZERO);
        let [urgent, small] = [FOR_URGENT_CALLS, FOR_SMALL_CALLS].map(MemoryBudget::new);
        Self { share, urgent, small }
    }

    pub fn for_body(&self, length: usize, may_be_urgent: bool) -> Result<BodyRoom, Refusal> {
        Ok(BodyRoom { _reservation: self.reserve(length, may_be_urgent)? })
    }

    /// Exchanges a body's room for what its call needs.
    pub fn for_call(
        &self,
        room: BodyRoom,
        call: &Request,
        lane: Lane,
    ) -> Result<Option<Reservation>, Refusal> {
        drop(room);
        // The method is kept a second time, decoded.
        let size = call.as_bytes().len() + call.method().len();
        match lane {
            Lane::Normal => self.reserve(size.max(LEAST), false),
            Lane::Urgent | Lane::Reserved => self.reserve(size, true),
        }
    }

    /// The same for a batch, which counts as a normal call whatever its members are.
    pub fn for_batch(
        &self,
        room: BodyRoom,
        calls: &[Request],
    ) -> Result<Option<Reservation>, Refusal> {
        drop(room);
        let size =
            |call: &Request| size_of::<Request>() + call.as_bytes().len() + call.method().len();
        self.reserve(calls.iter().map(size).sum::<usize>().max(LEAST), false)
    }

    fn reserve(&self, size: usize, is_urgent: bool) -> Result<Option<Reservation>, Refusal> {
        if size <= SMALL {
            return Ok(None);
        }
        let urgent = || is_urgent.then(|| self.urgent.reserve(size)).flatten();
        let small = || (size <= LEAST).then(|| self.small.reserve(size)).flatten();
        self.share.reserve(size).or_else(urgent).or_else(small).map(Some).ok_or_else(|| {
            let detail =
                "not sent: other requests hold this instance's part of --max-request-memory";
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "no_memory", detail)
        })
    }
}
