//! Runs each SPDK in a container of the worker's dockerd, as simplyblock does without Kubernetes.

mod blueprint;
mod containers;
mod dockerd;
mod readiness;
mod settings;

use std::path::{PathBuf, absolute};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

pub use blueprint::log_address;
use bollard::models::ContainerStateStatusEnum;
pub use dockerd::Dockerd;
use futures::future::BoxFuture;
pub use settings::DockerSettings;
use tokio::sync::Notify;
use tokio::time::timeout;

use self::containers::{Containers, is_proxy};
use self::dockerd::Failure;
use super::images::AllowedImages;
use super::preparation::{Preparation, Surveyor};
use crate::base::folders::{HostSettings, RAMDISK};
use crate::daemon::ChangeLock;
use crate::lifecycle::runtime::{InstanceRuntime, Nouns, Observer, Removal, Reply, Start};
use crate::lifecycle::{Error, Launch, Phase, StartRequest, StoredInstance, Workload};

/// The port follows each. simplyblock's own node API finds the containers by that.
pub const NAME_PREFIX: &str = "spdk_";
const PROXY_PREFIX: &str = "spdk_proxy_";
const START_ID_LABEL: &str = "io.simplyblock.storage.start-id";
const DRIVES_LABEL: &str = "io.simplyblock.storage.drives";
const CLUSTER_LABEL: &str = "io.simplyblock.storage.cluster";
/// SPDK's socket tells of a crash at once, and a stream of events would not tell of a frozen dockerd.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct DockerRuntime {
    dockerd: Dockerd,
    containers: Containers,
    host: HostSettings,
    allowed_images: AllowedImages,
    preparation: Preparation,
    /// Has the watch look at once.
    changed: Notify,
    /// Counts the beginnings and ends of [`Self::run`], so it is odd while one is under way.
    run_edges: AtomicU64,
}

impl DockerRuntime {
    pub fn new(host: &HostSettings, settings: DockerSettings, change_lock: ChangeLock) -> Self {
        let DockerSettings { dockerd, allowed_images, preparation } = settings;
        let surveyor = Surveyor { host: host.clone(), settings: preparation, worker: None };
        Self {
            containers: Containers::new(dockerd.clone()),
            dockerd,
            host: host.clone(),
            allowed_images,
            preparation: Preparation::new(surveyor, change_lock),
            changed: Notify::new(),
            run_edges: AtomicU64::new(0),
        }
    }

    async fn run(&self, instance: &StoredInstance) -> Result<String, Error> {
        let name = format!("{NAME_PREFIX}{}", instance.launch.port());
        let state_dir = absolute(&self.host.state_dir)
            .map_err(|error| Error::Refused(format!("--state-dir: {error}")))?;
        // A folder that stands in for a host has its own.
        let ramdisk =
            if self.host.host.is_live() { PathBuf::from(RAMDISK) } else { self.host.ramdisk() };
        let body = blueprint::container(instance, &state_dir, &ramdisk);
        let id = self.dockerd.create(&name, body).await.map_err(|failure| {
            let message = format!("cannot create the container {name}: {failure}");
            if failure.status.is_some() { Error::Refused(message) } else { Error::Fault(message) }
        })?;
        let Err(failure) = self.dockerd.start(&id).await else {
            return self.require_running(&id, name).await;
        };
        let message = format!("cannot start the container {name}: {failure}");
        let is_gone = failure.status.is_some() && self.dockerd.remove(&id).await.is_ok();
        Err(if is_gone { Error::Refused(message) } else { Error::Fault(message) })
    }

    /// A container that has ended at once is kept, for its log.
    async fn require_running(&self, id: &str, name: String) -> Result<String, Error> {
        let state = self.dockerd.inspect(id).await?.and_then(|it| it.state).unwrap_or_default();
        if state.status != Some(ContainerStateStatusEnum::EXITED) {
            return Ok(name);
        }
        let code = state.exit_code.unwrap_or_default();
        Err(Error::Fault(format!(
            "the container has ended with exit code {code}: see `docker logs {name}`"
        )))
    }

