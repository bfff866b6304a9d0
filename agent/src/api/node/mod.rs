//! The node API, through which simplyblock's control plane adds, restarts and removes storage nodes.
//!
//! `handler` turns a request into a route and its arguments. Each route only parses, calls `slots`,
//! `devices` or `pods`, and chooses how a failure looks, since the control plane acts on that.

mod access;
mod answer;
mod arguments;
mod audit;
mod config;
mod drives;
mod handler;
mod info;
mod keys;
mod metrics;
mod network;
mod ping;
mod processes;
mod routes;
mod settings;
mod threads;
mod turns;
mod worker;

use std::sync::Arc;

pub use settings::{NodeApiSettings, read_address, read_tls};

use self::handler::NodeApi;
use self::metrics::Requests;
use self::worker::Worker;
use crate::app::App;
use crate::host::HostSettings;
use crate::http::Server;
use crate::pods::Pods;

/// Opens the port, unless the settings keep it shut.
pub fn open(
    settings: NodeApiSettings,
    host: &HostSettings,
    pods: Pods,
    app: &App,
) -> anyhow::Result<()> {
    let Some(address) = settings.address else { return Ok(()) };
    match settings.access.judge(address.ip()) {
        access::Verdict::Guarded => {}
        access::Verdict::Open(warning) => tracing::warn!(%address, "{warning}"),
        access::Verdict::Shut(reason) => {
            tracing::warn!(%address, "{reason}");
            return Ok(());
        }
    }
    settings.tls.iter().for_each(|tls| app.follow_certificate(tls));
    let requests = Arc::new(Requests::default());
    app.metrics.add(requests.clone());
    let handler = NodeApi {
        worker: Arc::new(Worker::new(&settings, host, pods, app.instances.clone())),
        access: settings.access,
        gate: app.gate.clone(),
        requests,
    };
    let server = Server { handler, limits: app.proxy.settings.limits, tls: settings.tls };
    app.ports.open("node API", address, &Arc::new(server))
}
