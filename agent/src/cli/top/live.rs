//! The view that follows SPDK until the user quits.

use std::cell::RefCell;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::rates::Rates;
use super::sampler::{CallWatcher, Calls, Sampler};
use super::screen::Screen;
use super::view;
use crate::cli::output::describe;
use crate::cli::remote::Failure;
use crate::cli::target::Target;
use crate::daemon::signals::StopSignals;

/// After this, old figures give way to the news that no answer has come.
const PATIENCE: Duration = Duration::from_secs(2);

struct Board {
    rates: RefCell<Result<Rates, String>>,
    calls: RefCell<Calls>,
    changed: Notify,
}

pub async fn run(target: &Target, interval: Duration) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let board = Board {
        rates: RefCell::new(Err("Asking SPDK…".into())),
        calls: RefCell::new(Err("asking…".into())),
        changed: Notify::new(),
    };
    let screen = Screen::enter().context("cannot set the terminal up")?;
    let title = format!("{target}  q quits");
    let Err(error) = tokio::select! {
        () = signals.next() => return Ok(()),
        () = screen.quit_key() => return Ok(()),
        failed = board.show(&screen, &title) => failed,
        failed = board.follow_spdk(Sampler::new(target.caller()), interval) => failed,
        failed = board.follow_calls(CallWatcher::new(target), interval) => failed,
    };
    Err(error)
}

impl Board {
    async fn show(&self, screen: &Screen, title: &str) -> anyhow::Result<Infallible> {
        let mut resizes = signal(SignalKind::window_change())?;
        loop {
            let window = Some(screen.window());
            let lines = view::lines(title, &self.rates.borrow(), &self.calls.borrow(), window);
            screen.draw(&lines).context("cannot write to the terminal")?;
            tokio::select! {
                () = self.changed.notified() => {}
                _ = resizes.recv() => {}
            }
        }
    }

    /// It outlasts any failure but a refusal of the user, which each try would add to the audit trail.
    async fn follow_spdk(
        &self,
        mut sampler: Sampler,
        interval: Duration,
    ) -> anyhow::Result<Infallible> {
        let mut before = None;
        loop {
            let is_refusal =
                |error: &_| Failure::is(error, "unauthorized") || Failure::is(error, "forbidden");
            // SPDK may come back as another process, so no sample is kept across a failure.
            match (self.patiently(&self.rates, sampler.sample()).await, before.take()) {
                (Ok(now), earlier) => {
                    self.post(&self.rates, Ok(Rates::between(earlier.as_ref(), &now)));
                    before = Some(now);
                }
                (Err(error), _) if is_refusal(&error) => return Err(error),
                (Err(error), _) => {
                    self.post(&self.rates, Err(format!("Trying again: {}", describe(&error))));
                }
            }
            sleep(interval).await;
        }
    }

    async fn follow_calls(
        &self,
        mut watcher: CallWatcher,
        interval: Duration,
    ) -> anyhow::Result<Infallible> {
        // Out of step with the samples, whose own calls would always be among them.
        sleep(interval.min(PATIENCE) / 2).await;
        loop {
            self.post(&self.calls, self.patiently(&self.calls, watcher.look()).await);
            sleep(interval).await;
        }
    }

    /// Waits on. Asking again would pile calls up in a stalled SPDK, which cannot cancel one.
    async fn patiently<T, U>(
        &self,
        place: &RefCell<Result<T, String>>,
        answer: impl Future<Output = U>,
    ) -> U {
        let (mut answer, asked) = (pin!(answer), Instant::now());
        loop {
            match timeout(PATIENCE, &mut answer).await {
                Ok(answer) => return answer,
                Err(_) => {
                    self.post(place, Err(format!("No answer for {} s", asked.elapsed().as_secs())));
                }
            }
        }
    }

    fn post<T>(&self, place: &RefCell<T>, news: T) {
        place.replace(news);
        self.changed.notify_one();
    }
}
