//! The cluster part: it notices silent agents, and frees local volumes from fenced workers.
//!
//! All progress is kept on the objects themselves, so the work may be cut off at any `await`,
//! by a crash or by the loss of leadership, and whoever leads next goes on from there.

mod agents;
pub mod keys;
mod leader;
mod ops;
pub mod remediation;
mod reporter;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use tracing::Instrument;

use self::agents::AgentSettings;
use self::leader::{Election, LeaseDuration};
use self::ops::{Ops, SharedStatus};
use self::remediation::RemediationSettings;
use self::reporter::Reporter;
use crate::api::ops::OPS_PORT;
use crate::base::http::{HttpLimits, Ports, Server};
use crate::base::logging::LogSettings;
use crate::base::settings::{Port, Setting, Settings, Sources};
use crate::daemon::signals::StopSignals;
use crate::instances::LISTEN;
use crate::k8s::client::connection::{Connection, ConnectionSettings};
use crate::k8s::publish::events::Events;

const LEASE_DURATION: Setting = Setting::value(
    "leader-lease-duration",
    "TIME",
    "How long the leader may be silent before another controller takes over",
)
.default("15");
const RESCAN_INTERVAL: Setting = Setting::value(
    "rescan-interval",
    "TIME",
    "How often the controller looks at everything again though nothing has changed",
)
.default("60");

pub struct ControllerSettings {
    /// `None` after an error.
    connection: Option<Connection>,
    ops_address: SocketAddr,
    lease_duration: LeaseDuration,
    rescan_interval: Duration,
    agents: AgentSettings,
    remediation: RemediationSettings,
    limits: HttpLimits,
    log: LogSettings,
}

impl Settings for ControllerSettings {
    fn read(sources: &mut Sources) -> Self {
        Self {
            connection: ConnectionSettings::read(sources).open_or_complain(sources),
            ops_address: SocketAddr::new(
                sources.get(&LISTEN),
                sources.get::<Port>(&OPS_PORT).get(),
            ),
            lease_duration: sources.get(&LEASE_DURATION),
            rescan_interval: sources.get(&RESCAN_INTERVAL),
            agents: AgentSettings::read(sources),
            remediation: RemediationSettings::read(sources),
            limits: HttpLimits::read(sources),
            log: LogSettings::read(sources),
        }
    }
}

/// What the work of one term as leader has to hand.
struct Leadership<'a> {
    connection: &'a Connection,
    rescan_interval: Duration,
    reporter: Reporter,
    status: &'a SharedStatus,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(settings: ControllerSettings) -> anyhow::Result<()> {
    let connection = settings.connection.context("there are no Kubernetes credentials")?;
    settings.log.install();
    let mut signals = StopSignals::catch()?;
    let (status, ports) = (SharedStatus::default(), Ports::default());
    let server = Server { handler: Ops::new(&status), limits: settings.limits, tls: None };
    ports.open("ops", settings.ops_address, &Arc::new(server))?;

    let election = Election::new(&connection, settings.lease_duration);
    let events = Events::new(connection.client.clone(), election.identity());
    let lead = async || {
        let _shown = status.lead();
        let leadership = Leadership {
            connection: &connection,
            rescan_interval: settings.rescan_interval,
            reporter: Reporter::new(events.clone(), status.clone()),
            status: &status,
        };
        let agents = agents::run(&leadership, &settings.agents);
        tokio::select! {
            never = agents.instrument(tracing::info_span!("agents")) => never,
            never = remediation::run(&leadership, &settings.remediation) => never,
        }
    };
    tokio::select! {
        never = election.run(lead) => match never {},
        () = signals.next() => {}
    }
    election.resign().await;
    Ok(())
}
