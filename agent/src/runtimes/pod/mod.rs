//! Runs each SPDK in a host-networked pod on our Node.

mod amounts;
mod api;
mod blueprint;
pub mod host_view;
mod hugepages;
mod kubelet;
mod log_shipper;
mod parts;
mod read;
mod readiness;
mod room;
pub mod running;
mod settings;
mod sidecar;

use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use anyhow::Context;
use futures::future::BoxFuture;
use parking_lot::Mutex;
pub use settings::PodSettings;
use tokio::sync::OnceCell;

use self::api::PodApi;
use self::blueprint::Blueprint;
use self::sidecar::Sidecar;
use crate::base::folders::HostSettings;
use crate::base::tasks::blocking;
use crate::daemon::ChangeLock;
use crate::k8s::client::Worker;
use crate::k8s::client::node::HOSTNAME_LABEL;
use crate::k8s::client::own_pod::OwnImage;
use crate::k8s::client::request::Failure;
use crate::lifecycle::runtime::{InstanceRuntime, Nouns, Observer, Removal, Reply, Start};
use crate::lifecycle::{Error, Launch, StartRequest, StoredInstance, Workload, socket_folder};
use crate::runtimes::preparation::{Preparation, Surveyor};

/// The time from SIGTERM to SIGKILL. simplyblock's launcher ignores the first.
const GRACE_SECONDS: u32 = 1;

/// The pod is `<prefix><port>-<cluster>`. The control plane and the operator find it by that.
const NAME_PREFIX: &str = "snode-spdk-pod-";
const SPDK_CONTAINER: &str = "spdk-container";
const START_ID_ANNOTATION: &str = "storage.simplyblock.io/start-id";
const HUGEPAGES: &str = "hugepages-2Mi";

pub struct PodRuntime {
    api: PodApi,
    host: HostSettings,
    settings: Arc<PodSettings>,
    preparation: Preparation,
    /// The Node's host name label, as of the latest check.
    hostname: Mutex<Option<String>>,
    own_image: OnceCell<OwnImage>,
}

impl PodRuntime {
    pub fn new(
        worker: Worker,
        host: &HostSettings,
        settings: PodSettings,
        change_lock: ChangeLock,
    ) -> Self {
        let surveyor = Surveyor {
            host: host.clone(),
            settings: settings.preparation.clone(),
            worker: Some(worker.clone()),
        };
        let (api, settings) = (PodApi::new(worker), Arc::new(settings));
        Self {
            api,
            host: host.clone(),
            settings,
            preparation: Preparation::new(surveyor, change_lock),
            hostname: Mutex::default(),
            own_image: OnceCell::new(),
        }
    }

    async fn blueprint(&self, instance: &StoredInstance) -> Result<Blueprint, Error> {
        let Self { settings, host, .. } = self;
        let on_host = |given: &Option<PathBuf>, own: &Path| {
            absolute(given.as_deref().unwrap_or(own)).context("cannot find the working folder")
        };
        let run_dir = on_host(&settings.host_run_dir, &host.run_dir)?;
        let mut sidecar = None;
        if instance.launch.has_sidecar {
            let image = (self.own_image.get_or_try_init(|| self.api.own_image()).await)
                .context("cannot tell which image the sidecar is to run")?;
            let credentials_folder =
                crate::lifecycle::credentials_folder(&run_dir, instance.launch.port());
            sidecar = Some(Sidecar { image: image.clone(), credentials_folder });
        }
        Ok(Blueprint {
            sidecar,
            launch: instance.launch.clone(),
            start_id: instance.start_id.clone(),
            settings: settings.clone(),
            hostname: self.hostname.lock().clone(),
            socket_folder: socket_folder(&run_dir, instance.launch.port()),
            state_folder: on_host(&settings.host_state_dir, &host.state_dir)?,
        })
    }
}

impl InstanceRuntime for PodRuntime {
    fn nouns(&self) -> Nouns {
        Nouns { workload: "pod", server: "the API server", executor: "the kubelet" }
    }

    fn accept(&self, request: StartRequest) -> Result<Launch, Error> {
        let has_sidecar = self.settings.sidecar.is_wanted;
        let launch = Launch { has_sidecar, ..request.for_pod(self.api.own_namespace())? };
        self.settings.permit(&launch).map_err(Error::Refused).map(|()| launch)
    }

    fn await_ready<'a>(&'a self, launch: &'a Launch) -> Reply<'a, Vec<Workload>> {
        Box::pin(async move {
            let (pods, _) = match self.preparation.explains_cordon().await {
                true => self.api.survey(launch.port()).await?,
                false => room::await_uncordoned(&self.api, launch.port()).await?,
            };
            let namespace = &launch.namespace;
            self.api.can_see(namespace).then_some(pods).ok_or_else(|| {
                Error::Refused(format!("the agent may not watch pods in namespace {namespace}"))
            })
        })
    }

    fn check<'a>(&'a self, start: Start<'a>) -> Reply<'a, ()> {
        Box::pin(async move {
            let port = start.instance.launch.port();
            let (_, room) = self.api.survey(port).await?;
            self.hostname.lock().clone_from(&room.hostname);
            let trial = self.blueprint(start.instance).await?;
            self.api.try_out(&trial).await.map_err(not_created)?;
            self.make_room(start, &self.api.needs(&trial)).await
        })
    }

    fn create<'a>(&'a self, instance: &'a StoredInstance) -> Reply<'a, String> {
        Box::pin(async {
            if instance.launch.has_sidecar {
                let (host, instance) = (self.host.clone(), instance.clone());
                (blocking(move || sidecar::leave_files(&host, &instance)).await)
                    .map_err(|error| Error::Refused(format!("{error:#}")))?;
            }
            self.api.create(&self.blueprint(instance).await?).await.map_err(not_created)
        })
    }

    fn remove<'a>(&'a self, pod: &'a Workload, removal: Removal) -> Reply<'a, ()> {
        let grace_seconds = if removal == Removal::Forced { 0 } else { GRACE_SECONDS };
        let failed = |failure| Error::Fault(format!("cannot delete pod {}: {failure}", pod.name));
        Box::pin(async move {
            self.api.delete(pod, grace_seconds).await.map_err(failed)?;
            // Ours goes with its SPDK pod, but one of simplyblock's own making has no owner.
            if let (None, Some(cluster)) = (&pod.start_id, &pod.cluster) {
                let shipper = log_shipper::name(pod.port, cluster);
                if let Err(failure) = self.api.delete_shipper(&pod.namespace, &shipper).await {
                    tracing::warn!("cannot delete pod {shipper}: {failure}");
                }
            }
            Ok(())
        })
    }

    fn list(&self) -> Reply<'_, Vec<Workload>> {
        Box::pin(async { Ok(self.api.list().await?) })
    }

    fn watch<'a>(&'a self, observer: Observer<'a>) -> BoxFuture<'a, ()> {
        Box::pin(self.api.follow(|pods| observer(pods.map_err(Failure::to_string))))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Fault(failure.message)
    }
}

/// A refusal only if the API server has said no. After any other failure the pod may exist.
fn not_created(failure: Failure) -> Error {
    let message = format!("cannot create the pod: {failure}");
    match failure.code {
        Some(400 | 403 | 404 | 409 | 422) => Error::Refused(message),
        _ => Error::Fault(message),
    }
}
