//! The task that judges each new SPDK of an instance, restores it, and saves its changes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::ensure;
use spdk_client::{Client, Stage};

use super::session::Process;
use super::store::Relation;
use super::turn::{Incomplete, Turn};
use super::{Persistence, Standing, Waiter};
use crate::base::tasks::blocking;

pub(super) struct Keeper {
    shared: Arc<Persistence>,
    client: Client,
    /// The SPDK whose restore has failed. Trying again is for a person to decide.
    given_up: Option<Process>,
}

impl Keeper {
    pub fn new(shared: Arc<Persistence>, client: Client) -> Self {
        Self { shared, client, given_up: None }
    }

    /// Wakes for each save, and each of SPDK's heartbeats.
    pub async fn run(mut self, on_verdict: impl Fn()) {
        loop {
            self.shared.wake.notified().await;
            if self.shared.has_answered.swap(false, Ordering::Relaxed) {
                self.review().await;
                on_verdict();
            }
            self.save().await;
        }
    }

    /// It goes by the folder, which another agent or `spdk-agent config` may have changed.
    async fn review(&mut self) {
        let Some(process) = Process::behind(&self.shared.socket) else { return };
        let store = self.shared.store.clone();
        let outcome = match blocking(move || store.relation_to(process)).await {
            Ok(Some(relation @ (Relation::Followed | Relation::Diverged))) => Ok(relation),
            _ if self.given_up == Some(process) => return,
            _ => self.admit(process).await,
        };
        let (port, is_news) = (self.shared.port, !self.shared.is_whole(process));
        let (standing, problem, missing) = match outcome {
            Ok(Relation::Diverged) => (Standing::LeftAlone, None, Vec::new()),
            Ok(_) => {
                // The last agent may have ended between a change and its save.
                self.shared.is_owed.fetch_or(is_news, Ordering::Relaxed);
                (Standing::Saved, None, Vec::new())
            }
            Err(error) => {
                let missing = error.downcast_ref().map_or(Vec::new(), |Incomplete(it)| it.clone());
                (Standing::RestoreFailed, Some(format!("{error:#}")), missing)
            }
        };
        self.given_up.take_if(|_| problem.is_none());
        self.shared.verdict.send_if_modified(|verdict| {
            let new = (Some(process), standing, &problem);
            let has_changed = (verdict.process, verdict.standing, &verdict.problem) != new;
            if let Some(problem) = problem.as_ref().filter(|_| has_changed) {
                tracing::error!(port, "SPDK's configuration is not restored: {problem}");
            }
            *verdict = super::Verdict { process: Some(process), standing, problem, missing };
            has_changed
        });
    }

    async fn admit(&mut self, process: Process) -> anyhow::Result<Relation> {
        let (port, began) = (self.shared.port, Instant::now());
        let mut turn = self.turn(process).await?;
        let is_new = match turn.relation().await? {
            Some(Relation::Restoring) => false,
            Some(settled) => return Ok(settled),
            None => true,
        };
        // A file that cannot be read matters only to an SPDK that needs it.
        let Some(saved) = turn.saved().await.transpose() else {
            return turn.note(Relation::Followed).await;
        };
        if is_new && let Some(live) = turn.live().await?.filter(|live| live.has_objects()) {
            tracing::warn!(port, "SPDK has come up with a configuration, and is left alone");
            let is_same = saved.is_ok_and(|saved| saved == live);
            let relation = if is_same { Relation::Followed } else { Relation::Diverged };
            return turn.note(relation).await;
        }
        let saved = saved?;
        turn.check_socket().await?;
        self.given_up = Some(process);
        // Options alone are not worth keeping callers out for.
        if turn.restore(&saved, !saved.has_objects()).await? == Relation::Diverged {
            tracing::warn!(port, "SPDK has come up with a configuration, and is left alone");
            return Ok(Relation::Diverged);
        }
        self.shared.tally.lock().restores += 1;
        let (calls, seconds) = (saved.entries().count(), began.elapsed().as_secs_f64());
        tracing::info!(port, calls, seconds, "SPDK's configuration is restored");
        Ok(Relation::Followed)
    }

    /// One save serves all who wait. Whoever comes during it gets the next.
    async fn save(&self) {
        let shared = &self.shared;
        let waiters = std::mem::take(&mut *shared.waiters.lock());
        let process = Process::behind(&shared.socket)
            .filter(|it| shared.is_whole(*it) && !shared.is_ending(*it));
        let is_owed = process.is_some() && shared.is_owed.swap(false, Ordering::Relaxed);
        // A waiter that is dropped learns that its SPDK is gone.
        let waiters = Vec::from_iter(waiters.into_iter().filter(|it| Some(it.process) == process));
        let Some(process) = process.filter(|_| is_owed || !waiters.is_empty()) else { return };

        // A call that nobody waits for can take effect after this save.
        let may_change = is_owed && self.client.snapshot().count(Stage::Abandoned) > 0;
        let outcome =
            async { self.turn(process).await?.save(|| shared.is_ending(process)).await }.await;
        let outcome = outcome.map_err(|error| format!("{error:#}"));
        shared.is_owed.fetch_or(may_change || outcome.is_err(), Ordering::Relaxed);

        let mut tally = shared.tally.lock();
        match &outcome {
            Ok(()) => tally.saves += 1,
            Err(error) if tally.save_error.as_ref() != Some(error) => {
                tracing::error!(port = shared.port, "SPDK's configuration is not saved: {error}");
            }
            Err(_) => {}
        }
        tally.save_error = outcome.clone().err();
        drop(tally);
        for Waiter { mailbox, .. } in waiters {
            let _ = mailbox.send(outcome.clone());
        }
    }

    async fn turn(&self, process: Process) -> anyhow::Result<Turn> {
        let Persistence { store, socket, .. } = &*self.shared;
        let turn = Turn::take(store, socket, self.client.config().timeout).await?;
        ensure!(turn.process() == process, "SPDK has been replaced");
        Ok(turn)
    }
}
