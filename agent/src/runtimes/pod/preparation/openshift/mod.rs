//! On OpenShift a host is its machine pool's to change. We put the Node in one, and wait.

mod objects;
mod plan;
mod rollout;

use std::time::Duration;

use anyhow::{bail, ensure};
use kube::api::{DynamicObject, ListParams, Patch, PatchParams, PostParams};
pub use objects::Goal;
use parking_lot::Mutex;
pub use rollout::is_updating;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::objects::{Blueprint, GROUP, Kind, STORAGE_PREFIX, name_of};
use self::plan::{View, Write, has_member};
use self::rollout::{Rollout, annotation};
use super::survey::{Change, Order, Standing, Surveyor};
use crate::host::prepare::kubelet::quote;
use crate::host::prepare::{Obstacle, isolation};
use crate::k8s::client::request::{Failure, Retry, patch_params, post_params, send};

/// The nodes of a pool queue for their reboots.
const PATIENCE: Duration = Duration::from_secs(40 * 60);
const POLL_INTERVAL: Duration = Duration::from_secs(3);
const WHAT: &str = "join the machine pool";

pub struct Pool {
    surveyor: Box<Surveyor>,
    order: Order,
    goal: Goal,
}

impl Goal {
    fn describe(&self) -> String {
        match self {
            Self::Policy(policy) => format!("a KubeletConfig with {}", quote(&policy.0)),
            Self::Isolation(cores) => {
                format!("the kernel arguments `{}`", isolation::arguments(cores).join(" "))
            }
        }
    }
}

impl Pool {
    pub fn new(surveyor: &Surveyor, order: &Order, goal: Goal) -> Self {
        Self { surveyor: Box::new(surveyor.clone()), order: order.clone(), goal }
    }

    /// `is_host_right` says whether the goal is in effect on the host, by whatever means.
    pub async fn observe(self, is_host_right: bool) -> Result<Standing, Obstacle> {
        let view = self.read().await.map_err(unreadable)?;
        if is_host_right && !self.is_in_charge(&view) {
            let summary = "the host is right without a machine pool of simplyblock's";
            return Ok(Standing::Right(summary.into()));
        }
        let summary = match (self.plan(&view)?.pop(), view.rollout()) {
            (Some(write), _) => write.reason,
            (None, Rollout::Pending(lack)) => format!("a reboot is pending or under way: {lack}"),
            (None, Rollout::Degraded(reason)) => return Err(degraded(&reason)),
            (None, Rollout::Done) => return Ok(self.when_done(&view)),
        };
        Ok(Standing::Drifted { summary, change: Change::Pool(self) })
    }

    /// Each round mends the objects too: simplyblock's own node API can lose others' entries.
    pub async fn join(&self, pending: &Mutex<String>) -> anyhow::Result<()> {
        let (deadline, mut retry, mut outdated) =
            (Instant::now() + PATIENCE, Retry::default(), None);
        loop {
            let (lack, pause) = match self.step(&mut outdated).await {
                Ok(None) => return Ok(()),
                Ok(Some(lack)) => {
                    retry.succeeded(WHAT);
                    (lack, POLL_INTERVAL)
                }
                Err(error) => match error.downcast::<Failure>()? {
                    failure @ Failure { code: None | Some(409 | 429 | 500..), .. } => {
                        (failure.message.clone(), retry.failed(WHAT, failure))
                    }
                    failure => bail!("cannot {WHAT}: {failure}"),
                },
            };
            ensure!(Instant::now() < deadline, "after {PATIENCE:?}, {lack}");
            if std::mem::replace(&mut *pending.lock(), lack.clone()) != lack {
                tracing::info!("waiting: {lack}");
            }
            sleep(pause).await;
        }
    }

    /// Says what is still lacking. `outdated` is the rendered config from before our patch of it.
    async fn step(&self, outdated: &mut Option<String>) -> anyhow::Result<Option<String>> {
        let view = self.read().await?;
        let (writes, aim) = (self.plan(&view)?, view.rendered("spec").or(view.rendered("status")));
        if !writes.is_empty() {
            // A trial first, so that a refusal of one of them changes nothing.
            for dry_run in [true, false] {
                for write in &writes {
                    self.write(write, dry_run).await?;
                    if write.kind == Kind::MachineConfig && write.is_patch && !self.is_isolated() {
                        *outdated = aim.map(str::to_owned);
                    }
                }
            }
            return Ok(Some(format!("the Node has just been put in the pool {}", view.name())));
        }
        match view.rollout() {
            Rollout::Done if aim == outdated.as_deref() => {
                Ok(Some("OpenShift has not rendered the new kernel arguments yet".into()))
            }
            Rollout::Done => Ok(None),
            Rollout::Pending(lack) => Ok(Some(lack)),
            Rollout::Degraded(reason) => Err(degraded(&reason).into()),
        }
    }

