//! One generation of service, from taking the ports to the last reply on them.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use super::liveness::Liveness;
use super::{ChangeLock, systemd};
use crate::base::http::{Inherited, Ports};

/// Enough that a TLS handshake delays no call. The other cores are SPDK's.
const WORKER_THREADS: usize = 2;

/// What the daemon runs.
pub trait Service: Send + Sync + 'static {
    /// Leaves the ports to a successor. The requests in flight go on.
    fn retire(&self);

    /// Closes the ports, with no successor.
    fn stop(&self);
}

/// Starts a [`Service`] on the ports that it inherits. It is called again for each generation.
pub trait Start: Fn(Ports, ChangeLock) -> Self::Starting {
    type Service: Service;
    type Starting: Future<Output = anyhow::Result<Self::Service>> + Send + 'static;
}

impl<F, T, S> Start for F
where
    F: Fn(Ports, ChangeLock) -> T,
    T: Future<Output = anyhow::Result<S>> + Send + 'static,
    S: Service,
{
    type Service = S;
    type Starting = T;
}

/// It has a runtime of its own, so its end leaves no task, watch or connection behind.
pub(super) struct Generation {
    pub ports: Ports,
    pub change_lock: ChangeLock,
    service: Option<Box<dyn Service>>,
    runtime: Option<Runtime>,
}

impl Generation {
    pub fn new(sockets: Vec<Inherited>, liveness: &Liveness) -> std::io::Result<Self> {
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(WORKER_THREADS));
        let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        liveness.follow(runtime.handle());
        let (ports, change_lock) = (Ports::new(sockets, systemd::store), ChangeLock::default());
        Ok(Self { ports, change_lock, service: None, runtime: Some(runtime) })
    }

    pub async fn start(&mut self, start: &impl Start) -> anyhow::Result<()> {
        let runtime = self.runtime.as_ref().expect("the runtime stays until the drop");
        let starting = runtime.spawn(start(self.ports.clone(), self.change_lock.clone()));
        self.service = Some(Box::new(starting.await??));
        Ok(())
    }

    pub fn retire(&self) {
        self.service.iter().for_each(|service| service.retire());
    }

    pub fn stop(&self) {
        match &self.service {
            Some(service) => service.stop(),
            // Even a start that failed half-way may have accepted calls.
            None => self.ports.stop(Duration::from_secs(1)),
        }
    }

    pub async fn drain(self) {
        self.ports.drained().await;
        self.change_lock.exclusive().await;
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        // A blocking read of a hung drive must not hold the process up.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
