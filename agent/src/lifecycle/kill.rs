//! A kill. The control plane wipes drives once it has succeeded, so it succeeds only on proof.
//!
//! No source is enough alone. A workload can be deleted by force while its SPDK runs on. SPDK has its
//! lock neither early in its start nor late in a clean shutdown. And /proc shows only the present.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::record::Stage;
use super::runtime::{Nouns, Removal};
use super::{Error, Manager, Phase, Workload};
use crate::base::settings::Setting;

pub const KILL_TIMEOUT: Setting =
    Setting::value("kill-timeout", "TIME", "How long a kill waits for proof that SPDK is dead")
        .default("40");

/// By now a runtime that works has sent SIGKILL.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Manager {
    /// Only an error ends it before `patience`: the control plane repeats a call that times out,
    /// but gives up at a 500.
    pub(super) async fn carry_out_kill(
        &self,
        port: u16,
        cluster: Option<&str>,
        patience: Duration,
    ) -> Result<(), Error> {
        let began = Instant::now();
        let record = self.store.record(port);
        let is_anothers = self.is_anothers(record.as_ref(), cluster);
        let is_dead = || async { is_anothers || self.is_provably_dead(port).await };
        if self.store.is_static(port) && !is_dead().await {
            return Err(Error::Fault(format!(
                "the SPDK on port {port} is a static instance, which the agent cannot kill"
            )));
        }

        let (mut workloads, strangers) = self.workloads_on(port, cluster).await?;
        let are_processes_anothers = is_anothers || strangers.iter().any(Workload::is_live);
        // Beforehand, since SPDK may be seen to end before the runtime answers.
        let instance = self.parts.instances.get(port).filter(|_| record.is_some() && !is_anothers);
        let was_killed = instance.as_ref().is_some_and(|it| it.history.set_killed(true));
        for workload in &workloads {
            self.remove(workload, Removal::Graceful).await.inspect_err(|_| {
                instance.iter().for_each(|it| _ = it.history.set_killed(was_killed));
            })?;
        }
        // Only now: had the runtime refused, a live SPDK would have lost its port.
        self.store.update(|record| {
            if record.launch.port() == port && !is_anothers {
                record.stage = Stage::Killed;
            }
        });
        if let Err(error) = self.store.save().await {
            tracing::warn!(port, "cannot store that the instance was killed: {error:#}");
        }

        let mut has_runtime_seen_it_end = false;
        loop {
            has_runtime_seen_it_end |= !workloads.is_empty()
                && workloads.iter().all(|workload| matches!(workload.phase, Phase::Ended));
            let sign_of_life = if !is_dead().await {
                Some(format!("the SPDK on port {port} still has its socket or its lock"))
            } else if are_processes_anothers {
                None
            } else {
                let process = self.process_on(port).await.map(|pid| {
                    pid.map(|pid| format!("process {pid} of the SPDK on port {port} still runs"))
                });
                // Where /proc is hidden, only the runtime's word will do.
                process.unwrap_or_else(|unknown| {
                    (!has_runtime_seen_it_end).then(|| unknown.to_string())
                })
            };
            let (is_dead, is_runtime_late) =
                (sign_of_life.is_none(), began.elapsed() >= RUNTIME_PATIENCE);
            if is_dead && workloads.is_empty() {
                return Ok(());
            }
            for workload in workloads.iter().filter(|_| is_dead && is_runtime_late) {
                let has_answered =
                    record.as_ref().is_some_and(|it| it.owns(workload) && it.has_answered);
                if can_do_without_runtime(workload, has_answered) {
                    self.remove(workload, Removal::Forced).await?;
                }
            }
            if began.elapsed() >= patience {
                let Nouns { workload, executor, .. } = self.nouns();
                let late = workloads
                    .first()
                    .map(|it| format!("{executor} has not stopped {workload} {}", it.name));
                return Err(Error::Fault(sign_of_life.or(late).unwrap_or_default()));
            }
            sleep(POLL_INTERVAL).await;
            if !workloads.is_empty() {
                (workloads, _) = self.workloads_on(port, cluster).await?;
            }
        }
    }

    /// The workloads on `port`: those of `cluster`, and the others.
    async fn workloads_on(
        &self,
        port: u16,
        cluster: Option<&str>,
    ) -> Result<(Vec<Workload>, Vec<Workload>), Error> {
        let workloads = self.list().await?.into_iter().filter(|workload| workload.port == port);
        Ok(workloads.partition(|workload| workload.is_instance(port, cluster)))
    }

    async fn remove(&self, workload: &Workload, removal: Removal) -> Result<(), Error> {
        let Some(runtime) = &self.parts.runtime else { return Ok(()) };
        runtime.remove(workload, removal).await
    }
}

/// Whether a free lock and no process prove `workload` empty, although the runtime has not said so.
///
/// They do not while SPDK may be booting, nor for simplyblock's own workloads, whose lock we cannot see.
fn can_do_without_runtime(workload: &Workload, has_answered: bool) -> bool {
    match workload.phase {
        Phase::Ended => true,
        Phase::Pending => workload.start_id.is_some() && !workload.has_container,
        Phase::Running => has_answered,
    }
}
