//! What the routes work on.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use probes::Host;
use tokio::time::{Instant, timeout_at};

use super::NodeApiSettings;
use super::answer::Error;
use crate::base::folders::HostSettings;
use crate::base::keyed_locks::KeyedLocks;
use crate::host::drives::{BindOptions, Drives, Reach};
use crate::host::prepare::HugepagePools;
use crate::host::slots::{OwnerFile, Store};
use crate::instances::Instances;
use crate::lifecycle::{Manager, owner_file};

/// How long after our start a call waits for the host to come into view.
const VIEW_PATIENCE: Duration = Duration::from_secs(60);

pub struct RouteState {
    host: HostSettings,
    view_deadline: Instant,
    machine: Arc<Machine>,
    pub instances: Instances,
    pub lifecycle: Manager,
    /// Whether SPDK runs in a pod or a container, and so sees other paths than we do.
    pub is_contained: bool,
    /// Whether the routes are as simplyblock has them under Docker.
    pub is_docker: bool,
    /// All tenants share them.
    pub drive_locks: Arc<KeyedLocks>,
}

/// The part that blocks.
pub struct Machine {
    pub host: Host,
    pub state_dir: PathBuf,
    pub store: Store,
    pub owners: OwnerFile,
    pub reach: Reach,
    pub drives: Drives,
    pub hugepages: HugepagePools,
    pub binding: BindOptions,
    pub hostname: Option<String>,
    /// Kept, since reading it makes the kernel ask every CPU.
    pub cpu_hz: OnceLock<u64>,
}

impl RouteState {
    pub fn new(
        settings: &NodeApiSettings,
        host: &HostSettings,
        reach: Reach,
        lifecycle: Manager,
        instances: Instances,
        drive_locks: Arc<KeyedLocks>,
    ) -> Self {
        let machine = Machine {
            host: host.host.clone(),
            state_dir: host.state_dir.clone(),
            store: Store::new(&host.state_dir),
            owners: owner_file(&host.state_dir),
            reach,
            drives: Drives::new(host),
            hugepages: HugepagePools::new(host),
            binding: settings.binding.clone(),
            hostname: settings.hostname.clone(),
            cpu_hz: OnceLock::new(),
        };
        Self {
            host: host.clone(),
            view_deadline: Instant::now() + VIEW_PATIENCE,
            machine: machine.into(),
            instances,
            lifecycle,
            is_contained: settings.is_in_cluster || settings.is_docker,
            is_docker: settings.is_docker,
            drive_locks,
        }
    }

    pub fn reach(&self) -> &Reach {
        &self.machine.reach
    }

    /// Raises for another tenant's instance: a plain refusal would say that it is down.
    pub fn require_instance(&self, port: u16, cluster_id: Option<&str>) -> Result<(), Error> {
        let is_reached = self.lifecycle.reaches(self.reach(), port, cluster_id);
        is_reached
            .then_some(())
            .ok_or_else(|| Error::Fault(format!("port {port} is not this tenant's")))
    }

    /// For what takes more of the host than simplyblock's container has. After a roll-out it waits.
    pub async fn require_view(&self) -> Result<(), Error> {
        let cause =
            "cannot tell what the host has: it is not in view, and the agent's log says why";
        timeout_at(self.view_deadline, self.host.await_view())
            .await
            .map_err(|_| Error::fault(cause))
    }

    /// Does `work` on a thread of its own, so that a slow drive delays no other call.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Machine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (machine, span) = (Arc::clone(&self.machine), tracing::Span::current());
        tokio::task::spawn_blocking(move || span.in_scope(|| work(&machine)))
            .await
            .map_err(Error::fault)?
    }
}
