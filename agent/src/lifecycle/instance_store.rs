//! The instances that we manage. It keeps each one's record, file and port in step.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use spdk_client::Link;

use super::record::{Stage, StoredInstance};
use super::record_files::{self, RecordFiles};
use super::{Parts, Workload, blocking};
use crate::instances::{Frontend, InstanceSpec, Instances, State, Supervisor, UnreadableRecord};

pub struct InstanceStore {
    instances: Instances,
    frontend: Arc<dyn Frontend>,
    socket_dir: PathBuf,
    files: RecordFiles,
    managed: Mutex<BTreeMap<u16, Managed>>,
    /// The ports whose files lag behind.
    unsaved: Mutex<BTreeSet<u16>>,
    saving: tokio::sync::Mutex<()>,
}

struct Managed {
    record: StoredInstance,
    supervisor: Supervisor,
}

/// The folder of an instance's socket, given the folder of all as we or the host see it.
pub fn socket_folder(socket_dir: &Path, port: u16) -> PathBuf {
    socket_dir.join(format!("spdk_{port}"))
}

impl InstanceStore {
    /// Serves what the files hold.
    pub fn restore(Parts { instances, frontend, host, socket_dir, .. }: &Parts) -> Self {
        let store = Self {
            instances: instances.clone(),
            frontend: frontend.clone(),
            socket_dir: socket_dir.clone(),
            files: RecordFiles::new(&host.state_dir),
            managed: Mutex::default(),
            unsaved: Mutex::default(),
            saving: tokio::sync::Mutex::default(),
        };
        let mut unreadable = Vec::new();
        for record in store.files.load() {
            match record {
                Ok(record) => store.resume(record),
                Err(record) => unreadable.push(record),
            }
        }
        for UnreadableRecord { path, error } in &unreadable {
            let path = path.display();
            tracing::error!("an instance is not served until its next start: {path}: {error}");
        }
        instances.set_unreadable_records(unreadable);
        store
    }

    fn resume(&self, mut record: StoredInstance) {
        let port = record.launch.port();
        if self.is_static(port) {
            return tracing::warn!(port, "a static instance has the port of a stored one");
        }
        // A reboot empties the sockets' folder, and ends the container.
        let is_folder_gone =
            matches!(socket_folder(&self.socket_dir, port).try_exists(), Ok(false));
        if record.stage == Stage::Running && is_folder_gone {
            record.stage = Stage::Ended;
        }
        // The monitor finds a crash at once. Until then, no call to a live SPDK may be dropped.
        let state = match record.state() {
            State::Crashed if record.stage < Stage::Ended => State::Up,
            state => state,
        };
        self.serve(record, state);
    }

    fn serve(&self, record: StoredInstance, state: State) {
        let (launch, mut managed) = (&record.launch, self.managed.lock());
        let port = launch.port();
        let spec = InstanceSpec {
            persist_in: None,
            limits: launch.call_limits(),
            address: launch.address,
            socket: self.socket(port),
            credentials: record.keys().into(),
            is_an_entry: false,
            hold: false,
            has_sidecar: launch.has_sidecar,
            cluster: Some(launch.cluster.clone()),
        };
        if let Some(earlier) = managed.remove(&port) {
            earlier.supervisor.remove();
        }
        let supervisor = Supervisor::start_managed(spec, state, &*self.frontend, &self.instances);
        if record.stage == Stage::Killed {
            supervisor.instance().history.note_kill();
        }
        managed.insert(port, Managed { record, supervisor });
    }

    /// Stores a new instance, and serves it in place of any other on its port.
    pub async fn add(&self, record: StoredInstance) -> anyhow::Result<()> {
        let _lock = self.saving.lock().await;
        let port = record.launch.port();
        self.write(port, Some(record.clone())).await?;
        self.serve(record, State::Stopped);
        self.instances.get(port).inspect(|instance| instance.history.note_start());
        Ok(())
    }

    /// Closes an instance's port for good. [`Self::save`] removes its file.
    pub fn forget(&self, port: u16) {
        let Some(managed) = self.managed.lock().remove(&port) else { return };
        managed.supervisor.remove();
        self.instances.forget_history(port);
        self.unsaved.lock().insert(port);
    }

    /// Takes in the watch's latest list of workloads.
    pub fn see(&self, workloads: &[Workload]) {
        self.update(|record| record.see(workloads));
        for Managed { record, supervisor } in self.managed.lock().values() {
            let ending =
                workloads.iter().find(|it| record.owns(it)).and_then(|it| it.ending.as_ref());
            supervisor.instance().history.note_workload(ending);
        }
    }

    /// Gives an instance the passwords of `rotated`: first in its file, so that a failure changes nothing.
    pub async fn set_passwords(&self, rotated: &StoredInstance) -> anyhow::Result<()> {
        let (_lock, port) = (self.saving.lock().await, rotated.launch.port());
        let rotate = |record: &mut StoredInstance| {
            record.launch.password = rotated.launch.password.clone();
            record.previous_password = rotated.previous_password.clone();
        };
        let Some(mut record) = self.record(port) else { return Ok(()) };
        rotate(&mut record);
        self.write(port, Some(record)).await?;
        if let Some(Managed { record, supervisor }) = self.managed.lock().get_mut(&port) {
            rotate(record);
            supervisor.instance().spec.credentials.replace(port, record.keys());
        }
        Ok(())
    }

    /// Lets `change` edit each record, notes which SPDKs answer, and moves the ports to match.
    pub fn update(&self, change: impl Fn(&mut StoredInstance)) {
        for (port, Managed { record, supervisor }) in self.managed.lock().iter_mut() {
            let (before, health) = (record.clone(), supervisor.instance().health.borrow().clone());
            change(record);
            record.has_answered |= health.link == Some(Link::Connected)
                || matches!(health.state, State::Up | State::Crashed);
            if *record != before {
                self.unsaved.lock().insert(*port);
            }
            if record.stage == Stage::Killed && before.stage != Stage::Killed {
                supervisor.instance().history.note_removal();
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
        let _lock = self.saving.lock().await;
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

    async fn write(&self, port: u16, record: Option<StoredInstance>) -> anyhow::Result<()> {
        let files = self.files.clone();
        blocking(move || files.save(port, record.as_ref())).await?;
        let mut unreadable = self.instances.unreadable_records();
        unreadable.retain(|record| record_files::port_of(&record.path) != Some(port));
        self.instances.set_unreadable_records(unreadable);
        Ok(())
    }

    pub fn record(&self, port: u16) -> Option<StoredInstance> {
        self.managed.lock().get(&port).map(|managed| managed.record.clone())
    }

    pub fn records(&self) -> Vec<StoredInstance> {
        self.managed.lock().values().map(|managed| managed.record.clone()).collect()
    }

    /// Whether the settings name an instance on `port`.
    pub fn is_static(&self, port: u16) -> bool {
        let managed = self.managed.lock();
        self.instances.get(port).is_some() && !managed.contains_key(&port)
    }

    pub fn socket(&self, port: u16) -> PathBuf {
        match self.instances.get(port) {
            Some(instance) => instance.spec.socket.clone(),
            None => socket_folder(&self.socket_dir, port).join("spdk.sock"),
        }
    }
}
