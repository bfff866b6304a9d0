//! The life of the process: serve, hand over, stand by, serve again, stop.

mod change_lock;
pub mod descriptors;
mod generation;
mod handover;
mod liveness;
pub mod own_health;
pub mod signals;
mod systemd;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
pub use change_lock::ChangeLock;
use generation::Generation;
pub use generation::{Service, Start};
pub use handover::Rendezvous;
use handover::Successor;
use liveness::Liveness;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use signals::StopSignals;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::base::health::Readiness;
use crate::base::http::Inherited;
use crate::base::logging::LogSettings;
use crate::base::settings::{Setting, Settings, Sources};
use crate::base::{sys, tasks};

const SHUTDOWN_TIMEOUT: Setting =
    Setting::value("shutdown-timeout", "TIME", "How long SIGTERM waits for the calls in flight")
        .default("25");
const TRIM_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct DaemonSettings {
    shutdown_timeout: Duration,
    health_socket: Option<PathBuf>,
    log: LogSettings,
}

impl Settings for DaemonSettings {
    fn read(sources: &mut Sources) -> Self {
        Self {
            shutdown_timeout: sources.get(&SHUTDOWN_TIMEOUT),
            health_socket: own_health::socket_setting(sources),
            log: LogSettings::read(sources),
        }
    }
}

/// Serves until SIGTERM or SIGINT, then finishes the calls in flight.
///
/// With a `rendezvous` it takes over from the agent that it finds there, and later hands over in turn.
pub async fn run(
    settings: DaemonSettings,
    rendezvous: Option<Rendezvous>,
    start: impl Start,
) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    settings.log.install();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "spdk-agent is starting");
    manage_resources();
    let mut daemon = Daemon::default();
    daemon.readiness.set(Err("starting"));
    tasks::spawn_finite("watchdog", systemd::feed_watchdog(daemon.liveness.clone()));
    if let Some(socket) = &settings.health_socket {
        own_health::serve(socket, daemon.readiness.clone(), daemon.liveness.clone())?;
    }

    let stopping = daemon.stopping.clone();
    let living = async {
        let served = daemon.serve(rendezvous.and_then(Rendezvous::prepared), start).await;
        daemon.stop().await;
        served
    };
    let losing_patience = async {
        stopping.run_until_cancelled(signals.next()).await;
        stopping.cancel();
        tracing::info!("stopping: finishing the calls in flight");
        match timeout(settings.shutdown_timeout, signals.next()).await {
            Ok(()) => "by a second signal",
            Err(_) => "at the deadline",
        }
    };
    tokio::select! {
        lived = living => lived.inspect(|()| tracing::info!("stopped")),
        how = losing_patience => bail!("stopped {how}; the calls still in flight are dropped"),
    }
}

#[derive(Default)]
struct Daemon {
    /// Of this process, whichever agent answers on the ports.
    readiness: Readiness,
    liveness: Liveness,
    stopping: CancellationToken,
    generation: Option<Generation>,
    /// Generations that are over, but still have requests to answer.
    draining: JoinSet<()>,
}

impl Daemon {
    /// Returns on a failure, or once we are stopping and no other agent depends on us.
    async fn serve(
        &mut self,
        rendezvous: Option<Rendezvous>,
        start: impl Start,
    ) -> anyhow::Result<()> {
        let (mut sockets, stopping) = (systemd::inherited_sockets(), self.stopping.clone());
        let Some(rendezvous) = rendezvous else {
            // A start may wait for the host.
            let begun = stopping.run_until_cancelled(self.begin_generation(sockets, &start)).await;
            begun.transpose()?.inspect(|generation| generation.ports.close_unclaimed());
            stopping.cancelled().await;
            return Ok(());
        };
        let mut next_claim = stopping.run_until_cancelled(rendezvous.take_over()).await;
        while let Some(mut claim) = next_claim.transpose()? {
            sockets.append(&mut claim.sockets);
            let generation = self.begin_generation(sockets, &start).await?;
            let incumbent = claim.confirm().await?;
            generation.ports.close_unclaimed();
            let successor = incumbent.await_successor(generation, &stopping).await;
            let Some(Successor { link, kept }) = successor else { break };

            // If we exited, the kubelet would restart us, and we would take the ports back.
            tracing::info!("handed over to a new agent; standing by until terminated");
            self.draining.extend(self.generation.take().map(Generation::drain));
            next_claim = stopping.run_until_cancelled(rendezvous.stand_by(link)).await;
            if next_claim.is_some() {
                tracing::warn!("the new agent is gone; serving again");
            }
            sockets = kept;
        }
        Ok(())
    }

    async fn begin_generation(
        &mut self,
        sockets: Vec<Inherited>,
        start: &impl Start,
    ) -> anyhow::Result<&Generation> {
        let generation = self.generation.insert(Generation::new(sockets, &self.liveness)?);
        generation.start(start).await?;
        self.readiness.set(Ok(()));
        systemd::report_ready();
        Ok(generation)
    }

    async fn stop(&mut self) {
        self.stopping.cancel();
        self.readiness.set(Err("shutting down"));
        systemd::report_stopping();
        if let Some(generation) = self.generation.take() {
            generation.stop();
            self.draining.spawn(generation.drain());
        }
        while self.draining.join_next().await.is_some() {}
    }
}

fn manage_resources() {
    // The usual soft limit of 1,024 is less than one port's callers may need.
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    // A huge page would make a reply's spare capacity resident, which no budget counts.
    if let Err(error) = prctl::set_thp_disable(true) {
        tracing::warn!(%error, "cannot turn transparent huge pages off");
    }
    sys::tune_allocator();
    tasks::spawn("heap trimmer", async {
        loop {
            tokio::time::sleep(TRIM_INTERVAL).await;
            sys::trim_heap();
        }
    });
}