    fn is_isolated(&self) -> bool {
        let Goal::Isolation(cores) = &self.goal else { return false };
        isolation::is_in_effect(&self.surveyor.host.host, cores) == Ok(true)
    }

    /// Whether the host has its state from a pool such as ours, and would lose it without one.
    fn is_in_charge(&self, view: &View) -> bool {
        let (is_member, prefix) = match self.goal {
            Goal::Policy(_) => {
                (view.pools.iter().any(|it| has_member(it, &view.node)), STORAGE_PREFIX)
            }
            Goal::Isolation(_) => (view.pool().is_some(), view.name()),
        };
        is_member
            || annotation(&view.node, "currentConfig").starts_with(&format!("rendered-{prefix}"))
    }

    /// An existing kubelet config stays as it is: a change would reboot every node of the pool.
    fn when_done(&self, view: &View) -> Standing {
        if let (Goal::Policy(policy), Some(config)) = (&self.goal, &view.kubelet_config) {
            let settings = &config["spec"]["kubeletConfig"];
            let unmet = quote(policy.0.iter().filter(|it| !it.is_met_by(&settings[it.key])));
            if !unmet.is_empty() {
                let summary = format!("KubeletConfig {} lacks {unmet}", name_of(config));
                let fix = "edit it, which reboots the pool's nodes, or the agent's settings".into();
                return Standing::Tolerated { summary, fix };
            }
        }
        Standing::Right(format!("the Node has the config of the machine pool {}", view.name()))
    }

    fn plan(&self, view: &View) -> Result<Vec<Write>, Obstacle> {
        view.plan(&self.goal, self.surveyor.settings.inherited_role.as_deref())
    }

    async fn read(&self) -> Result<View, Failure> {
        let (worker, settings) = (self.surveyor.worker()?, &self.surveyor.settings);
        let pools = send(Kind::MachineConfigPool.api(worker).list(&ListParams::default())).await?;
        let pools = Vec::from_iter(pools.items.iter().map(|pool| json!(pool)));
        let node = self.surveyor.node().await?;
        let present = pools.iter().find(|pool| has_member(pool, &node));
        let present = present.and_then(|pool| name_of(pool).strip_prefix(STORAGE_PREFIX));
        let blueprint = Blueprint {
            node: &node,
            cluster: self.order.cluster.as_deref().or(present).unwrap_or("<cluster>"),
            inherited_role: settings.inherited_role.as_deref(),
            parallel_adds: self.order.parallel_adds.unwrap_or(settings.parallel_adds),
        };
        let wanted = blueprint.objects(&self.goal);
        // Without a cluster, the objects have no names to ask for.
        let has_names = !name_of(&wanted.pool).ends_with('>');
        let get = async |kind: Kind, object: Option<&Value>| match object.filter(|_| has_names) {
            Some(object) => send(kind.api(worker).get_opt(name_of(object))).await,
            None => Ok(None),
        };
        let machine_config = get(Kind::MachineConfig, Some(&wanted.machine_config)).await?;
        let kubelet_config = get(Kind::KubeletConfig, wanted.kubelet_config.as_ref()).await?;
        let [machine_config, kubelet_config] =
            [machine_config, kubelet_config].map(|object| object.map(|it| json!(it)));
        Ok(View { node, pools, machine_config, kubelet_config, wanted })
    }

    async fn write(&self, write: &Write, dry_run: bool) -> anyhow::Result<()> {
        let Write { kind, name, is_patch, body, reason } = write;
        let api = kind.api(self.surveyor.worker()?);
        if *is_patch {
            let params = PatchParams { dry_run, ..patch_params() };
            send(api.patch(name, &params, &Patch::Merge(body))).await?;
        } else {
            let object: DynamicObject = serde_json::from_value(body.clone())?;
            send(api.create(&PostParams { dry_run, ..post_params() }, &object)).await?;
        }
        if !dry_run {
            tracing::info!("wrote {kind:?} {name}, since {reason}");
        }
        Ok(())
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

fn degraded(reason: &str) -> Obstacle {
    let fix = "see the log of the Node's machine-config-daemon";
    Obstacle::new(format!("OpenShift reports the Node as {reason}"), fix)
}
