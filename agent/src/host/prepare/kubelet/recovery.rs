//! Tells whether a kubelet has come back. Its Node stays Ready for a while even if it has not.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;
use futures::future::BoxFuture;
use hyper::Request;
use probes::kubelet::Kubelet;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::journal::Process;
use super::policy::STATIC;

use super::{Journal, Operator, config};
use crate::base::http::client::{Connection, Url};
use crate::base::tasks::blocking;
use crate::host::prepare::systemd::UnitState;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A kubelet checks its CPU settings only once its runtime answers, and exits if they are bad.
const STEADY_TIME: Duration = Duration::from_secs(5);
/// Without a new heartbeat, the Node may still offer devices that have yet to register again.
const STEADY_TIME_UNHEARD: Duration = Duration::from_secs(20);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_CRASHES: u32 = 3;

/// The Node's condition `Ready`, as the kubelet last posted it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub is_ready: bool,
    pub time: Option<String>,
}

pub trait NodeStatus: Sync {
    /// `None` if it cannot be read.
    fn heartbeat(&self) -> BoxFuture<'_, Option<Heartbeat>>;
}

impl Operator<'_> {
    /// Waits for a new process that stays up and is healthy. An error says what it lacks.
    pub(super) async fn await_return(&self, change: &Journal, is_new: bool) -> anyhow::Result<()> {
        let (deadline, unit) = (Instant::now() + self.patience, &change.unit);
        let mut seen = None;
        loop {
            let Err(lack) = self.examine(change, is_new, &mut seen).await else { return Ok(()) };
            if matches!(self.systemd.state(unit).await, Ok(UnitState::Failed)) {
                bail!("{unit} has failed");
            }
            let crashes = self.systemd.restarts(unit).await.unwrap_or(0);
            ensure!(crashes < MOST_CRASHES, "{unit} has exited {crashes} times");
            ensure!(Instant::now() < deadline, "after {:?}, {lack:#}", self.patience);
            sleep(POLL_INTERVAL).await;
        }
    }

    pub(super) async fn process(&self) -> anyhow::Result<Option<Process>> {
        let host = self.host.host.clone();
        Ok(blocking(move || Kubelet::find(&host)).await?.as_ref().map(Process::from))
    }

    /// `seen` is the latest process, and since when we know of it.
    async fn examine(
        &self,
        change: &Journal,
        is_new: bool,
        seen: &mut Option<(Process, Instant)>,
    ) -> anyhow::Result<()> {
        let Some(process) = self.process().await?.filter(|it| *it != change.replaced) else {
            bail!("no new kubelet runs");
        };
        seen.take_if(|(earlier, _)| *earlier != process);
        let age = seen.get_or_insert((process, Instant::now())).1.elapsed();
        ensure!(age >= STEADY_TIME.min(self.patience / 4), "it does not stay up");
        if is_new {
            let policy = config::policy_in(&self.whole, &change.checkpoint)?;
            ensure!(policy.as_deref() == Some(STATIC), "its CPU manager has not started as static");
        }
        let (before, now) = (change.heartbeat.as_ref(), self.node.heartbeat().await);
        match before.zip(now.as_ref()) {
            Some((before, now)) if now.is_ready && now.time != before.time => return Ok(()),
            Some((before, now)) if before.is_ready && !now.is_ready => {
                bail!("its Node is not Ready")
            }
            _ => {}
        }
        let is_old_enough = age >= STEADY_TIME_UNHEARD.min(self.patience / 2);
        match change.health_address {
            Some(address) if is_old_enough && is_healthy(address).await => Ok(()),
            _ => bail!("it has neither reported its Node as Ready, nor passed its health check"),
        }
    }
}

async fn is_healthy(address: SocketAddr) -> bool {
    let asking = async {
        let connection = Connection::open(&Url::local("http", address), None).await?;
        connection.send(Request::get("/healthz").body(Bytes::new())?).await
    };
    matches!(timeout(HEALTH_TIMEOUT, asking).await, Ok(Ok(reply)) if reply.status().is_success())
}
