//! A kill. The control plane wipes drives once it has succeeded, so it succeeds only on proof.
//!
//! No witness is enough alone. A pod can be deleted by force while its SPDK runs on. SPDK has its
//! lock neither early in its start nor late in a clean shutdown. And /proc shows only the present.

use std::time::Duration;

use spdk_client::is_provably_dead;
use tokio::time::{Instant, sleep};

use super::record::Stage;
use super::{Error, Phase, Pods, Sighting};
use crate::k8s::spdk_pod::GRACE_SECONDS;

/// By now a kubelet that works has sent SIGKILL.
const KUBELET_PATIENCE: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Pods {
    /// Only an error ends it before `patience`: the control plane repeats a call that times out,
    /// but gives up at a 500.
    pub(super) async fn carry_out_kill(
        &self,
        port: u16,
        cluster: Option<&str>,
        patience: Duration,
    ) -> Result<(), Error> {
        let began = Instant::now();
        let record = self.roster.record(port);
        // The socket on this port is then another cluster's.
        let is_anothers = record.as_ref().is_some_and(|record| !record.launch.is_of(cluster));
        let is_dead = || async { is_anothers || is_provably_dead(&self.socket(port)).await };
        if self.roster.is_static(port) && !is_dead().await {
            return Err(Error::Fault(format!(
                "the SPDK on port {port} is a static instance, which the agent cannot kill"
            )));
        }

        let (mut pods, strangers) = self.pods_on(port, cluster).await?;
        let are_processes_anothers = is_anothers || strangers.iter().any(Sighting::is_live);
        for pod in &pods {
            self.delete(pod, GRACE_SECONDS).await?;
        }
        // Only now: had the API server refused, a live SPDK would have lost its port.
        self.roster.update(|record| {
            if record.launch.port() == port && !is_anothers {
                record.stage = Stage::Killed;
            }
        });
        if let Err(error) = self.roster.save().await {
            tracing::warn!(port, "cannot store that the instance was killed: {error:#}");
        }

        loop {
            let sign_of_life = if !is_dead().await {
                Some(format!("the SPDK on port {port} still has its socket or its lock"))
            } else if are_processes_anothers {
                None
            } else {
                let process = self.process_on(port).await.map(|pid| {
                    pid.map(|pid| format!("process {pid} of the SPDK on port {port} still runs"))
                });
                process.unwrap_or_else(|unknown| Some(unknown.to_string()))
            };
            let (is_dead, is_kubelet_late) =
                (sign_of_life.is_none(), began.elapsed() >= KUBELET_PATIENCE);
            if is_dead && pods.is_empty() {
                return Ok(());
            }
            for pod in pods.iter().filter(|_| is_dead && is_kubelet_late) {
                let has_answered =
                    record.as_ref().is_some_and(|it| it.owns(pod) && it.has_answered);
                if can_do_without_kubelet(pod, has_answered) {
                    self.delete(pod, 0).await?;
                }
            }
            if began.elapsed() >= patience {
                let late =
                    pods.first().map(|it| format!("the kubelet has not stopped pod {}", it.name));
                return Err(Error::Fault(sign_of_life.or(late).unwrap_or_default()));
            }
            sleep(POLL_INTERVAL).await;
            if !pods.is_empty() {
                (pods, _) = self.pods_on(port, cluster).await?;
            }
        }
    }

    /// The pods on `port`: those of `cluster`, and the others.
    async fn pods_on(
        &self,
        port: u16,
        cluster: Option<&str>,
    ) -> Result<(Vec<Sighting>, Vec<Sighting>), Error> {
        let Some(api) = &self.api else { return Ok((Vec::new(), Vec::new())) };
        let pods = api.list().await?.into_iter().filter(|pod| pod.port == port);
        Ok(pods.partition(|pod| pod.is_instance(port, cluster)))
    }

    async fn delete(&self, pod: &Sighting, grace_seconds: u32) -> Result<(), Error> {
        let Some(api) = &self.api else { return Ok(()) };
        (api.delete(pod, grace_seconds).await)
            .map_err(|failure| Error::Fault(format!("cannot delete pod {}: {failure}", pod.name)))
    }
}

/// Whether a free lock and no process prove `pod` empty, although the kubelet has not said so.
///
/// They do not while SPDK may be booting, nor for simplyblock's own pods, whose lock we cannot see.
fn can_do_without_kubelet(pod: &Sighting, has_answered: bool) -> bool {
    match pod.phase {
        Phase::Ended => true,
        Phase::Pending => pod.start_id.is_some() && !pod.has_container,
        Phase::Running => has_answered,
    }
}
