//! The node API, through which simplyblock's control plane adds, restarts and removes storage nodes.
//!
//! `handler` turns a request into a route and its arguments. Each route only parses, calls `slots`,
//! `devices` or `lifecycle`, and chooses how a failure looks, since the control plane acts on that.

mod access;
mod admission;
mod answer;
mod arguments;
mod audit;
mod config;
mod drives;
mod fabrics;
mod handler;
mod info;
mod keys;
mod metrics;
mod network;
#[cfg(test)]
mod openapi;
mod outline;
mod owners;
mod ping;
mod processes;
mod routes;
mod settings;
mod state;
mod threads;

use std::sync::Arc;

pub use access::{Access, Verdict};
pub use settings::{NodeApiSettings, read_access, read_addresses, read_tls};

use self::admission::Admission;
use self::handler::NodeApi;
use self::metrics::Requests;
use self::state::RouteState;
use crate::base::folders::HostSettings;
use crate::base::http::{HttpLimits, Ports, Server};
use crate::base::keyed_locks::KeyedLocks;
use crate::base::logging::Throttle;
use crate::base::metrics::Metrics;
use crate::base::tls::ServerTls;
use crate::daemon::ChangeLock;
use crate::instances::Instances;
use crate::lifecycle::Manager;

/// What the node API shares with the other ports.
pub struct Shared<'a> {
    pub instances: &'a Instances,
    pub ports: &'a Ports,
    pub metrics: &'a Metrics,
    pub change_lock: &'a ChangeLock,
    pub limits: HttpLimits,
    pub follow_certificate: &'a dyn Fn(&Arc<ServerTls>),
}

/// Opens the port of each tenant, unless the settings keep them shut.
pub fn open(
    settings: NodeApiSettings,
    host: &HostSettings,
    lifecycle: Manager,
    shared: Shared<'_>,
) -> anyhow::Result<()> {
    let Some(&(address, _)) = settings.addresses.first() else { return Ok(()) };
    match settings.access.judge(address.ip()) {
        Verdict::Guarded => {}
        Verdict::Open(warning) => tracing::warn!(%address, "{warning}"),
        Verdict::Shut(reason) => {
            tracing::warn!(%address, "{reason}");
            return Ok(());
        }
    }
    settings.tls.iter().for_each(shared.follow_certificate);
    let requests = Arc::new(Requests::default());
    shared.metrics.add(requests.clone());
    let (admission, locks) = (Arc::new(Admission::default()), Arc::new(KeyedLocks::default()));
    for (address, reach) in settings.addresses.clone() {
        let (lifecycle, instances) = (lifecycle.clone(), shared.instances.clone());
        let state = RouteState::new(&settings, host, reach, lifecycle, instances, locks.clone());
        let handler = NodeApi {
            state: Arc::new(state),
            access: settings.access.clone(),
            change_lock: shared.change_lock.clone(),
            requests: requests.clone(),
            admission: admission.clone(),
            warnings: Throttle::default(),
        };
        let server = Server { handler, limits: shared.limits, tls: settings.tls.clone() };
        shared.ports.open("node API", address, &Arc::new(server))?;
    }
    Ok(())
}
