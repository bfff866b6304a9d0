//! Waiting for conditions, so that no test depends on the machine's speed.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take before it counts as hung.
///
/// It is far below the agent's default timeout, so a call that ends within it
/// was not ended by that timeout.
pub const PATIENCE: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` finds `what`, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, POLL_INTERVAL, what, probe)
}

/// Like [`wait_for`], for what is slow to happen or costly to ask about.
#[track_caller]
pub fn wait_within<T>(
    patience: Duration,
    interval: Duration,
    what: &str,
    mut probe: impl FnMut() -> Option<T>,
) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited {patience:?} in vain for: {what}");
        sleep(interval);
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
