//! How a port stops.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// A caller may be reusing a kept connection just as we close it, and never
/// retries. So a stop first gives it some time to get `Connection: close`.
#[derive(Debug, Clone, Default)]
pub(super) struct Stop {
    begun: CancellationToken,
    grace_ends: Arc<OnceLock<Instant>>,
}

impl Stop {
    pub fn begin(&self, grace: Duration) {
        self.grace_ends.get_or_init(|| Instant::now() + grace);
        self.begun.cancel();
    }

    /// A copy for one connection, whose waiting takes no lock that the others need.
    pub fn child(&self) -> Self {
        Self { begun: self.begun.child_token(), grace_ends: Arc::clone(&self.grace_ends) }
    }

    pub fn has_begun(&self) -> bool {
        self.grace_ends.get().is_some()
    }

    pub async fn begun(&self) {
        self.begun.cancelled().await;
    }

    pub async fn grace_over(&self) {
        self.begun().await;
        if let Some(&end) = self.grace_ends.get().filter(|end| **end > Instant::now()) {
            sleep_until(end).await;
        }
    }
}
