//! Prepares the host for SPDK: the kubelet's CPU policy, isolated cores, and Ubuntu's modules.
//!
//! The work is a task of its own. A start only waits for it, and the next one waits on.

mod openshift;
mod settings;
mod survey;
mod terms;
mod work;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
pub use settings::{PreparationSettings, Topic};
pub use survey::Surveyor;
use terms::Change;
pub use terms::{Order, Standing};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
pub use work::Done;
use work::{GivenUp, Work};

use crate::base::tasks;
use crate::daemon::ChangeLock;
use crate::lifecycle::Error;

pub struct Preparation {
    surveyor: Surveyor,
    change_lock: ChangeLock,
    given_up: GivenUp,
    /// The latest one, until a start has learnt how it ended.
    job: Mutex<Option<Job>>,
}

#[derive(Clone)]
struct Job {
    work: Work,
    outcome: Shared<BoxFuture<'static, Result<Done, String>>>,
}

/// What a host still needs.
#[derive(Debug, Clone, Copy)]
pub struct Due {
    pub restarts_kubelet: bool,
    /// How many CPUs pods can have afterwards, if that changes.
    pub cpus: Option<usize>,
}

impl Preparation {
    pub fn new(surveyor: Surveyor, change_lock: ChangeLock) -> Self {
        Self { surveyor, change_lock, given_up: GivenUp::default(), job: Mutex::default() }
    }

    /// Until when a start that begins now waits.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.surveyor.settings.wait
    }

    /// Whether OpenShift is at work on the Node, which it cordons for that.
    pub async fn explains_cordon(&self) -> bool {
        self.surveyor.settings.uses_machine_pool
            && self.surveyor.node().await.is_ok_and(|node| openshift::is_updating(&node))
    }

    /// Waits for the work that an earlier start has left running.
    pub async fn join(&self, order: &Order, deadline: Instant) -> Result<Done, Error> {
        let running = self.job.lock().clone().filter(|job| job.outcome.peek().is_none());
        let Some(job) = running else { return Ok(Done::default()) };
        if job.work.order.has_goal_of(order) {
            return self.await_end(job, deadline).await?.map_err(Error::Refused);
        }
        job.work.called_off.cancel();
        Ok(self.await_end(job, deadline).await?.unwrap_or_default())
    }

    /// `None` if the host needs nothing. It refuses a host that we cannot make right.
    pub async fn assess(&self, order: &Order) -> Result<Option<Due>, Error> {
        let (surveyor, mut due) = (&self.surveyor, None);
        let unheard = self.job.lock().take().and_then(|job| job.outcome.peek()?.clone().err());
        for &topic in &surveyor.settings.topics {
            let change =
                surveyor.change_for(topic, order, &self.given_up).await.map_err(refused)?;
            let Some((_, change)) = change else { continue };
            let restarts_kubelet = matches!(change, Change::Kubelet { .. } | Change::Unfinished(_));
            let cpus = surveyor.unreserved_cpus().await.ok().filter(|_| topic == Topic::CpuPolicy);
            due = Some(Due { restarts_kubelet, cpus });
        }
        match unheard.filter(|_| due.is_some()) {
            Some(cause) => Err(Error::Refused(format!("{cause}. The next start tries again"))),
            None => Ok(due),
        }
    }

    /// Starts run one at a time, and each has joined the work before it.
    pub async fn run(&self, order: Order, deadline: Instant) -> Result<Done, Error> {
        let work = Work {
            surveyor: self.surveyor.clone(),
            order,
            change_lock: self.change_lock.clone(),
            given_up: self.given_up.clone(),
            pending: Arc::new(Mutex::new("the agent examines it".into())),
            called_off: CancellationToken::new(),
        };
        let own = work.clone();
        let working = tokio::spawn(async move { own.carry_out().await }.in_current_span());
        let outcome = working.map(|ended| {
            let outcome = ended.map_err(anyhow::Error::from).flatten();
            (outcome.map_err(|error| format!("cannot prepare the host: {error:#}")))
                .inspect(|_| tracing::info!("the host is prepared"))
                .inspect_err(|cause| tracing::error!("{cause}"))
        });
        let job = Job { work, outcome: outcome.boxed().shared() };
        tasks::spawn_finite("host preparation", job.outcome.clone().map(drop));
        *self.job.lock() = Some(job.clone());
        self.await_end(job, deadline).await?.map_err(Error::Refused)
    }

    async fn await_end(&self, job: Job, deadline: Instant) -> Result<Result<Done, String>, Error> {
        let outcome = timeout_at(deadline, job.outcome).await.map_err(|_| {
            Error::Refused(format!(
                "the host is not prepared yet ({}). That goes on in the background: start again",
                job.work.pending.lock()
            ))
        })?;
        *self.job.lock() = None;
        Ok(outcome)
    }
}

fn refused(error: anyhow::Error) -> Error {
    Error::Refused(format!("{error:#}"))
}
