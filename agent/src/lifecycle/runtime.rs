//! What the life cycle needs of the place where an SPDK process runs.

use futures::future::BoxFuture;

use super::{Error, Launch, StartRequest, StoredInstance, Workload};
use crate::base::settings::Setting;
use crate::host::slots::Config;
use crate::parse_words;

pub const RUNTIME: Setting =
    Setting::value("runtime", "RUNTIME", "Where the node API starts SPDK: pod or docker")
        .default("pod");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuntimeKind {
    Pod,
    Docker,
}

parse_words!(RuntimeKind { "pod" => RuntimeKind::Pod, "docker" => RuntimeKind::Docker });

pub type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// Gets all workloads after each change, or why the last ones may be out of date.
pub type Observer<'a> = &'a mut (dyn FnMut(Result<Vec<Workload>, String>) + Send);

pub trait InstanceRuntime: Send + Sync {
    fn nouns(&self) -> Nouns;

    /// Checks a request by itself, and against the runtime's settings.
    fn accept(&self, request: StartRequest) -> Result<Launch, Error>;

    /// Waits until the worker may get a workload for `launch`, and lists those that it has then.
    fn await_ready<'a>(&'a self, launch: &'a Launch) -> Reply<'a, Vec<Workload>>;

    /// Makes sure that the workload can be created once its port's present one is gone.
    /// It may prepare the worker, but touches no workload.
    fn check<'a>(&'a self, start: Start<'a>) -> Reply<'a, ()>;

    /// Returns the workload's name, without waiting for it to run.
    /// After [`Error::Refused`] it does not exist; after any other error it may.
    fn create<'a>(&'a self, instance: &'a StoredInstance) -> Reply<'a, String>;

    /// Removes this very workload, and no later one of its name. One that is gone already is fine.
    fn remove<'a>(&'a self, workload: &'a Workload, removal: Removal) -> Reply<'a, ()>;

    /// The worker's SPDK workloads as they are now, ours and those of simplyblock's own making.
    fn list(&self) -> Reply<'_, Vec<Workload>>;

    /// Never ends.
    fn watch<'a>(&'a self, observer: Observer<'a>) -> BoxFuture<'a, ()>;

    /// Whether an instance is up just while its socket listens, so that the runtime is never asked.
    /// For that, the sockets of simplyblock's own workloads must be in view too.
    fn goes_by_socket(&self) -> bool {
        false
    }

    /// Restarts the proxy that simplyblock has put on `port`, where that is a workload of its own.
    fn restart_proxy(&self, _port: u16) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }
}

/// What messages call a runtime's parts.
#[derive(Debug, Clone, Copy)]
pub struct Nouns {
    /// Such as `pod`.
    pub workload: &'static str,
    /// Who lists workloads, such as `the API server`.
    pub server: &'static str,
    /// Who stops their processes, such as `the kubelet`.
    pub executor: &'static str,
}

/// A start that the life cycle has admitted.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub instance: &'a StoredInstance,
    pub config: Option<&'a Config>,
    pub workloads: &'a [Workload],
    /// All instances on record.
    pub stored: &'a [StoredInstance],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    /// The workload stays listed until its processes have been stopped.
    Graceful,
    /// It goes at once. We know that it has no process.
    Forced,
}
