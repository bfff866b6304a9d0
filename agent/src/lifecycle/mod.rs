//! Starts and kills instances on any [`InstanceRuntime`], and follows what becomes of them.
//!
//! Four sources tell of an instance: our record of it, SPDK's own socket and lock, its workload,
//! and its processes. Those of simplyblock's own making have only the last two.

mod activity;
mod admission;
mod drive_check;
mod drive_work;
pub mod evidence;
mod instance_store;
mod kill;
mod operations;
mod owners;
mod passwords;
mod presence;
mod record;
mod record_files;
mod request;
pub mod runtime;
mod start;
#[cfg(test)]
mod tests;
mod watch;
mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use drive_work::DriveRef;
pub use instance_store::socket_folder;
pub use kill::KILL_TIMEOUT;
pub use owners::{owner_file, require_stopped};
pub use passwords::{CREDENTIALS_FILE, PasswordChange, credentials_folder, leave_credentials};
pub use record::StoredInstance;
pub use record_files::{may_have_instances, stored_instances, unreadable_records};
pub use request::{Launch, Password, StartRequest};
use tokio::sync::Mutex;
use tokio::sync::watch::Sender;
use tokio::time::timeout;
use tracing::{Instrument, info_span};
pub use workload::{Phase, Workload};

use self::evidence::Evidence;
use self::instance_store::InstanceStore;
use self::operations::Operations;
use self::record::Stage;
use self::runtime::InstanceRuntime;
use self::watch::Watched;
use crate::base::folders::HostSettings;
use crate::daemon::ChangeLock;
use crate::host::drives::Reach;
use crate::instances::{Frontend, Instances, Supervisor};

/// How long a question waits for the runtime, before it makes do with what we know.
const BRIEF_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadArguments(String),
    /// We will not do it, for a reason that the caller can act on.
    #[error("{0}")]
    Refused(String),
    /// We could not do it, or cannot tell.
    #[error("{0}")]
    Fault(String),
    #[error("another agent has taken over: ask again, on a new connection")]
    Retired,
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(format!("{error:#}"))
    }
}

/// What a [`Manager`] works with.
pub struct Parts {
    /// Without one nothing is started, but the stored instances are still served.
    pub runtime: Option<Arc<dyn InstanceRuntime>>,
    pub evidence: Arc<dyn Evidence>,
    pub frontend: Arc<dyn Frontend>,
    pub instances: Instances,
    /// The static instances', by port.
    pub supervisors: Arc<BTreeMap<u16, Supervisor>>,
    pub change_lock: ChangeLock,
    pub host: HostSettings,
    /// Where the runtime has each instance's [`socket_folder`].
    pub socket_dir: PathBuf,
    pub kill_timeout: Duration,
}

/// Clones share everything.
#[derive(Clone)]
pub struct Manager {
    parts: Arc<Parts>,
    watched: Sender<Watched>,
    store: Arc<InstanceStore>,
    operations: Operations,
    /// Starts share the slots, drives and hugepages, so they run one at a time.
    starting: Arc<Mutex<()>>,
    /// The drives on which an operation is in flight.
    busy_drives: Sender<Vec<DriveRef>>,
}

impl Manager {
    /// Serves the stored instances again. Their ports are open on return, whatever the runtime does.
    ///
    /// The caller runs [`Self::follow`] for as long as this agent is in charge.
    pub fn new(parts: Parts) -> Self {
        let store = InstanceStore::restore(&parts);
        Self {
            watched: Sender::default(),
            store: Arc::new(store),
            operations: Operations::new(parts.change_lock.clone()),
            starting: Arc::default(),
            busy_drives: Sender::default(),
            parts: Arc::new(parts),
        }
    }

    /// Creates the instance's workload, and returns its name. It does not wait for that to run.
    pub async fn start(&self, request: StartRequest, reach: Reach) -> Result<String, Error> {
        let runtime = self.parts.runtime.clone().ok_or_else(|| {
            Error::Refused("to start SPDK, the agent needs --node-name or --runtime docker".into())
        })?;
        let tenant = reach.tenant().map(str::to_owned);
        let (manager, launch) = (self.clone(), Launch { tenant, ..runtime.accept(request)? });
        let span = info_span!("start", port = launch.port());
        let work = move |launch, called_off| {
            async move { manager.carry_out_start(&*runtime, launch, &reach, called_off).await }
                .instrument(span)
        };
        self.operations.start(launch, work).await
    }

