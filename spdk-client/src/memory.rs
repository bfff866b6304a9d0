//! Bounds the memory that large replies hold, from their first byte until their last reader is done.

mod ledger;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::time::{Instant, sleep};

use self::ledger::{Id, Ledger, Verdict};
use crate::OutcomeUnknown;

/// This much of each reply is not counted, so that slow readers of listings cannot fail a small call.
const UNCOUNTED: usize = 64 * 1024;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The bytes that replies may hold between them. Clones share them, so clients can too.
#[derive(Debug, Clone)]
pub struct MemoryBudget(Arc<Account>);

// No code of a caller's runs under the lock, so its panic cannot leave the ledger half changed.
impl UnwindSafe for MemoryBudget {}
impl RefUnwindSafe for MemoryBudget {}

#[derive(Debug)]
struct Account {
    id: Id,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    ledger: Mutex<Ledger>,
    released: Condvar,
}

impl Drop for Account {
    fn drop(&mut self) {
        self.shared.ledger.lock().close_account(self.id);
    }
}

impl MemoryBudget {
    /// A call whose reply would exceed `limit` fails with [`OutcomeUnknown::NoMemory`].
    pub fn new(limit: usize) -> Self {
        let mut ledger = Ledger::new(limit);
        let id = ledger.open_account(limit, None);
        let shared = Arc::new(Shared { ledger: Mutex::new(ledger), released: Condvar::new() });
        Self(Arc::new(Account { id, shared }))
    }

    /// One client's share of this budget, which holds `at_most` bytes.
    ///
    /// Half of the budget is set aside for the shares in equal parts, so that none can starve another.
    /// A reply that finds no room waits for it, until no reply in its way has been let go for `patience`.
    pub fn share(&self, at_most: usize, patience: Duration) -> Self {
        let id = self.ledger().open_account(at_most, Some(patience));
        Self(Arc::new(Account { id, shared: Arc::clone(&self.0.shared) }))
    }

    /// The bytes that replies hold now, in all shares.
    pub fn used(&self) -> usize {
        self.ledger().used()
    }

    /// Counts `bytes` that the caller holds itself, if they fit now.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        let mut reservation = Reservation { budget: self.clone(), bytes: 0 };
        reservation.resize(bytes).then_some(reservation)
    }

    /// Counts `overhead` for one reader of a large `reply`, until the bytes that are returned are dropped.
    ///
    /// All sharers of a reply come at once, so it waits up to `patience` for others to finish.
    pub async fn admit_reader(
        &self,
        reply: Bytes,
        overhead: usize,
        patience: Duration,
    ) -> Result<Bytes, OutcomeUnknown> {
        if reply.len() <= UNCOUNTED {
            return Ok(reply);
        }
        let started = Instant::now();
        loop {
            if let Some(_reservation) = self.reserve(overhead) {
                return Ok(Bytes::from_owner(Counted { bytes: reply, _reservation }));
            }
            if started.elapsed() >= patience || self.ledger().is_stuck(self.0.id) {
                return Err(OutcomeUnknown::NoMemory);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn ledger(&self) -> parking_lot::MutexGuard<'_, Ledger> {
        self.0.shared.ledger.lock()
    }
}

/// Bytes that count against a [`MemoryBudget`] until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: MemoryBudget,
    bytes: usize,
}

impl Reservation {
    /// Counts `bytes` instead, and tells whether they fit. Fewer always do.
    fn resize(&mut self, bytes: usize) -> bool {
        let Account { id, shared } = &*self.budget.0;
        let fits = bytes == self.bytes || shared.ledger.lock().resize_held(*id, self.bytes, bytes);
        if bytes < self.bytes {
            shared.released.notify_all();
        }
        if fits {
            self.bytes = bytes;
        }
        fits
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

struct Counted<T> {
    bytes: T,
    _reservation: Reservation,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Counted<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// The room for a reply that is still arriving.
pub(crate) struct ReplyBuffer {
    pub bytes: Vec<u8>,
    budget: MemoryBudget,
    /// From when it first needs memory that counts.
    entry: Option<Id>,
}

impl ReplyBuffer {
    pub fn new(budget: &MemoryBudget) -> Self {
        Self { bytes: Vec::new(), budget: budget.clone(), entry: None }
    }

    /// Adds zeros, unless it has `size` bytes already. It blocks for room only while `may_wait`.
    pub fn grow_to(
        &mut self,
        size: usize,
        may_wait: impl Fn() -> bool,
    ) -> Result<(), OutcomeUnknown> {
        let Some(more @ 1..) = size.checked_sub(self.bytes.len()) else { return Ok(()) };
        if let Some(charge @ 1..) = size.checked_sub(UNCOUNTED) {
            let Account { id, shared } = &*self.budget.0;
            let mut ledger = shared.ledger.lock();
            let entry = *self.entry.get_or_insert_with(|| ledger.begin_reply(*id));
            loop {
                match ledger.grow_reply(*id, entry, charge) {
                    Verdict::Granted => break,
                    Verdict::Wait if may_wait() => {
                        shared.released.wait_for(&mut ledger, POLL_INTERVAL)
                    }
                    Verdict::Wait | Verdict::Refused => return Err(OutcomeUnknown::NoMemory),
                };
            }
        }
        // Spare capacity is free: its pages are untouched.
        self.bytes.try_reserve(more).map_err(|_| OutcomeUnknown::NoMemory)?;
        self.bytes.resize(size, 0);
        Ok(())
    }

    /// The first `size` bytes, which go on counting until they are dropped.
    pub fn finish(mut self, size: usize) -> Bytes {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.truncate(size);
        if self.entry.is_none() {
            return bytes.into();
        }
        bytes.shrink_to_fit();
        let held = size.saturating_sub(UNCOUNTED);
        self.end(held);
        let _reservation = Reservation { budget: self.budget.clone(), bytes: held };
        Bytes::from_owner(Counted { bytes, _reservation })
    }

    fn end(&mut self, held: usize) {
        let Some(entry) = self.entry.take() else { return };
        let Account { id, shared } = &*self.budget.0;
        shared.ledger.lock().end_reply(*id, entry, held);
        shared.released.notify_all();
    }
}

impl Drop for ReplyBuffer {
    fn drop(&mut self) {
        self.bytes = Vec::new();
        self.end(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reader_waits_for_room_only_as_long_as_it_may() {
        let (budget, reply) = (MemoryBudget::new(100), Bytes::from(vec![0; UNCOUNTED + 1]));
        let admit = |patience| budget.admit_reader(reply.clone(), 100, patience);
        let first = admit(Duration::ZERO).await.unwrap();
        assert!(matches!(admit(POLL_INTERVAL).await, Err(OutcomeUnknown::NoMemory)));

        let (second, ()) = tokio::join!(biased; admit(Duration::MAX), async { drop(first) });
        assert_eq!((second.as_ref().unwrap(), budget.used()), (&reply, 100));
    }
}
