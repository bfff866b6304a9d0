//! Keeps two agents from changing the worker at the same time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Every changing operation holds it shared, and a handover holds it exclusively.
#[derive(Debug, Clone, Default)]
pub struct ChangeLock(Arc<RwLock<HandedOver>>);

#[derive(Debug, Default)]
struct HandedOver(bool);

/// Holds a handover off until it is dropped.
#[must_use]
pub struct ChangeGuard {
    _shared: OwnedRwLockReadGuard<HandedOver>,
}

/// Holds operations off until it is dropped.
pub(super) struct ExclusiveGuard(OwnedRwLockWriteGuard<HandedOver>);

impl ChangeLock {
    /// `None` once another agent is in charge: the caller should ask again, on a new connection.
    pub async fn enter(&self) -> Option<ChangeGuard> {
        let state = Arc::clone(&self.0).read_owned().await;
        (!state.0).then_some(ChangeGuard { _shared: state })
    }

    /// Whether an operation or a handover is under way.
    pub fn is_held(&self) -> bool {
        self.0.try_write().is_err()
    }

    /// Polls, because a waiting writer would hold new operations up behind a long format.
    pub(super) async fn exclusive(&self) -> ExclusiveGuard {
        loop {
            if let Ok(state) = Arc::clone(&self.0).try_write_owned() {
                return ExclusiveGuard(state);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl ExclusiveGuard {
    /// Turns all later operations away.
    pub fn close_for_good(mut self) {
        self.0.0 = true;
    }
}
