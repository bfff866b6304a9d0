//! Bounds the warnings that callers can cause.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(1);
const WARNINGS_PER_INTERVAL: usize = 10;

/// Lets the same warning through once a second, and ten different ones.
///
/// A reason's first always passes, so that a storm of one kind hides no other.
#[derive(Default)]
pub struct Throttle(Mutex<State>);

#[derive(Default)]
struct State {
    recent: VecDeque<(Instant, &'static str, String)>,
    suppressed: u64,
}

impl Throttle {
    /// If a warning is due, how many were suppressed since the last.
    pub fn admit(&self, reason: &'static str, subject: &str) -> Option<u64> {
        let State { recent, suppressed } = &mut *self.0.lock();
        recent.retain(|(time, ..)| time.elapsed() < INTERVAL);
        let mut alike = recent.iter().filter(|(_, other, _)| *other == reason).peekable();
        let has_room = recent.len() < WARNINGS_PER_INTERVAL || alike.peek().is_none();
        if !has_room || alike.any(|(.., other)| other == subject) {
            *suppressed += 1;
            return None;
        }
        recent.push_back((Instant::now(), reason, subject.to_owned()));
        Some(std::mem::take(suppressed))
    }
}
