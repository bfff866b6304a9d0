//! Instances that run in pods: starting them, killing them, and following what becomes of them.
//!
//! Four witnesses tell of an instance: our record of it, SPDK's own socket and lock, its pod, and
//! its processes. Pods of simplyblock's own making have only the last two.

mod admission;
mod drive_check;
mod drive_work;
mod follow;
mod hugepages;
mod kill;
mod kubelet;
mod operations;
pub mod process;
mod record;
mod request;
mod resources;
mod roster;
mod settings;
mod sighting;
mod start;
mod store;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use drive_work::Subject;
use probes::PciAddress;
pub use request::{Launch, StartRequest};
pub use settings::PodSettings;
pub use sighting::{Amounts, NodeRoom, Phase, Sighting};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use self::follow::Watched;
use self::operations::Operations;
use self::record::Stage;
use self::roster::Roster;
use crate::app::App;
use crate::host::HostSettings;
use crate::k8s::Worker;
use crate::k8s::request::Failure;
use crate::k8s::spdk_pod::PodApi;

/// How long a question waits for the API server, before it makes do with what we know.
const GLANCE: Duration = Duration::from_secs(2);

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

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Fault(failure.message)
    }
}

/// Clones share everything.
#[derive(Clone)]
pub struct Pods {
    app: App,
    host: HostSettings,
    settings: Arc<PodSettings>,
    /// `None` outside Kubernetes.
    api: Option<PodApi>,
    watched: watch::Sender<Watched>,
    roster: Arc<Roster>,
    operations: Operations,
    /// Starts share the slots, drives, hugepages and kubelet, so they take turns.
    starting: Arc<Mutex<()>>,
    /// The drives on which an operation is under way.
    busy_drives: watch::Sender<Vec<Subject>>,
}

impl Pods {
    /// Serves the stored instances again. Their ports are open on return, whatever the API server does.
    pub fn new(
        app: &App,
        host: &HostSettings,
        settings: PodSettings,
        worker: Option<Worker>,
    ) -> Self {
        let pods = Self {
            app: app.clone(),
            host: host.clone(),
            settings: Arc::new(settings),
            api: worker.map(PodApi::new),
            watched: watch::Sender::default(),
            roster: Arc::new(Roster::restore(app, host)),
            operations: Operations::new(app.gate.clone()),
            starting: Arc::default(),
            busy_drives: watch::Sender::default(),
        };
        app.while_in_charge(pods.clone().follow());
        pods
    }

    /// Makes the instance's pod, and returns its name. It does not wait for the pod to run.
    pub async fn start(&self, request: StartRequest) -> Result<String, Error> {
        let api = self.api.clone().ok_or_else(|| {
            Error::Refused("SPDK is started only in Kubernetes: the agent needs --node-name".into())
        })?;
        let launch = request.into_launch(api.own_namespace())?;
        self.settings.permit(&launch).map_err(Error::Refused)?;
        let pods = self.clone();
        let work = move |launch, called_off| async move {
            pods.carry_out_start(&api, launch, called_off).await
        };
        self.operations.start(launch, work).await
    }

    /// Ends the instance's SPDK. It succeeds only once that is dead, and its drives are free.
    pub async fn kill(&self, port: u16, cluster_id: Option<&str>) -> Result<(), Error> {
        let (pods, cluster) = (self.clone(), cluster_tag(cluster_id)?);
        let (wanted, patience) = (cluster.clone(), self.settings.kill_timeout);
        let work = async move { pods.carry_out_kill(port, wanted.as_deref(), patience).await };
        self.operations.kill(port, cluster, patience, work).await
    }

    /// Whether the instance's SPDK runs, or is booting. An error means that we cannot tell.
    pub async fn is_up(&self, port: u16, cluster_id: Option<&str>) -> Result<bool, Error> {
        let cluster = cluster_tag(cluster_id)?;
        let record = self.roster.record(port);
        let is_anothers = record.as_ref().is_some_and(|it| !it.launch.is_of(cluster.as_deref()));
        if !is_anothers && self.roster.is_spdk_there(port).await {
            return Ok(true);
        }
        let watched = self.watched_soon().await;
        let record = record.filter(|_| !is_anothers);
        let mut is_dead = false;
        if record.as_ref().is_some_and(|record| record.has_answered) {
            is_dead = spdk_client::is_provably_dead(&self.socket(port)).await;
        }
        let is_up = watched.is_up(port, cluster.as_deref(), record.as_ref(), is_dead);
        if is_up.map_err(Error::Fault)? {
            return Ok(true);
        }
        let is_pod_gone = match &watched.pods {
            Some(pods) => !pods.iter().any(|pod| pod.port == port && pod.is_live()),
            None => record.is_some_and(|record| record.stage == Stage::Killed),
        };
        // SPDK outlives a pod that was deleted by force.
        Ok(is_pod_gone && !is_anothers && self.process_on(port).await?.is_some())
    }

    /// The port of the live or starting instance that has the drive. An error means that we cannot tell.
    pub async fn user_of(&self, drive: &Subject) -> Result<Option<u16>, Error> {
        // First, since a start that ends meanwhile has left a pod for the list.
        if let Some(port) = self.starter_of(drive) {
            return Ok(Some(port));
        }
        // The watch may not have heard yet of a start or a kill that has just been answered.
        let listed = match &self.api {
            Some(api) => timeout(GLANCE, api.list()).await.ok().and_then(Result::ok),
            None => Some(Vec::new()),
        };
        let watched = self.watched.borrow().clone();
        let pods = listed.as_ref().or(watched.pods.as_ref());
        let tenants = self.roster.tenants(pods.map_or(&[], Vec::as_slice)).await;
        match tenants.iter().find(|tenant| tenant.is_live && tenant.takes(drive)) {
            None if pods.is_none() => Err(Error::Fault(watched.why_unknown())),
            user => Ok(user.map(|tenant| tenant.port)),
        }
    }

    /// The serials of the drives outside the config that instances were last given at `address`.
    pub fn added_at(&self, address: PciAddress) -> Vec<String> {
        let records = self.roster.records().into_iter();
        records.filter_map(|mut record| record.added_drives.remove(&address)).collect()
    }

    /// When the latest pod was asked for.
    pub fn latest_start(&self) -> Option<SystemTime> {
        self.roster.records().iter().map(|record| record.started_at).max()
    }

    /// Where the instance's SPDK listens, as we see it.
    pub fn socket(&self, port: u16) -> PathBuf {
        self.roster.socket(port)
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
