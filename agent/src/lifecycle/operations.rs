//! One operation per instance at a time. A repeat joins the operation that is under way.
//!
//! Each runs in a task of its own, so a caller that hangs up leaves nothing half done.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::admission::Tenant;
use super::{Error, Launch, Subject};
use crate::daemon::Gate;

/// Lets a kill that runs out of patience name the cause itself.
const KILL_MARGIN: Duration = Duration::from_secs(1);
/// Well below the 300 s that the control plane waits for a start.
const START_ANSWER_TIME: Duration = Duration::from_secs(270);

type Outcome<T> = Shared<BoxFuture<'static, Result<T, Error>>>;

#[derive(Clone)]
pub struct Operations {
    lanes: Arc<Mutex<HashMap<u16, Lane>>>,
    gate: Gate,
}

/// What is under way for one port, or waits its turn.
#[derive(Default)]
struct Lane {
    /// Ends with the operation that came last.
    tail: Option<Outcome<()>>,
    start: Option<Start>,
    /// By the cluster that they name.
    kills: HashMap<Option<String>, Outcome<()>>,
}

struct Start {
    launch: Launch,
    called_off: CancellationToken,
    outcome: Outcome<String>,
}

impl Operations {
    pub fn new(gate: Gate) -> Self {
        Self { lanes: Arc::default(), gate }
    }

    /// Runs `work`, or joins an identical start. A kill cancels the token that `work` is given.
    pub async fn start<F>(
        &self,
        launch: Launch,
        work: impl FnOnce(Launch, CancellationToken) -> F,
    ) -> Result<String, Error>
    where
        F: Future<Output = Result<String, Error>> + Send + 'static,
    {
        let port = launch.port();
        let outcome = {
            let mut lanes = self.lanes.lock();
            let lane = lanes.entry(port).or_default();
            match &lane.start {
                Some(first) if first.launch == launch => first.outcome.clone(),
                Some(first) => {
                    let fields = first.launch.differences(&launch).join(", ");
                    return Err(Error::Refused(format!(
                        "conflict: another start of port {port} is under way, which differs in {fields}"
                    )));
                }
                None => {
                    let called_off = CancellationToken::new();
                    let work = work(launch.clone(), called_off.clone());
                    let outcome = self.enqueue(port, lane, work, |lane| lane.start = None);
                    lane.start = Some(Start { launch, called_off, outcome: outcome.clone() });
                    outcome
                }
            }
        };
        answer_within(START_ANSWER_TIME, "start", outcome).await
    }

    /// The port of a start that is under way, and takes `drive`.
    pub fn starter_of(&self, drive: &Subject) -> Option<u16> {
        let lanes = self.lanes.lock();
        let mut launches = lanes.values().filter_map(|lane| Some(&lane.start.as_ref()?.launch));
        launches.find(|launch| Tenant::of_launch(launch, true).takes(drive)).map(Launch::port)
    }

    /// Calls the instance's start off, and runs `work`, or joins the same kill.
    pub async fn kill(
        &self,
        port: u16,
        cluster: Option<String>,
        patience: Duration,
        work: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) -> Result<(), Error> {
        let outcome = {
            let mut lanes = self.lanes.lock();
            let lane = lanes.entry(port).or_default();
            if let Some(start) = &lane.start
                && start.launch.is_of(cluster.as_deref())
            {
                start.called_off.cancel();
            }
            lane.kills.get(&cluster).cloned().unwrap_or_else(|| {
                let key = cluster.clone();
                let outcome = self.enqueue(port, lane, work, move |it| drop(it.kills.remove(&key)));
                lane.kills.insert(cluster, outcome.clone());
                outcome
            })
        };
        answer_within(patience + KILL_MARGIN, "kill", outcome).await
    }

    /// Runs `work` after all that came before it, and then lets `leave` take it off the lane.
    fn enqueue<T: Clone + Send + Sync + 'static>(
        &self,
        port: u16,
        lane: &mut Lane,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
        leave: impl FnOnce(&mut Lane) + Send + 'static,
    ) -> Outcome<T> {
        let (Self { lanes, gate }, ahead) = (self.clone(), lane.tail.take());
        let working = tokio::spawn(async move {
            if let Some(ahead) = ahead {
                let _ = ahead.await;
            }
            let _pass = gate.enter().await.ok_or(Error::Retired)?;
            work.await
        });
        let outcome = async move {
            // Even after a panic the lane is cleared.
            let outcome =
                working.await.unwrap_or_else(|error| Err(Error::Fault(error.to_string())));
            let mut lanes = lanes.lock();
            lanes.entry(port).and_modify(leave);
            lanes.retain(|_, lane| lane.start.is_some() || !lane.kills.is_empty());
            outcome
        };
        let outcome = outcome.boxed().shared();
        lane.tail = Some(outcome.clone().map(|it| it.map(drop)).boxed().shared());
        tokio::spawn(outcome.clone());
        outcome
    }
}

async fn answer_within<T: Clone>(
    time: Duration,
    what: &str,
    outcome: Outcome<T>,
) -> Result<T, Error> {
    let late =
        |_| Err(Error::Fault(format!("the {what} has not finished within {time:?}, and goes on")));
    timeout(time, outcome).await.unwrap_or_else(late)
}
