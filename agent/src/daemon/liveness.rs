//! Whether this process still does its work.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::base::tasks;

/// Clones follow the same runtime: that of the latest generation.
#[derive(Clone, Default)]
pub(super) struct Liveness(Arc<Mutex<Option<Handle>>>);

impl Liveness {
    pub fn follow(&self, runtime: &Handle) {
        *self.0.lock() = Some(runtime.clone());
    }

    /// Fails if a task has died, and hangs if the runtime's threads do.
    pub async fn check(&self) -> Result<(), String> {
        let probe = self.0.lock().as_ref().map(|runtime| runtime.spawn(async {}));
        if let Some(probe) = probe {
            // A runtime that has ended cancels it.
            let _ = probe.await;
        }
        tasks::check()
    }
}
