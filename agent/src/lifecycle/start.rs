//! A start. All that can refuse it comes before the old pod is touched, so a refusal loses nothing.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anyhow::Context;
use probes::cpu::Cpus;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::admission;
use super::record::{Record, Serials};
use super::roster::socket_folder;
use super::{Error, Launch, NodeRoom, Pods, Sighting, blocking, resources};
use crate::http::Ports;
use crate::instances::{SocketPath, State};
use crate::k8s::request::Failure;
use crate::k8s::spdk_pod::{Blueprint, PodApi};
use crate::settings::Parse;
use crate::slots::{self, Config, ReadError};

/// What follows the preparation has to fit in the caller's 300 s too.
const PREPARATION_TIME: Duration = Duration::from_secs(200);
/// An SPDK with much memory takes a while to go.
const REPLACEMENT_PATIENCE: Duration = Duration::from_secs(45);
const CORDON_PATIENCE: Duration = Duration::from_secs(60);
pub(super) const NODE_POLL: Duration = Duration::from_secs(1);

/// What the preparation has found.
enum Plan {
    /// An identical start has made this pod already.
    Keep(String),
    Create {
        hostname: Option<String>,
        displaced: BTreeSet<u16>,
        added_drives: Serials,
    },
}

impl Pods {
    pub(super) async fn carry_out_start(
        &self,
        api: &PodApi,
        launch: Launch,
        called_off: CancellationToken,
    ) -> Result<String, Error> {
        let port = launch.port();
        let preparing = timeout(PREPARATION_TIME, async {
            self.await_idle_drives(&launch).await?;
            let turn = self.starting.lock().await;
            Ok::<_, Error>((self.prepare(api, &launch).await?, turn))
        });
        let (plan, _turn) = (called_off.run_until_cancelled(preparing).await)
            .ok_or_else(|| Error::Refused(format!("a kill called the start of port {port} off")))?
            .map_err(|_| {
                Error::Refused(format!("the worker was not ready within {PREPARATION_TIME:?}"))
            })??;
        let (hostname, displaced, added_drives) = match plan {
            Plan::Keep(name) => return Ok(name),
            Plan::Create { hostname, displaced, added_drives } => {
                (hostname, displaced, added_drives)
            }
        };

        self.carry_out_kill(port, None, REPLACEMENT_PATIENCE).await?;
        check_unheld(&launch)?;
        let earlier = self.roster.record(port);
        let record = Record { added_drives, ..Record::new(launch) };
        let blueprint = self.blueprint(&record, hostname).await?;
        // Before the pod can exist: a record that is left would let its port skip the slot count.
        displaced.into_iter().for_each(|port| self.roster.forget(port));
        self.roster.save().await?;
        self.roster.add(record.clone()).await?;
        let created = api.create(&blueprint).await;
        if earlier.is_none() && created.as_ref().is_err_and(is_refusal) {
            self.roster.forget(port);
        }
        if let Err(error) = self.roster.save().await {
            tracing::warn!("cannot forget an instance: {error:#}");
        }
        created.map_err(unmade).inspect(|pod| tracing::info!(port, pod, "created an SPDK pod"))
    }

    async fn prepare(&self, api: &PodApi, launch: &Launch) -> Result<Plan, Error> {
        let port = launch.port();
        let (pods, room) = await_uncordoned(api, port).await?;
        let record = self.roster.record(port);
        if let Some(pod) =
            record.and_then(|it| pods.iter().find(|pod| it.is_coming_up(launch, pod)))
            && !self.roster.is_spdk_there(port).await
        {
            return Ok(Plan::Keep(pod.name.clone()));
        }
        if !api.can_see(&launch.namespace) {
            return Err(Error::Refused(format!(
                "the agent may not watch pods in namespace {}",
                launch.namespace
            )));
        }
        let (tenants, config) = (self.roster.tenants(&pods).await, self.config().await?);
        let slots = config.as_ref().map(|config| config.slots.len());
        admission::admit(launch, &tenants, slots).map_err(Error::Refused)?;
        self.check_port(launch, &pods)?;
        self.check_cpus(launch).await?;
        let added_drives = self.check_drives(launch, &tenants).await?;

        let hostname = room.hostname.clone();
        let trial = self.blueprint(&Record::new(launch.clone()), hostname.clone()).await?;
        api.try_out(&trial).await.map_err(unmade)?;
        self.provide_hugepages(api, launch, config, &pods, &room).await?;
        // Last, since a kubelet that restarts counts its memory and its devices anew.
        resources::await_room(api, port, &api.needs(&trial)).await?;
        let displaced = admission::displaced(launch, &tenants, slots);
        Ok(Plan::Create { hostname, displaced, added_drives })
    }

