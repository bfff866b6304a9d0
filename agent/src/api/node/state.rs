//! What the routes work on.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use probes::Host;

use super::NodeApiSettings;
use super::answer::Error;
use super::turns::Turns;
use crate::devices::{BindOptions, Drives};
use crate::host::HostSettings;
use crate::instances::Instances;
use crate::pods::Pods;
use crate::slots::Store;

pub struct Worker {
    machine: Arc<Machine>,
    pub instances: Instances,
    pub pods: Pods,
    /// Whether SPDK runs in pods, and so sees other paths than we do.
    pub is_in_cluster: bool,
    pub drive_turns: Turns,
}

/// The part that blocks.
pub struct Machine {
    pub host: Host,
    pub state_dir: PathBuf,
    pub store: Store,
    pub drives: Drives,
    pub binding: BindOptions,
    pub hostname: Option<String>,
    /// Kept, since reading it makes the kernel ask every CPU.
    pub cpu_hz: OnceLock<u64>,
}

impl Worker {
    pub fn new(
        settings: &NodeApiSettings,
        host: &HostSettings,
        pods: Pods,
        instances: Instances,
    ) -> Self {
        let machine = Machine {
            host: host.host.clone(),
            state_dir: host.state_dir.clone(),
            store: Store::new(&host.state_dir),
            drives: Drives::new(host),
            binding: settings.binding.clone(),
            hostname: settings.hostname.clone(),
            cpu_hz: OnceLock::new(),
        };
        let is_in_cluster = settings.is_in_cluster;
        Self {
            machine: machine.into(),
            instances,
            pods,
            is_in_cluster,
            drive_turns: Turns::default(),
        }
    }

    /// Does `work` on a thread of its own, so that a slow drive delays no other call.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Machine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let machine = Arc::clone(&self.machine);
        tokio::task::spawn_blocking(move || work(&machine)).await.map_err(Error::fault)?
    }
}
