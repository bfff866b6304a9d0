//! A start. All that can refuse it comes before the old workload is touched, so a refusal loses nothing.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::DirBuilderExt;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use probes::cpu::Cpus;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::owners::Admitted;
use super::runtime::{InstanceRuntime, Start};
use super::{Error, Launch, Manager, StoredInstance, Workload, admission, blocking, socket_folder};
use crate::base::folders::SocketPath;
use crate::base::http::Ports;
use crate::base::settings::Parse;
use crate::host::drives::Reach;
use crate::host::slots::{self, Config, ReadError};
use crate::instances::State;

/// What follows the preparation has to fit in the caller's 300 s too.
const PREPARATION_TIME: Duration = Duration::from_secs(200);
/// An SPDK with much memory takes a while to go.
const REPLACEMENT_PATIENCE: Duration = Duration::from_secs(45);

/// What the preparation has found.
enum Plan {
    /// An identical start has made this workload already.
    Keep(String),
    Create {
        instance: Box<StoredInstance>,
        displaced: BTreeSet<u16>,
        admitted: Box<Admitted>,
    },
}

impl Manager {
    pub(super) async fn carry_out_start(
        &self,
        runtime: &dyn InstanceRuntime,
        launch: Launch,
        reach: &Reach,
        called_off: CancellationToken,
    ) -> Result<String, Error> {
        let port = launch.port();
        let preparing = timeout(PREPARATION_TIME, async {
            self.await_idle_drives(&launch).await?;
            let lock = self.starting.lock().await;
            Ok::<_, Error>((self.prepare(runtime, &launch, reach).await?, lock))
        });
        let (plan, _lock) = (called_off.run_until_cancelled(preparing).await)
            .ok_or_else(|| Error::Refused(format!("a kill called the start of port {port} off")))?
            .map_err(|_| {
                Error::Refused(format!("the worker was not ready within {PREPARATION_TIME:?}"))
            })??;
        let (instance, displaced, admitted) = match plan {
            Plan::Keep(name) => return Ok(name),
            Plan::Create { instance, displaced, admitted } => (instance, displaced, admitted),
        };

        self.carry_out_kill(port, None, REPLACEMENT_PATIENCE).await?;
        check_unheld(&launch)?;
        let earlier = self.store.record(port);
        let record = StoredInstance { started_at: SystemTime::now(), ..*instance };
        self.make_socket_folder(port).await?;
        let taken = self.take_slot(*admitted, &record, reach).await?;
        // Before the workload can exist: a record that is left would let its port skip the slot count.
        displaced.into_iter().for_each(|port| self.store.forget(port));
        self.store.save().await?;
        self.store.add(record.clone()).await?;
        let created = runtime.create(&record).await;
        let is_void = earlier.is_none() && matches!(created, Err(Error::Refused(_)));
        if is_void {
            self.store.forget(port);
        }
        if let Err(error) = self.store.save().await {
            tracing::warn!("cannot forget an instance: {error:#}");
        }
        if is_void {
            self.give_back(taken).await;
        }
        let kind = runtime.nouns().workload;
        created.inspect(|name| tracing::info!(port, pod = name, "created an SPDK {kind}"))
    }

