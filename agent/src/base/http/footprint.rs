//! The memory that connections hold, in our buffers and the kernel's, against one budget.
//!
//! hyper and rustls do not tell their buffers' sizes, so these follow from the bytes that passed.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::peer::Phase;

const KIB: usize = 1024;
const BUDGET: usize = 128 * KIB * KIB;
/// A connection's socket, task and HTTP buffers, with a request of up to [`SMALL_REQUEST`].
const PLAIN: usize = 24 * KIB;
const WITH_TLS: usize = 40 * KIB;
const SMALL_REQUEST: usize = 4 * KIB;
/// What rustls keeps once it has seen a whole record: one encrypted, and one not.
const TLS_RECORDS: usize = 24 * KIB;
/// A larger reply is in the budget of RPC replies or that of pages.
pub(super) const SMALL_REPLY: usize = 64 * KIB;
/// The kernel's buffers in both directions, which a peer fills by sending on without reading.
const FULL_SOCKET: usize = 136 * KIB;

static USED: AtomicUsize = AtomicUsize::new(0);

pub(super) fn is_over_budget() -> bool {
    USED.load(Ordering::Relaxed) > BUDGET
}

/// One connection's part of the budget.
#[derive(Debug)]
pub(super) struct Footprint(Mutex<Usage>);

#[derive(Debug, Default)]
struct Usage {
    has_tls: bool,
    head: usize,
    /// Buffers that have grown stay so.
    longest_head: usize,
    longest_body: usize,
    /// While it is being read. After that it is the handler's to count.
    body: usize,
    reply: usize,
    is_clogged: bool,
    is_released: bool,
    charged: usize,
}

impl Footprint {
    pub fn new(has_tls: bool) -> Self {
        let footprint = Self(Mutex::new(Usage { has_tls, ..Usage::default() }));
        footprint.update(|_| {});
        footprint
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().charged
    }

    /// This and the next two return whether the connection has grown past the budget.
    pub fn received(&self, phase: Phase, bytes: usize) -> bool {
        self.update(|usage| {
            if phase == Phase::Body {
                usage.body += bytes;
                usage.longest_body = usage.longest_body.max(usage.body);
            } else {
                usage.head += bytes;
                usage.longest_head = usage.longest_head.max(usage.head);
            }
        })
    }

    pub fn replying(&self, bytes: usize) -> bool {
        self.update(|usage| (usage.head, usage.body, usage.reply) = (0, 0, bytes))
    }

    pub fn set_clogged(&self, is_clogged: bool) -> bool {
        self.update(|usage| usage.is_clogged = is_clogged)
    }

    pub fn body_handed_on(&self) {
        self.update(|usage| (usage.body, usage.reply) = (0, 0));
    }

    /// For a connection that is about to close.
    pub fn release(&self) {
        self.update(|usage| usage.is_released = true);
    }

    fn update(&self, change: impl FnOnce(&mut Usage)) -> bool {
        let mut usage = self.0.lock();
        change(&mut usage);
        let (before, now) = (usage.charged, usage.estimate());
        usage.charged = now;
        USED.fetch_add(now.wrapping_sub(before), Ordering::Relaxed);
        now > before && is_over_budget()
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        self.release();
    }
}

impl Usage {
    fn estimate(&self) -> usize {
        if self.is_released {
            return 0;
        }
        let large = |bytes: usize| bytes.saturating_sub(SMALL_REQUEST);
        let base =
            if self.has_tls { WITH_TLS + large(self.longest_body).min(TLS_RECORDS) } else { PLAIN };
        // A buffer doubles as it grows, and the parsed headers keep the old one.
        let request = 2 * large(self.longest_head) + large(self.body);
        // A small one is with us and in the kernel; of a large one the kernel may keep the end.
        let reply = if self.reply <= SMALL_REPLY { 2 * self.reply } else { SMALL_REPLY };
        base + request + reply + if self.is_clogged { FULL_SOCKET } else { 0 }
    }
}
