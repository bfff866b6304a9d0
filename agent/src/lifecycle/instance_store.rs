//! The instances that we manage. It keeps each one's record, file and port in step.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use spdk_client::Link;
use tokio::net::UnixStream;

use super::admission::Tenant;
use super::record::{Record, Stage};
use super::store::Store;
use super::{Sighting, blocking};
use crate::app::App;
use crate::host::HostSettings;
use crate::instances::{Credentials, InstanceSpec, State, Supervisor};

pub struct Roster {
    app: App,
    run_dir: PathBuf,
    store: Store,
    managed: Mutex<BTreeMap<u16, Managed>>,
    /// The ports whose files lag behind.
    unsaved: Mutex<BTreeSet<u16>>,
    saving: tokio::sync::Mutex<()>,
}

struct Managed {
    record: Record,
    supervisor: Supervisor,
}

/// The folder of an instance's socket, given the run folder as we or the host see it.
pub fn socket_folder(run_dir: &Path, port: u16) -> PathBuf {
    run_dir.join(format!("spdk_{port}"))
}

impl Roster {
    /// Serves what the store holds.
    pub fn restore(app: &App, host: &HostSettings) -> Self {
        let roster = Self {
            app: app.clone(),
            run_dir: host.run_dir.clone(),
            store: Store::new(&host.state_dir),
            managed: Mutex::default(),
            unsaved: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
        };
        for record in roster.store.load() {
            match record {
                Ok(record) => roster.resume(record),
                Err(error) => {
                    tracing::error!("an instance is not served until its next start: {error:#}")
                }
            }
        }
        roster
    }

    fn resume(&self, mut record: Record) {
        let port = record.launch.port();
        if self.is_static(port) {
            return tracing::warn!(port, "a static instance has the port of a stored one");
        }
        // A reboot empties the run folder, and ends the container.
        if record.stage == Stage::Running && !socket_folder(&self.run_dir, port).exists() {
            record.stage = Stage::Ended;
        }
        // The monitor finds a crash at once. Until then, no call to a live SPDK may be dropped.
        let state = match record.state() {
            State::Crashed if record.stage < Stage::Ended => State::Up,
            state => state,
        };
        self.serve(record, state);
    }

    fn serve(&self, record: Record, state: State) {
        let (launch, mut managed) = (&record.launch, self.managed.lock());
        let port = launch.port();
        let spec = InstanceSpec {
            address: launch.address,
            socket: self.socket(port),
            credentials: Credentials::new(&launch.username, &launch.password.0),
            hold: false,
        };
        if let Some(earlier) = managed.remove(&port) {
            earlier.supervisor.remove();
        }
        let App { proxy, instances, .. } = &self.app;
        let supervisor = Supervisor::start_managed(spec, state, proxy, instances);
        managed.insert(port, Managed { record, supervisor });
    }

    /// Stores a new instance, and serves it in place of any other on its port.
    pub async fn add(&self, record: Record) -> anyhow::Result<()> {
        let _turn = self.saving.lock().await;
        self.write(record.launch.port(), Some(record.clone())).await?;
        self.serve(record, State::Stopped);
        Ok(())
    }

    /// Closes an instance's port for good. [`Self::save`] removes its file.
    pub fn forget(&self, port: u16) {
        let Some(managed) = self.managed.lock().remove(&port) else { return };
        managed.supervisor.remove();
        self.unsaved.lock().insert(port);
    }

    /// Lets `change` edit each record, notes which SPDKs answer, and moves the ports to match.
    pub fn update(&self, change: impl Fn(&mut Record)) {
        for (port, Managed { record, supervisor }) in self.managed.lock().iter_mut() {
            let (before, health) = (record.clone(), supervisor.instance().health.borrow().clone());
            change(record);
            record.has_answered |= health.link == Some(Link::Connected)
                || matches!(health.state, State::Up | State::Crashed);
            if *record != before {
                self.unsaved.lock().insert(*port);
            }
            // Between up and crashed the supervisor moves by itself.
            let wanted = record.state();
            if wanted != health.state && (wanted, health.state) != (State::Crashed, State::Up) {
                supervisor.enter(wanted);
            }
        }
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.lock().is_empty()
    }

    /// Brings the files up to date.
    pub async fn save(&self) -> anyhow::Result<()> {
        let _turn = self.saving.lock().await;
        let mut outcome = Ok(());
        let ports = std::mem::take(&mut *self.unsaved.lock());
        for port in ports {
            if let Err(error) = self.write(port, self.record(port)).await {
                self.unsaved.lock().insert(port);
                outcome = Err(error);
            }
        }
        outcome
    }

    async fn write(&self, port: u16, record: Option<Record>) -> anyhow::Result<()> {
        let store = self.store.clone();
        blocking(move || store.save(port, record.as_ref())).await
    }

    pub fn record(&self, port: u16) -> Option<Record> {
        self.managed.lock().get(&port).map(|managed| managed.record.clone())
    }

    pub fn records(&self) -> Vec<Record> {
        self.managed.lock().values().map(|managed| managed.record.clone()).collect()
    }

    /// Whether the settings name an instance on `port`.
    pub fn is_static(&self, port: u16) -> bool {
        let managed = self.managed.lock();
        self.app.instances.get(port).is_some() && !managed.contains_key(&port)
    }

    pub fn socket(&self, port: u16) -> PathBuf {
        match self.app.instances.get(port) {
            Some(instance) => instance.spec.socket.clone(),
            None => socket_folder(&self.run_dir, port).join("spdk.sock"),
        }
    }

    /// Whether an SPDK listens on the socket of `port`, be it silent.
    pub async fn is_spdk_there(&self, port: u16) -> bool {
        let health = self.app.instances.get(port).map(|it| it.health.borrow().clone());
        // After a kill the monitor may be behind.
        let link = health.filter(|it| it.state != State::Stopped).and_then(|it| it.link);
        // The monitor may be between two attempts. A full backlog is a sign of life too.
        matches!(link, Some(Link::Connected | Link::Stalled))
            || (UnixStream::connect(self.socket(port)).await)
                .map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |_| true)
    }

    /// All who have a share of this worker, or had: the live pods, and our records.
    pub async fn tenants(&self, pods: &[Sighting]) -> Vec<Tenant> {
        let mut tenants: Vec<_> =
            pods.iter().filter(|it| it.is_live()).map(Tenant::of_pod).collect();
        for record in self.records() {
            // SPDK outlives a pod that was deleted by force.
            let is_live = pods.iter().any(|pod| record.owns(pod) && pod.is_live())
                || self.is_spdk_there(record.launch.port()).await;
            tenants.push(Tenant::of_record(&record, is_live));
        }
        tenants
    }
}
