//! One operation per instance at a time. A repeat joins the operation that is in flight.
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

use super::admission::Occupant;
use super::{DriveRef, Error, Launch};
use crate::base::tasks;
use crate::daemon::ChangeLock;

/// Lets a kill that runs out of patience name the cause itself.
const KILL_MARGIN: Duration = Duration::from_secs(1);
/// Well below the 300 s that the control plane waits for a start.
const START_ANSWER_TIME: Duration = Duration::from_secs(270);

type Outcome<T> = Shared<BoxFuture<'static, Result<T, Error>>>;

#[derive(Clone)]
pub struct Operations {
    queues: Arc<Mutex<HashMap<u16, Queue>>>,
    change_lock: ChangeLock,
}

/// What is in flight for one port, or waits its turn.
#[derive(Default)]
struct Queue {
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
    pub fn new(change_lock: ChangeLock) -> Self {
        Self { queues: Arc::default(), change_lock }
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
            let mut queues = self.queues.lock();
            let queue = queues.entry(port).or_default();
            match &queue.start {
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
                    let outcome = self.enqueue(port, queue, work, |queue| queue.start = None);
                    queue.start = Some(Start { launch, called_off, outcome: outcome.clone() });
                    outcome
                }
            }
        };
        answer_within(START_ANSWER_TIME, "start", outcome).await
    }

    /// The port of a start that is in flight, and takes `drive`.
    pub fn starter_of(&self, drive: &DriveRef) -> Option<u16> {
        let queues = self.queues.lock();
        let mut launches = queues.values().filter_map(|queue| Some(&queue.start.as_ref()?.launch));
        launches.find(|launch| Occupant::of_launch(launch, true).takes(drive)).map(Launch::port)
    }

    /// The starts and kills that run or wait, in words.
    pub fn in_flight(&self) -> Vec<String> {
        let describe = |(port, queue): (&u16, &Queue)| {
            format!("a {} of port {port}", if queue.start.is_some() { "start" } else { "kill" })
        };
        self.queues.lock().iter().map(describe).collect()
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
            let mut queues = self.queues.lock();
            let queue = queues.entry(port).or_default();
            if let Some(start) = &queue.start
                && start.launch.is_of(cluster.as_deref())
            {
                start.called_off.cancel();
            }
            queue.kills.get(&cluster).cloned().unwrap_or_else(|| {
                let key = cluster.clone();
                let outcome =
                    self.enqueue(port, queue, work, move |it| drop(it.kills.remove(&key)));
                queue.kills.insert(cluster, outcome.clone());
                outcome
            })
        };
        answer_within(patience + KILL_MARGIN, "kill", outcome).await
    }

    /// Runs `work` after all that came before it, and then lets `leave` take it off the queue.
    fn enqueue<T: Clone + Send + Sync + 'static>(
        &self,
        port: u16,
        queue: &mut Queue,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
        leave: impl FnOnce(&mut Queue) + Send + 'static,
    ) -> Outcome<T> {
        let (Self { queues, change_lock }, ahead) = (self.clone(), queue.tail.take());
        let working = tokio::spawn(async move {
            if let Some(ahead) = ahead {
                let _ = ahead.await;
            }
            let _guard = change_lock.enter().await.ok_or(Error::Retired)?;
            work.await
        });
        let outcome = async move {
            // Even after a panic the queue is cleared.
            let outcome =
                working.await.unwrap_or_else(|error| Err(Error::Fault(error.to_string())));
            let mut queues = queues.lock();
            queues.entry(port).and_modify(leave);
            queues.retain(|_, queue| queue.start.is_some() || !queue.kills.is_empty());
            outcome
        };
        let outcome = outcome.boxed().shared();
        queue.tail = Some(outcome.clone().map(|it| it.map(drop)).boxed().shared());
        tasks::spawn_finite("instance operation", outcome.clone().map(drop));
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
