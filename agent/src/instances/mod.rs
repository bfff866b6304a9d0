//! Instances: one SPDK process each, keyed by its RPC port.

mod credentials;
mod metrics;
mod record;
mod spec;
mod state;
mod supervisor;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use credentials::Credentials;
pub use metrics::OwnMetrics;
use parking_lot::RwLock;
pub use record::{Failure, Outcome, Record, label_for};
use spdk_client::Client;
pub use spec::{InstanceSpec, LISTEN, RPC_PORT, SPDK_SOCKET, SocketPath, StaticInstances};
pub use state::{Health, State};
pub use supervisor::Supervisor;
use tokio::sync::watch;

pub struct Instance {
    pub spec: InstanceSpec,
    pub client: Client,
    /// Only its supervisor changes this.
    pub health: watch::Receiver<Health>,
    pub record: Record,
}

impl Instance {
    pub fn port(&self) -> u16 {
        self.spec.address.port()
    }

    pub fn state(&self) -> State {
        self.health.borrow().state
    }
}

/// All instances of this agent. Clones share them.
#[derive(Clone, Default)]
pub struct Instances(Arc<RwLock<BTreeMap<u16, Arc<Instance>>>>);

impl Instances {
    pub fn insert(&self, instance: Arc<Instance>) {
        self.0.write().insert(instance.port(), instance);
    }

    pub fn get(&self, port: u16) -> Option<Arc<Instance>> {
        self.0.read().get(&port).cloned()
    }

    /// In the order of their ports.
    pub fn all(&self) -> Vec<Arc<Instance>> {
        self.0.read().values().cloned().collect()
    }
}
