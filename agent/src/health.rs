//! Whether the agent itself is ready. That depends on neither SPDK nor the API server.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

/// The reasons why the agent is not ready. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeSet<&'static str>>>);

/// Keeps the agent unready until it is dropped.
#[must_use]
pub struct Obstacle {
    readiness: Readiness,
    reason: &'static str,
}

impl Readiness {
    pub fn block(&self, reason: &'static str) -> Obstacle {
        self.0.lock().insert(reason);
        Obstacle { readiness: self.clone(), reason }
    }

    pub fn check(&self) -> Result<(), String> {
        let reasons = Vec::from_iter(self.0.lock().iter().copied());
        if reasons.is_empty() { Ok(()) } else { Err(reasons.join("; ")) }
    }
}

impl Drop for Obstacle {
    fn drop(&mut self) {
        self.readiness.0.lock().remove(self.reason);
    }
}

/// What a part of the agent has found out about the worker.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Finding {
    /// It has not looked yet, or could not tell.
    #[default]
    Unknown,
    Fine,
    /// `reason` is one word in CamelCase, as Kubernetes wants it.
    Trouble {
        reason: &'static str,
        message: String,
    },
}
