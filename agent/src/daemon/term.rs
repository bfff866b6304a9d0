//! One term of service, from taking the ports to the last reply on them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::app::App;
use crate::http::Ports;

/// Enough that a TLS handshake delays no call. The other cores are SPDK's.
const WORKER_THREADS: usize = 2;

/// Tells whether the latest term's threads still run.
#[derive(Clone, Default)]
pub(super) struct Pulse(Arc<Mutex<Option<Handle>>>);

impl Pulse {
    /// Hangs if they do. With no term, or one that has ended, it returns at once.
    pub async fn feel(&self) {
        let beat = self.0.lock().as_ref().map(|runtime| runtime.spawn(async {}));
        if let Some(beat) = beat {
            let _ = beat.await;
        }
    }
}

/// A term has a runtime of its own, so its end leaves no task, watch or connection behind.
pub(super) struct Term {
    runtime: Option<Runtime>,
    ports: Ports,
    app: Option<App>,
}

impl Term {
    pub fn new(ports: Ports, pulse: &Pulse) -> std::io::Result<Self> {
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(WORKER_THREADS));
        let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        *pulse.0.lock() = Some(runtime.handle().clone());
        Ok(Self { runtime: Some(runtime), ports, app: None })
    }

    pub async fn start(
        &mut self,
        starting: impl Future<Output = anyhow::Result<App>> + Send + 'static,
    ) -> anyhow::Result<App> {
        let runtime = self.runtime.as_ref().expect("a term keeps its runtime until it is dropped");
        let announcing = async move { starting.await.and_then(|app| app.announce().map(|()| app)) };
        Ok(self.app.insert(runtime.spawn(announcing).await??).clone())
    }

    pub fn stop(&self) {
        match &self.app {
            Some(app) => app.stop(),
            // Even a start that failed half-way may have accepted calls.
            None => self.ports.stop(Duration::from_secs(1)),
        }
    }

    pub async fn drain(self) {
        self.ports.drained().await;
        if let Some(app) = &self.app {
            app.gate.until_quiet().await;
        }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        // A blocking read of a hung drive must not hold the process up.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
