//! Makes a host right, one topic after the other, each from a fresh look.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::terms::{Change, Order, Standing};
use super::{Surveyor, Topic};
use crate::base::files;
use crate::base::tasks::blocking;
use crate::daemon::ChangeLock;
use crate::host::prepare::kubelet::{Heartbeat, NodeStatus, Operator};

/// What a preparation has done.
#[derive(Debug, Clone, Copy, Default)]
pub struct Done {
    /// That kubelet has counted the hugepages which were reserved before.
    pub has_restarted_kubelet: bool,
}

/// Each drift whose optional change has failed, with the cause. This agent does not try it again.
pub(super) type GivenUp = Arc<Mutex<BTreeMap<String, String>>>;

#[derive(Clone)]
pub(super) struct Work {
    pub surveyor: Surveyor,
    pub order: Order,
    pub change_lock: ChangeLock,
    pub given_up: GivenUp,
    /// What is not right yet.
    pub pending: Arc<Mutex<String>>,
    /// It ends a wait for OpenShift, and nothing else.
    pub called_off: CancellationToken,
}

impl Work {
    pub async fn carry_out(&self) -> anyhow::Result<Done> {
        let mut done = Done::default();
        for &topic in &self.surveyor.settings.topics {
            let mut has_changed = false;
            while let Some((summary, change)) =
                self.surveyor.change_for(topic, &self.order, &self.given_up).await?
            {
                if has_changed {
                    bail!("after the change, {summary}");
                }
                tracing::warn!("{summary}, so the agent {}", change.describe());
                self.pending.lock().clone_from(&summary);
                has_changed = !matches!(change, Change::Unfinished(_));
                let is_optional = change.is_optional();
                match self.apply(change).await {
                    Err(error) if is_optional => {
                        self.given_up.lock().insert(summary, format!("{error:#}"));
                    }
                    applied => done.has_restarted_kubelet |= applied?,
                }
            }
        }
        Ok(done)
    }

    /// Returns whether it has restarted the kubelet.
    async fn apply(&self, change: Change) -> anyhow::Result<bool> {
        let Surveyor { host, settings, .. } = &self.surveyor;
        // A handover waits for a change of the host, but not for OpenShift.
        let _guard = match change {
            Change::Pool(_) => None,
            _ => Some(self.change_lock.enter().await.context("another agent has taken over")?),
        };
        let operator = Operator::new(host, &self.surveyor, settings.kubelet_timeout);
        match change {
            Change::Modules(installation) => installation.apply(&host.host).await.map(|()| false),
            Change::Kubelet { change, .. } => operator.await?.apply(change).await.map(|()| true),
            Change::Unfinished(change) => operator.await?.resume(change).await,
            Change::Boot(change) => change.apply(&host.host).await.map(|()| false),
            Change::Pool(pool) => {
                let joined = self.called_off.run_until_cancelled(pool.join(&self.pending)).await;
                joined.context("a start with another pool or other CPUs came")?.map(|()| false)
            }
        }
    }
}

impl Surveyor {
    /// What is amiss and the change for it, if one is due. A host that is right gets its marker.
    pub(super) async fn change_for(
        &self,
        topic: Topic,
        order: &Order,
        given_up: &GivenUp,
    ) -> anyhow::Result<Option<(String, Change)>> {
        match self.observe(topic, order).await? {
            Standing::Drifted { summary, change } => match given_up.lock().get(&summary) {
                Some(cause) => tracing::warn!("{summary}, and changing that has failed: {cause}"),
                None => return Ok(Some((summary, change))),
            },
            Standing::Tolerated { summary, fix } => tracing::warn!("{summary}: {fix}"),
            Standing::Right(_) => self.leave_marker(topic).await,
        }
        Ok(None)
    }

    /// We never read it. It keeps simplyblock's own node API from preparing the host again.
    async fn leave_marker(&self, topic: Topic) {
        let path = self.host.state_dir.join(match topic {
            Topic::CpuPolicy => ".cpu_topology_applied",
            Topic::Isolation if self.settings.uses_machine_pool => ".cpu_isolation_applied",
            _ => return,
        });
        let write = move || if path.exists() { Ok(()) } else { files::replace(&path, b"", 0o644) };
        if let Err(error) = blocking(write).await {
            tracing::warn!("{error:#}");
        }
    }
}

impl NodeStatus for Surveyor {
    fn heartbeat(&self) -> BoxFuture<'_, Option<Heartbeat>> {
        Box::pin(async {
            let conditions = self.node().await.ok()?.status?.conditions?;
            let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready")?;
            let time = ready.last_heartbeat_time.map(|time| time.0.to_string());
            Some(Heartbeat { is_ready: ready.status == "True", time })
        })
    }
}