    /// Ends the instance's SPDK. It succeeds only once that is dead, and its drives are free.
    pub async fn kill(&self, port: u16, cluster_id: Option<&str>) -> Result<(), Error> {
        let (manager, cluster) = (self.clone(), cluster_tag(cluster_id)?);
        let (wanted, patience) = (cluster.clone(), self.parts.kill_timeout);
        let work = async move {
            manager.carry_out_kill(port, wanted.as_deref(), patience).await?;
            manager.parts.supervisors.get(&port).into_iter().for_each(Supervisor::note_kill);
            Ok(())
        };
        self.operations
            .kill(port, cluster, patience, work.instrument(info_span!("kill", port)))
            .await
    }

    /// Whether the instance's SPDK runs, or is booting. An error means that we cannot tell.
    pub async fn is_up(&self, port: u16, cluster_id: Option<&str>) -> Result<bool, Error> {
        let cluster = cluster_tag(cluster_id)?;
        let record = self.store.record(port);
        let is_anothers = self.is_anothers(record.as_ref(), cluster.as_deref());
        let listens = if is_anothers { Ok(false) } else { self.listens(port).await };
        if listens == Ok(true) || self.goes_by_socket() {
            return listens;
        }
        let watched = self.watched_soon().await;
        let record = record.filter(|_| !is_anothers);
        let mut is_dead = false;
        if record.as_ref().is_some_and(|record| record.has_answered) {
            is_dead = self.is_provably_dead(port).await;
        }
        let is_up = watched.is_up(port, cluster.as_deref(), record.as_ref(), is_dead);
        if is_up.ok_or_else(|| self.unknown(&watched))? {
            return Ok(true);
        }
        let is_workload_gone = match &watched.workloads {
            Some(workloads) => {
                !workloads.iter().any(|workload| workload.port == port && workload.is_live())
            }
            None => record.is_some_and(|record| record.stage == Stage::Killed),
        };
        // SPDK outlives a workload that was deleted by force.
        Ok((is_workload_gone && !is_anothers && self.process_on(port).await?.is_some()) || listens?)
    }

    /// Restarts a proxy of simplyblock's making on `port`. Our own ports need no restart.
    pub async fn restart_proxy(&self, port: u16) -> Result<(), Error> {
        let Some(runtime) = &self.parts.runtime else { return Ok(()) };
        runtime.restart_proxy(port).await
    }

    /// The port of the live or starting instance that has the drive. An error means that we cannot tell.
    pub async fn user_of(&self, drive: &DriveRef) -> Result<Option<u16>, Error> {
        // First, since a start that ends meanwhile has left a workload for the list.
        if let Some(port) = self.starter_of(drive) {
            return Ok(Some(port));
        }
        // The watch may not have heard yet of a start or a kill that has just been answered.
        let listed = timeout(BRIEF_WAIT, self.list()).await.ok().and_then(Result::ok);
        let watched = self.watched.borrow().clone();
        let workloads = listed.as_ref().or(watched.workloads.as_ref());
        let known = workloads.map_or(&[][..], Vec::as_slice);
        let occupants = self.occupants(known).await;
        match occupants.iter().find(|occupant| occupant.is_live && occupant.takes(drive)) {
            None if workloads.is_none() => Err(self.unknown(&watched)),
            None => self.check_all_known(known).await.map(|()| None),
            Some(user) => Ok(Some(user.port)),
        }
    }

    /// When the latest workload was asked for, unless another tenant did that.
    pub fn latest_start(&self, reach: &Reach) -> Option<SystemTime> {
        let latest = self.store.records().into_iter().max_by_key(|record| record.started_at)?;
        reach.includes(latest.launch.tenant.as_deref()).then_some(latest.started_at)
    }

    /// Where the instance's SPDK listens, as we see it.
    pub fn socket(&self, port: u16) -> PathBuf {
        self.store.socket(port)
    }

    async fn list(&self) -> Result<Vec<Workload>, Error> {
        let Some(runtime) = &self.parts.runtime else { return Ok(Vec::new()) };
        runtime.list().await
    }
}

fn cluster_tag(cluster_id: Option<&str>) -> Result<Option<String>, Error> {
    cluster_id.map(request::cluster_tag).transpose().map_err(Error::BadArguments)
}

/// Keeps work that blocks off the runtime.
async fn blocking<T: Send + 'static, E: From<anyhow::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from)?
}
