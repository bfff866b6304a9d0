//! The process's background tasks, by name. One that dies is logged, and fails liveness for good.
//!
//! Nothing starts such a task again, so only a restart of the agent brings its work back. A task
//! that is aborted, or ends with its runtime, has not died.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, resume_unwind};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tracing::Instrument;

static DEAD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Starts a task that must never end.
pub fn spawn(name: impl Into<String>, task: impl Future + Send + 'static) -> AbortHandle {
    let name = name.into();
    spawn_finite(name.clone(), async move {
        task.await;
        note_death(name, "ended");
    })
}

/// Starts a task that may end, but not panic.
pub fn spawn_finite(
    name: impl Into<String>,
    task: impl Future<Output = ()> + Send + 'static,
) -> AbortHandle {
    let name = name.into();
    let span = tracing::debug_span!("task", name);
    let watched = async move {
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            note_death(name, "panicked");
        }
    };
    tokio::spawn(watched.instrument(span)).abort_handle()
}

/// Runs `work` on a thread where it may block. Its panic is the calling task's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and takes the caller with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Names the tasks that have died, if any has.
pub fn check() -> Result<(), String> {
    let dead = Vec::from_iter(DEAD.lock().iter().cloned());
    if dead.is_empty() { Ok(()) } else { Err(format!("dead tasks: {}", dead.join(", "))) }
}

fn note_death(task: String, how: &str) {
    tracing::error!(task, "a task {how}; the agent needs a restart");
    DEAD.lock().insert(task);
}
