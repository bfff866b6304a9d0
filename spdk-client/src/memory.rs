//! Bounds the memory that large replies hold, from their first byte until their last reader is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use crate::OutcomeUnknown;

/// This much of each reply is not counted, so that slow readers of listings cannot fail a small call.
const UNCOUNTED: usize = 64 * 1024;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The bytes that replies may hold between them. Clones share them, so clients can too.
#[derive(Debug, Clone)]
pub struct MemoryBudget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

impl MemoryBudget {
    /// A call whose reply would exceed `limit` fails with [`OutcomeUnknown::NoMemory`].
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    /// The bytes that replies hold now.
    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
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
        let (mut reader, started) = (Charged::new(reply, self), Instant::now());
        while let Err(error) = reader.set_charge(overhead) {
            if started.elapsed() >= patience {
                return Err(error);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(Bytes::from_owner(reader))
    }
}

/// A reply's bytes, which count against a budget until they are dropped.
pub(crate) struct Charged<T> {
    pub bytes: T,
    budget: MemoryBudget,
    charge: usize,
}

impl<T> Charged<T> {
    pub fn new(bytes: T, budget: &MemoryBudget) -> Self {
        Self { bytes, budget: budget.clone(), charge: 0 }
    }

    fn set_charge(&mut self, total: usize) -> Result<(), OutcomeUnknown> {
        let MemoryBudget { limit, used } = &self.budget;
        let charge = self.charge;
        let fits =
            |used: usize| Some(used - charge + total).filter(|it| total <= charge || it <= limit);
        used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits)
            .map_err(|_| OutcomeUnknown::NoMemory)?;
        self.charge = total;
        Ok(())
    }
}

impl Charged<Vec<u8>> {
    /// Adds zeros, unless it has `size` bytes already.
    pub fn grow_to(&mut self, size: usize) -> Result<(), OutcomeUnknown> {
        if let Some(more @ 1..) = size.checked_sub(self.bytes.len()) {
            self.set_charge(size.saturating_sub(UNCOUNTED))?;
            // Spare capacity is free: its pages are untouched.
            self.bytes.try_reserve(more).map_err(|_| OutcomeUnknown::NoMemory)?;
            self.bytes.resize(size, 0);
        }
        Ok(())
    }

    pub fn truncate(&mut self, size: usize) {
        self.bytes.truncate(size);
        if self.charge > 0 {
            self.bytes.shrink_to_fit();
            self.set_charge(size.saturating_sub(UNCOUNTED)).expect("a lower charge always fits");
        }
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl<T> Drop for Charged<T> {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.charge, Ordering::Relaxed);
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
