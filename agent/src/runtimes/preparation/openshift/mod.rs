//! On OpenShift a host is its machine pool's to change. We put the Node in one, and wait.

mod objects;
mod plan;
mod rollout;
mod standing;

use std::time::Duration;

use anyhow::ensure;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams, PostParams};
pub use objects::Goal;
use parking_lot::Mutex;
pub use rollout::is_updating;
use serde_json::{Value, json};
pub use standing::Seen;
use tokio::time::{Instant, sleep};

use self::objects::{Blueprint, Kind, STORAGE_PREFIX, name_of};
use self::plan::{View, Write, has_member};
use self::rollout::{Demand, Rollout};
use super::{Order, Surveyor};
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
    seen: Seen,
}

/// What a wait has done so far.
#[derive(Default)]
struct History {
    has_succeeded: bool,
    has_written: bool,
    /// The rendered config from before our patch of the machine config.
    outdated: Option<String>,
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
    pub fn new(surveyor: &Surveyor, order: &Order, goal: Goal, seen: Seen) -> Self {
        Self { surveyor: Box::new(surveyor.clone()), order: order.clone(), goal, seen }
    }

    /// Each round mends the objects too: simplyblock's own node API can lose others' entries.
    pub async fn join(&self, pending: &Mutex<String>) -> anyhow::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let (mut retry, mut history) = (Retry::default(), History::default());
        loop {
            let (lack, pause) = match self.step(&mut history).await {
                Ok(None) => return Ok(()),
                Ok(Some(lack)) => {
                    history.has_succeeded = true;
                    retry.succeeded(WHAT);
                    (lack, POLL_INTERVAL)
                }
                Err(error) => {
                    let failure = error.downcast::<Failure>()?;
                    // An API server that is starting knows neither our rights nor the kinds.
                    let may_pass = matches!(failure.code, None | Some(409 | 429 | 500..));
                    ensure!(may_pass || history.has_succeeded, "cannot {WHAT}: {failure}");
                    (failure.message.clone(), retry.failed(WHAT, failure))
                }
            };
            ensure!(Instant::now() < deadline, "after {PATIENCE:?}, {lack}");
            if std::mem::replace(&mut *pending.lock(), lack.clone()) != lack {
                tracing::info!("waiting: {lack}");
            }
            sleep(pause).await;
        }
    }

    /// Says what is still lacking.
    async fn step(&self, history: &mut History) -> anyhow::Result<Option<String>> {
        let view = self.read().await?;
        let writes = self.plan(&view)?;
        if !writes.is_empty() {
            // A trial first, so that a refusal of one of them changes nothing.
            for dry_run in [true, false] {
                for write in &writes {
                    self.write(write, dry_run).await?;
                    if write.kind == Kind::MachineConfig && write.is_patch && !self.seen.works() {
                        history.outdated = view.aim().map(str::to_owned);
                    }
                }
                history.has_written = true;
            }
            return Ok(Some(format!("the Node has just been put in the pool {}", view.name())));
        }
        match view.rollout(self.demand(history.has_written)) {
            Rollout::Done if view.aim().is_some() && view.aim() == history.outdated.as_deref() => {
                Ok(Some("OpenShift has not rendered the new kernel arguments yet".into()))
            }
            Rollout::Done => Ok(None),
            Rollout::Pending(lack) => Ok(Some(lack)),
            Rollout::Degraded(reason) => Err(degraded(&reason).into()),
        }
    }

    /// Our own writes may bring a reboot, even to a host that works.
    fn demand(&self, has_written: bool) -> Demand {
        match (self.seen.works(), has_written) {
            (true, false) => Demand::Rest,
            (true, true) => Demand::AnyOfThePool,
            (false, _) => Demand::Aim,
        }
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

fn degraded(reason: &str) -> Obstacle {
    let fix = "see the log of the Node's machine-config-daemon";
    Obstacle::new(format!("OpenShift reports the Node as {reason}"), fix)
}
