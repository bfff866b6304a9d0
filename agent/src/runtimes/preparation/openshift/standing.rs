//! Whether a start has to wait for OpenShift. A host that works is not kept from running SPDK.

use super::objects::{GROUP, STORAGE_PREFIX, name_of};
use super::plan::{View, has_member};
use super::rollout::{Rollout, annotation};
use super::{Goal, Pool, degraded};
use crate::host::prepare::Obstacle;
use crate::host::prepare::kubelet::quote;
use crate::k8s::client::request::Failure;
use crate::runtimes::preparation::terms::{Change, Standing};

/// Whether the goal is in effect on the host, by whatever means.
pub enum Seen {
    Right,
    /// It `works` if it is near enough for SPDK.
    Wrong {
        summary: String,
        works: bool,
    },
    Unknown,
}

impl Seen {
    pub(super) fn works(&self) -> bool {
        matches!(self, Self::Right | Self::Wrong { works: true, .. })
    }
}

impl Pool {
    pub async fn observe(self) -> Result<Standing, Obstacle> {
        let can_do = self.seen.works() || matches!(self.goal, Goal::Isolation(_));
        let view = match self.read().await {
            Ok(view) => view,
            Err(failure) => return Standing::despite(unreadable(failure), can_do),
        };
        if matches!(self.seen, Seen::Right) && !self.is_in_charge(&view) {
            return Ok(Standing::Right("the host is right without a pool of the agent's".into()));
        }
        let write = match self.plan(&view) {
            Ok(mut writes) => writes.pop(),
            Err(obstacle) => return Standing::despite(obstacle, can_do),
        };
        let summary = match (write, view.rollout(self.demand(false))) {
            (Some(write), _) => match self.order.hindrance(&write.reason) {
                Some(obstacle) => return Standing::despite(obstacle, can_do),
                None => write.reason,
            },
            (None, Rollout::Pending(lack)) => format!("a reboot is pending or under way: {lack}"),
            (None, Rollout::Degraded(reason)) => {
                return Standing::despite(degraded(&reason), can_do && !view.is_cordoned());
            }
            (None, Rollout::Done) => return Ok(self.when_done(&view)),
        };
        Ok(Standing::Drifted { summary, change: Change::Pool(self) })
    }

    /// Whether the host has its state from a pool such as ours, and would lose it without one.
    ///
    /// Older releases of simplyblock gave each host a pool of its own, which is a rival.
    fn is_in_charge(&self, view: &View) -> bool {
        let (is_member, prefix) = match self.goal {
            Goal::Policy(_) => {
                (view.pools.iter().any(|it| has_member(it, &view.node)), STORAGE_PREFIX)
            }
            Goal::Isolation(_) => (view.pool().is_some(), view.name()),
        };
        let current = annotation(&view.node, "currentConfig");
        view.rivals().next().is_none()
            && (is_member || current.starts_with(&format!("rendered-{prefix}")))
    }

    /// An existing kubelet config stays as it is: a change would reboot every node of the pool.
    fn when_done(&self, view: &View) -> Standing {
        let pool = view.name();
        if let (Goal::Policy(policy), Some(config)) = (&self.goal, &view.kubelet_config) {
            let settings = &config["spec"]["kubeletConfig"];
            let unmet = quote(policy.0.iter().filter(|it| !it.is_met_by(&settings[it.key])));
            if !unmet.is_empty() {
                let summary = format!("KubeletConfig {} lacks {unmet}", name_of(config));
                let fix = "edit it, which reboots the pool's nodes, or the agent's settings".into();
                return Standing::Tolerated { summary, fix };
            }
        }
        match &self.seen {
            Seen::Wrong { summary, .. } => Standing::Tolerated {
                summary: format!("{summary}, though the Node is Done in the machine pool {pool}"),
                fix: "let the pool roll out, and see which of its configs overrides ours".into(),
            },
            _ => Standing::Right(format!("the Node is Done in the machine pool {pool}")),
        }
    }
}

fn unreadable(failure: Failure) -> Obstacle {
    let fix = match failure.code {
        Failure::NOT_FOUND => "if this is no OpenShift, unset OPENSHIFT_CLUSTER".into(),
        Failure::FORBIDDEN => format!(
            "let the agent get, list, create and patch machineconfigpools, machineconfigs and kubeletconfigs of {GROUP}"
        ),
        _ => "try again once the API server answers".into(),
    };
    Obstacle::unknown(format!("cannot read OpenShift's machine pools: {failure}"), fix)
}