    /// Lists the containers, but first removes those of a start that was cut off or timed out.
    /// Nobody will start them, and they would hold their drives for ever.
    async fn tidy_and_list(&self) -> Result<Vec<Workload>, Failure> {
        let before = self.run_edges.load(SeqCst);
        let workloads = self.containers.list().await?;
        let is_quiet = before.is_multiple_of(2) && self.run_edges.load(SeqCst) == before;
        let is_abandoned =
            |it: &&Workload| is_quiet && it.phase == Phase::Pending && it.start_id.is_some();
        if !workloads.iter().any(|it| is_abandoned(&it)) {
            return Ok(workloads);
        }
        for container in workloads.iter().filter(is_abandoned) {
            tracing::warn!(
                container = container.name,
                "removing a container that was never started"
            );
            self.dockerd.remove_unless_running(&container.uid).await?;
        }
        self.containers.list().await
    }
}

impl InstanceRuntime for DockerRuntime {
    fn nouns(&self) -> Nouns {
        Nouns { workload: "container", server: "dockerd", executor: "dockerd" }
    }

    fn accept(&self, request: StartRequest) -> Result<Launch, Error> {
        let launch = request.for_container()?;
        self.allowed_images.permit(&launch.image).map_err(Error::Refused).map(|()| launch)
    }

    fn await_ready<'a>(&'a self, launch: &'a Launch) -> Reply<'a, Vec<Workload>> {
        Box::pin(async {
            self.make_socket_folder(launch.port()).await?;
            Ok(self.tidy_and_list().await?)
        })
    }

    fn check<'a>(&'a self, start: Start<'a>) -> Reply<'a, ()> {
        Box::pin(self.get_ready(start))
    }

    fn create<'a>(&'a self, instance: &'a StoredInstance) -> Reply<'a, String> {
        Box::pin(async {
            // Starts run one at a time, and to their end.
            self.run_edges.fetch_add(1, SeqCst);
            let outcome = self.run(instance).await;
            self.run_edges.fetch_add(1, SeqCst);
            self.changed.notify_one();
            outcome
        })
    }

    /// dockerd removes a container only once its processes are dead, so there is one way to do it.
    fn remove<'a>(&'a self, container: &'a Workload, _: Removal) -> Reply<'a, ()> {
        Box::pin(async {
            let outcome = self.dockerd.remove(&container.uid).await;
            self.changed.notify_one();
            outcome.map_err(|failure| {
                Error::Fault(format!("cannot remove the container {}: {failure}", container.name))
            })
        })
    }

    fn list(&self) -> Reply<'_, Vec<Workload>> {
        Box::pin(async { Ok(self.containers.list().await?) })
    }

    fn watch<'a>(&'a self, observer: Observer<'a>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let mut was_answering = true;
            loop {
                let listed = self.tidy_and_list().await;
                match &listed {
                    Err(failure) if was_answering => tracing::warn!("{failure}; RPC goes on"),
                    Ok(_) if !was_answering => tracing::info!("dockerd answers again"),
                    _ => {}
                }
                was_answering = listed.is_ok();
                observer(listed.map_err(|failure| failure.to_string()));
                let _ = timeout(POLL_INTERVAL, self.changed.notified()).await;
            }
        })
    }

    fn goes_by_socket(&self) -> bool {
        true
    }

    fn restart_proxy(&self, port: u16) -> Reply<'_, ()> {
        Box::pin(async move {
            let mut workloads = self.containers.list().await?;
            workloads.retain(|workload| workload.port == port);
            match workloads.iter().find(|workload| is_proxy(workload)) {
                Some(proxy) => Ok(self.dockerd.restart(&proxy.uid).await?),
                None if workloads.iter().any(|workload| workload.start_id.is_some()) => Ok(()),
                None => Err(Error::Refused(format!("no proxy has port {port}"))),
            }
        })
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Fault(failure.to_string())
    }
}
