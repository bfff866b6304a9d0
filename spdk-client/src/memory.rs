//! Bounds the memory that large replies hold, from their first byte until their last reader is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::OutcomeUnknown;

/// This much of each reply is not counted, so that slow readers of listings cannot fail a small call.
const UNCOUNTED: usize = 64 * 1024;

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
}

/// A reply's bytes, which count against a budget until they are dropped.
pub(crate) struct Buffer {
    pub bytes: Vec<u8>,
    budget: MemoryBudget,
    charged: usize,
}

impl Buffer {
    pub fn new(budget: &MemoryBudget) -> Self {
        Self { bytes: Vec::new(), budget: budget.clone(), charged: 0 }
    }

    /// Charges for what has been read. Spare capacity is free: its pages are untouched.
    pub fn charge(&mut self) -> Result<(), OutcomeUnknown> {
        let more = self.bytes.len().saturating_sub(UNCOUNTED) - self.charged;
        self.charged += more;
        let is_over = more > 0
            && self.budget.used.fetch_add(more, Ordering::Relaxed) + more > self.budget.limit;
        if is_over { Err(OutcomeUnknown::NoMemory) } else { Ok(()) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.charged, Ordering::Relaxed);
    }
}