    /// The config, if there is a valid one.
    async fn config(&self) -> Result<Option<Config>, Error> {
        let store = slots::Store::new(&self.host.state_dir);
        blocking(move || match store.read() {
            Ok(stored) => Ok(Some(stored.config)),
            Err(ReadError::Absent(_)) => Ok(None),
            Err(error) => {
                tracing::warn!("starting SPDK without counting slots: {error}");
                Ok(None)
            }
        })
        .await
    }

    fn check_port(&self, launch: &Launch, pods: &[Sighting]) -> Result<(), Error> {
        let port = launch.port();
        if self.roster.is_static(port) {
            return Err(Error::Refused(format!("port {port} is held by a static instance")));
        }
        // What the instance itself holds, it lets go of when it is replaced.
        let is_ours = self.app.instances.get(port).is_some_and(|it| it.state() != State::Stopped);
        if is_ours || pods.iter().any(|pod| pod.port == port && pod.start_id.is_none()) {
            let any_port = (launch.address.ip(), 0).into();
            return Ports::default().check_free(any_port).map_err(|_| {
                Error::Refused(format!("{} is no address of this worker", launch.address.ip()))
            });
        }
        check_unheld(launch)
    }

    /// Refuses CPUs on which SPDK would crash.
    async fn check_cpus(&self, launch: &Launch) -> Result<(), Error> {
        let (host, cpus) = (self.host.host.clone(), launch.cpus());
        blocking(move || {
            let allowed = Cpus::read(&host).and_then(|it| slots::allowed_cpus(&host, &it));
            let Some(allowed) = allowed.ok().filter(|it| !it.is_empty()) else { return Ok(()) };
            slots::check_cores_allowed(&cpus, &allowed)
                .map_err(|error| Error::Refused(format!("l_cores: {error}")))
        })
        .await
    }

    /// Describes the pod, and makes the folder of its socket.
    async fn blueprint(
        &self,
        record: &Record,
        hostname: Option<String>,
    ) -> Result<Blueprint, Error> {
        let (port, settings, host) = (record.launch.port(), &self.settings, &self.host);
        SocketPath::parse(&self.socket(port).to_string_lossy())
            .map_err(|cause| Error::Refused(format!("--run-dir is too long: {cause}")))?;
        let folder = socket_folder(&host.run_dir, port);
        blocking(move || {
            // The socket has no password.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            made.with_context(|| format!("cannot create {}", folder.display()))
        })
        .await?;
        let on_host = |given: &Option<PathBuf>, own: &Path| {
            absolute(given.as_deref().unwrap_or(own)).context("cannot find the working folder")
        };
        Ok(Blueprint {
            launch: record.launch.clone(),
            start_id: record.start_id.clone(),
            settings: settings.clone(),
            hostname,
            socket_folder: socket_folder(&on_host(&settings.host_run_dir, &host.run_dir)?, port),
            state_folder: on_host(&settings.host_state_dir, &host.state_dir)?,
        })
    }
}

/// Asks as a stranger would, so that the agent's own other ports count as held.
fn check_unheld(launch: &Launch) -> Result<(), Error> {
    Ports::default()
        .check_free(launch.address)
        .map_err(|error| Error::Refused(format!("{error:#}")))
}

/// Surveys the Node once it is not cordoned. A cordon announces a drain or a reboot.
async fn await_uncordoned(api: &PodApi, port: u16) -> Result<(Vec<Sighting>, NodeRoom), Error> {
    let deadline = Instant::now() + CORDON_PATIENCE;
    let (mut pods, mut room) = api.survey(port).await?;
    if room.is_cordoned {
        tracing::info!(port, "the start waits until the Node is uncordoned");
    }
    while room.is_cordoned {
        if Instant::now() >= deadline {
            return Err(Error::Refused(
                "the Node is cordoned: uncordon it, and start again".into(),
            ));
        }
        sleep(NODE_POLL).await;
        (pods, room) = api.survey(port).await?;
    }
    Ok((pods, room))
}

/// Whether the API server has said no. After any other failure the pod may exist.
fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.code, Some(400 | 403 | 404 | 409 | 422))
}

fn unmade(failure: Failure) -> Error {
    let message = format!("cannot create the pod: {failure}");
    if is_refusal(&failure) { Error::Refused(message) } else { Error::Fault(message) }
}