    async fn prepare(
        &self,
        runtime: &dyn InstanceRuntime,
        launch: &Launch,
        reach: &Reach,
    ) -> Result<Plan, Error> {
        let port = launch.port();
        let workloads = runtime.await_ready(launch).await?;
        let record = self.store.record(port);
        if let Some(workload) = record
            .and_then(|it| workloads.iter().find(|workload| it.is_coming_up(launch, workload)))
            && !self.is_spdk_there(port).await
        {
            return Ok(Plan::Keep(workload.name.clone()));
        }
        let occupants = self.occupants(&workloads).await;
        let mut config =
            self.config(occupants.iter().all(|occupant| occupant.port != port)).await?;
        let slots = config.as_ref().map(|config| config.slots.len());
        admission::admit(launch, &occupants, slots).map_err(Error::Refused)?;
        let admitted = Box::new(self.check_owners(launch, reach, &mut config).await?);
        self.check_port(launch, &workloads)?;
        self.check_cpus(launch).await?;
        let added_drives = self.check_drives(launch, &occupants).await?;
        self.make_socket_folder(port).await?;

        let instance = StoredInstance { added_drives, ..StoredInstance::new(launch.clone()) };
        let (config, stored) = (config.as_ref(), &self.store.records());
        runtime.check(Start { instance: &instance, config, workloads: &workloads, stored }).await?;
        let displaced = &admission::displaced(launch, &occupants, slots) - &admitted.foreign_ports;
        Ok(Plan::Create { instance: Box::new(instance), displaced, admitted })
    }

    /// The config, if there is a valid one. Only a port that has its slot can do without it.
    async fn config(&self, needs_slot: bool) -> Result<Option<Config>, Error> {
        let store = slots::Store::new(&self.parts.host.state_dir);
        blocking(move || match store.read() {
            Ok(stored) => Ok(Some(stored.config)),
            Err(ReadError::Absent(_)) => Ok(None),
            Err(error) if needs_slot => {
                Err(Error::Refused(format!("cannot tell whether a slot is free: {error}")))
            }
            Err(error) => {
                tracing::warn!("starting SPDK without counting slots: {error}");
                Ok(None)
            }
        })
        .await
    }

    fn check_port(&self, launch: &Launch, workloads: &[Workload]) -> Result<(), Error> {
        let port = launch.port();
        if self.store.is_static(port) {
            return Err(Error::Refused(format!("port {port} is held by a static instance")));
        }
        // What the instance itself holds, it lets go of when it is replaced.
        let is_ours = self.parts.instances.get(port).is_some_and(|it| it.state() != State::Stopped);
        let may_have_sidecar = self.store.record(port).is_none_or(|it| it.launch.has_sidecar);
        let has_proxy = |workload: &Workload| may_have_sidecar || workload.start_id.is_none();
        if is_ours || workloads.iter().any(|workload| workload.port == port && has_proxy(workload))
        {
            let any_port = (launch.address.ip(), 0).into();
            return Ports::default().check_free(any_port).map_err(|_| {
                Error::Refused(format!("{} is no address of this worker", launch.address.ip()))
            });
        }
        check_unheld(launch)
    }

    /// Refuses CPUs on which SPDK would crash.
    async fn check_cpus(&self, launch: &Launch) -> Result<(), Error> {
        let (host, cpus) = (self.parts.host.host.clone(), launch.cpus());
        blocking(move || {
            let allowed = Cpus::read(&host).and_then(|it| slots::allowed_cpus(&host, &it));
            let allowed = match allowed {
                // A folder that stands in for a host need not show any CPUs.
                Err(error) if error.source.kind() == NotFound && !host.is_live() => return Ok(()),
                allowed => allowed.map_err(|error| Error::Refused(format!("l_cores: {error}")))?,
            };
            slots::check_cores_allowed(&cpus, &allowed)
                .map_err(|error| Error::Refused(format!("l_cores: {error}")))
        })
        .await
    }

    async fn make_socket_folder(&self, port: u16) -> Result<(), Error> {
        SocketPath::parse(&self.socket(port).to_string_lossy())
            .map_err(|cause| Error::Refused(format!("--run-dir is too long: {cause}")))?;
        let folder = socket_folder(&self.parts.socket_dir, port);
        blocking(move || {
            // The socket has no password.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            made.with_context(|| format!("cannot create {}", folder.display()))
        })
        .await
        .map_err(Error::from)
    }
}

/// Asks as a stranger would, so that the agent's own other ports count as held.
fn check_unheld(launch: &Launch) -> Result<(), Error> {
    Ports::default()
        .check_free(launch.address)
        .map_err(|error| Error::Refused(format!("{error:#}")))
}
