//! Instances: one SPDK process each, keyed by its RPC port.

mod call_log;
mod credentials;
mod ending;
mod history;
mod keyring;
mod marker;
mod metrics;
mod password_file;
pub mod persistence;
mod process;
mod spec;
mod state;
mod supervisor;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use call_log::{CallLog, Failure, Outcome, label_for};
pub use credentials::{Credentials, PASSWORD};
pub use ending::{Ending, rfc3339};
use history::{Histories, History};
pub use keyring::{Keyring, Keys, Rotation};
pub use marker::MarkerFolder;
pub use metrics::OwnMetrics;
use parking_lot::Mutex;
pub use password_file::{NewKeys, PasswordFile};
use persistence::Persistence;
use serde::{Deserialize, Serialize};
use spdk_client::Client;
pub use spec::{
    CallLimits, InstanceEntry, InstanceSpec, LISTEN, RPC_PORT, SPDK_SOCKET, StaticInstances,
};
pub use state::{Health, State};
pub use supervisor::{Frontend, RpcPort, Supervisor, Watcher};
use tokio::sync::watch;

pub struct Instance {
    pub spec: InstanceSpec,
    pub client: Client,
    /// Only its supervisor changes this.
    pub health: watch::Receiver<Health>,
    pub calls: CallLog,
    pub history: Arc<History>,
    pub persistence: Option<Arc<Persistence>>,
}

impl Instance {
    pub fn port(&self) -> u16 {
        self.spec.address.port()
    }

    pub fn state(&self) -> State {
        self.health.borrow().state
    }

    /// Says what keeps the instance from serving calls, if anything does.
    pub fn check(&self) -> Result<(), String> {
        self.health.borrow().check()?;
        self.client.snapshot().blockage.map_or(Ok(()), |blockage| Err(blockage.to_string()))
    }
}

/// A stored instance that is not served, or a folder of them that cannot be listed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnreadableRecord {
    pub path: PathBuf,
    pub error: String,
}

/// All instances of this agent. Clones share them.
#[derive(Clone, Default)]
pub struct Instances {
    by_port: watch::Sender<BTreeMap<u16, Arc<Instance>>>,
    unreadable: Arc<Mutex<Vec<UnreadableRecord>>>,
    histories: Arc<Histories>,
}

/// Wakes whenever an instance is added or removed, or its health changes.
pub struct Changes(watch::Receiver<BTreeMap<u16, Arc<Instance>>>);

impl Instances {
    /// With a run folder, their histories outlive this agent.
    pub fn new(folder: &MarkerFolder) -> Self {
        Self { histories: Arc::new(Histories::new(folder)), ..Self::default() }
    }

    /// For a port that no instance has any more.
    pub fn forget_history(&self, port: u16) {
        self.histories.forget(port);
    }

    pub fn get(&self, port: u16) -> Option<Arc<Instance>> {
        self.by_port.borrow().get(&port).cloned()
    }

    /// In the order of their ports.
    pub fn all(&self) -> Vec<Arc<Instance>> {
        self.by_port.borrow().values().cloned().collect()
    }

    pub fn changes(&self) -> Changes {
        Changes(self.by_port.subscribe())
    }

    pub fn unreadable_records(&self) -> Vec<UnreadableRecord> {
        self.unreadable.lock().clone()
    }

    pub fn set_unreadable_records(&self, records: Vec<UnreadableRecord>) {
        *self.unreadable.lock() = records;
    }

    fn insert(&self, instance: Arc<Instance>) {
        self.by_port.send_modify(|instances| drop(instances.insert(instance.port(), instance)));
    }

    fn remove(&self, port: u16) {
        self.by_port.send_modify(|instances| drop(instances.remove(&port)));
    }

    fn announce_change(&self) {
        self.by_port.send_modify(|_| {});
    }
}

impl Changes {
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
