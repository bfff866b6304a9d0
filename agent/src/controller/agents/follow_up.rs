//! Paces the steps for one agent.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Context;
use super::fleet::{Facts, Member};
use super::silence::{Step, later};
use super::steps::Steps;
use crate::k8s::client::request::{Failure, Retry};

/// While the watch lags, thousands of Leases seem expired, and reading them all would keep it
/// lagging. So a false alarm keeps its place this long. The queue empties as the watch catches up.
const LAG_PAUSE: Duration = Duration::from_secs(1);

/// How many agents may be in each kind of step, so that slow ones hold up only their like.
pub struct Lanes {
    records: Semaphore,
    /// Wide, so that a rack's worth of dead workers does not take a timeout each.
    tries: Semaphore,
    verdicts: Semaphore,
    overload: Mutex<Retry>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            records: Semaphore::new(16),
            tries: Semaphore::new(128),
            verdicts: Semaphore::new(16),
            overload: Mutex::default(),
        }
    }
}

impl Lanes {
    fn pause_after(&self, outcome: &Result<(), Failure>) -> Duration {
        let (what, mut retry) = ("follow up silent agents", self.overload.lock());
        match outcome {
            Err(failure) if failure.is_overload() => return retry.failed(what, failure.clone()),
            _ => retry.succeeded(what),
        }
        Duration::ZERO
    }
}

/// The Lease's version, and whether the Node is selected. With its conditions too, we would race a
/// live agent.
type Seen = (Option<String>, bool);

fn seen(facts: &Facts) -> Option<Seen> {
    Some((facts.lease.as_ref()?.version.clone(), facts.node.as_ref()?.is_selected))
}

#[derive(Default)]
struct FollowUp {
    state: Option<&'static str>,
    /// Until when there is nothing to do, unless what we saw changes.
    resting: Option<(Option<Seen>, Timestamp)>,
    steps: Steps,
    retry: Retry,
}

/// Takes each step when it is due, until nothing is left of the worker.
pub async fn run(context: &Context<'_>, member: &Member) {
    let (mut changes, mut follow_up) = (member.facts.subscribe(), FollowUp::default());
    loop {
        context.fleet.until_known().await;
        let step = changes.borrow_and_update().step(context.settings.retry_delay);
        follow_up.show(context, &member.name, step);
        if member.facts.borrow().is_empty() {
            return context.fleet.forget(&member.name);
        }
        let due = match step {
            None => Timestamp::MAX,
            Some(step) => follow_up.visit(context, member, step).await,
        };
        let rest: Duration = due.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        let _ = timeout(rest.min(context.leadership.rescan_interval), changes.changed()).await;
    }
}

impl FollowUp {
    fn show(&mut self, context: &Context<'_>, name: &str, step: Option<Step>) {
        let state = step.map(Step::state);
        if std::mem::replace(&mut self.state, state) != state {
            context.leadership.status.post(|findings| match state {
                Some(state) => drop(findings.agents.insert(name.to_owned(), state)),
                None => drop(findings.agents.remove(name)),
            });
        }
    }

    /// Says when the next visit is due.
    async fn visit(&mut self, context: &Context<'_>, member: &Member, step: Step) -> Timestamp {
        let lane = match step {
            Step::Alive(due) | Step::Wait(due) => {
                self.resting = None;
                return due;
            }
            Step::Forget | Step::Begin => &context.steps.records,
            Step::Try { .. } => &context.steps.tries,
            Step::GiveUp => &context.steps.verdicts,
        };
        let current = seen(&member.facts.borrow());
        if let Some((seen, due)) = &self.resting
            && *seen == current
            && Timestamp::now() < *due
        {
            return *due;
        }
        // The place comes before the fresh reads, which must not grow old in a queue.
        let place = lane.acquire().await;
        if seen(&member.facts.borrow()) != current {
            return Timestamp::now();
        }
        // Boxed, or each agent at rest would hold the memory of a step.
        let outcome = Box::pin(self.steps.take(context, member)).await;
        let now = member.facts.borrow().step(context.settings.retry_delay);
        if step == Step::Begin && matches!(now, Some(Step::Alive(_))) {
            sleep(LAG_PAUSE).await;
        }
        // With the place held, or thousands of agents would together not slow down at all.
        sleep(context.steps.pause_after(&outcome)).await;
        drop(place);

        let what = format!("follow up the agent on {}", member.name);
        let rest = match outcome {
            Ok(()) => {
                self.retry.succeeded(&what);
                context.leadership.rescan_interval
            }
            Err(failure) if failure.code == Failure::CONFLICT => self.retry.failed(&what, failure),
            // The pause is over, but the log has yet to say whom it concerns.
            Err(failure) if failure.is_overload() => {
                self.retry.failed(&what, failure);
                Duration::ZERO
            }
            // No news of the agent cuts this short: it says nothing of our rights.
            Err(failure) => {
                sleep(self.retry.failed(&what, failure)).await;
                Duration::ZERO
            }
        };
        self.resting = Some((current, later(Timestamp::now(), rest)));
        // The step may have brought the next one nearer.
        Timestamp::now()
    }
}
