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

    /// Says what keeps the instance from serving calls, if anything does.
    pub fn check(&self) -> Result<(), String> {
        self.health.borrow().check()?;
        if self.client.snapshot().is_wedged {
            return Err("wedged: calls that SPDK has not finished occupy all connections".into());
        }
        Ok(())
    }
}

/// All instances of this agent. Clones share them.
#[derive(Clone, Default)]
pub struct Instances(watch::Sender<BTreeMap<u16, Arc<Instance>>>);

/// Wakes whenever an instance is added or removed, or its health changes.
pub struct Changes(watch::Receiver<BTreeMap<u16, Arc<Instance>>>);

impl Instances {
    pub fn get(&self, port: u16) -> Option<Arc<Instance>> {
        self.0.borrow().get(&port).cloned()
    }

    /// In the order of their ports.
    pub fn all(&self) -> Vec<Arc<Instance>> {
        self.0.borrow().values().cloned().collect()
    }

    pub fn changes(&self) -> Changes {
        Changes(self.0.subscribe())
    }

    fn insert(&self, instance: Arc<Instance>) {
        self.0.send_modify(|instances| drop(instances.insert(instance.port(), instance)));
    }

    fn remove(&self, port: u16) {
        self.0.send_modify(|instances| drop(instances.remove(&port)));
    }

    fn announce_change(&self) {
        self.0.send_modify(|_| {});
    }
}

impl Changes {
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
