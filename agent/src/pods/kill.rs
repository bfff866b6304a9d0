//! A kill. The control plane wipes drives once it has succeeded, so it succeeds only on proof.
//!
//! Neither witness is enough alone. A pod can be deleted by force while its SPDK runs on, and SPDK
//! has its lock neither early in its start nor late in a clean shutdown.

use std::time::Duration;

use spdk_client::is_provably_dead;
use tokio::time::{Instant, sleep};

use super::record::Stage;
use super::{Error, Phase, Pods, Sighting};
use crate::k8s::spdk_pod::GRACE_SECONDS;

/// Less than a kill's caller waits, so that it is told the cause.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);
/// By now a kubelet that works has sent SIGKILL.
const KUBELET_PATIENCE: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Pods {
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

        let mut pods = self.pods_of(port, cluster).await?;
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
            let (is_dead, is_kubelet_late) = (is_dead().await, began.elapsed() >= KUBELET_PATIENCE);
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
                return Err(Error::Fault(match pods.first() {
                    Some(pod) if is_dead => format!("the kubelet has not stopped pod {}", pod.name),
                    _ => format!("the SPDK on port {port} still has its socket or its lock"),
                }));
            }
            sleep(POLL_INTERVAL).await;
            if !pods.is_empty() {
                pods = self.pods_of(port, cluster).await?;
            }
        }
    }

    async fn pods_of(&self, port: u16, cluster: Option<&str>) -> Result<Vec<Sighting>, Error> {
        let Some(api) = &self.api else { return Ok(Vec::new()) };
        let pods = api.list().await?.into_iter();
        Ok(pods.filter(|pod| pod.is_instance(port, cluster)).collect())
    }

    async fn delete(&self, pod: &Sighting, grace_seconds: u32) -> Result<(), Error> {
        let Some(api) = &self.api else { return Ok(()) };
        (api.delete(pod, grace_seconds).await)
            .map_err(|failure| Error::Fault(format!("cannot delete pod {}: {failure}", pod.name)))
    }
}

/// Whether a free lock proves that no SPDK is in `pod`, although the kubelet has not said so.
///
/// It does not while SPDK may be booting, nor for simplyblock's own pods, whose lock we cannot see.
fn can_do_without_kubelet(pod: &Sighting, has_answered: bool) -> bool {
    match pod.phase {
        Phase::Ended => true,
        Phase::Pending => pod.start_id.is_some(),
        Phase::Running => has_answered,
    }
}
