//! Keeps two agents from changing the worker at the same time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Every changing operation passes through, and a handover waits until none is inside.
#[derive(Debug, Clone, Default)]
pub struct Gate(Arc<RwLock<HandedOver>>);

#[derive(Debug, Default)]
struct HandedOver(bool);

/// Holds a handover off until it is dropped.
#[must_use]
pub struct Pass {
    _inside: OwnedRwLockReadGuard<HandedOver>,
}

/// Holds operations off until it is dropped.
pub(super) struct Barrier(OwnedRwLockWriteGuard<HandedOver>);

impl Gate {
    /// `None` once another agent is in charge: the caller should ask again, on a new connection.
    pub async fn enter(&self) -> Option<Pass> {
        let state = Arc::clone(&self.0).read_owned().await;
        (!state.0).then_some(Pass { _inside: state })
    }

    /// Polls, because a waiting writer would hold new operations up behind a long format.
    pub(super) async fn until_quiet(&self) -> Barrier {
        loop {
            if let Ok(state) = Arc::clone(&self.0).try_write_owned() {
                return Barrier(state);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Barrier {
    pub fn close_for_good(mut self) {
        self.0.0 = true;
    }
}
