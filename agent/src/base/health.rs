//! Whether the agent itself is ready. That depends on neither SPDK nor the API server.

use std::sync::Arc;

use parking_lot::Mutex;

/// Ready, or why not. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Readiness(Arc<Mutex<Option<&'static str>>>);

impl Readiness {
    pub fn set(&self, readiness: Result<(), &'static str>) {
        *self.0.lock() = readiness.err();
    }

    pub fn check(&self) -> Result<(), &'static str> {
        self.0.lock().map_or(Ok(()), Err)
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
