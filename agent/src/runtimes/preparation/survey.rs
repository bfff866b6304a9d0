//! How a host stands, and what would make it right. It changes nothing.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::openshift::{Goal, Pool, Seen};
use super::terms::{Change, Order, Standing};
use super::{PreparationSettings, Topic};
use crate::base::folders::HostSettings;
use crate::base::settings::Parse;
use crate::base::tasks::blocking;
use crate::host::prepare::isolation::{self, Isolation};
use crate::host::prepare::kubelet::{self, Drift, Journal, Policy, quote};
use crate::host::prepare::ubuntu::{self, ExtraModules};
use crate::host::prepare::{CpuList, Obstacle};
use crate::host::slots::cpus;
use crate::k8s::client::Worker;
use crate::k8s::client::request::{Failure, send};

/// k3s notes there what it was started with, its config file included.
const K3S_ARGUMENTS: &str = "k3s.io/node-args";

#[derive(Clone)]
pub struct Surveyor {
    pub host: HostSettings,
    pub settings: PreparationSettings,
    /// Only OpenShift and k3s need it.
    pub worker: Option<Worker>,
}

impl Surveyor {
    pub async fn observe(&self, topic: Topic, order: &Order) -> Result<Standing, Obstacle> {
        match topic {
            Topic::ExtraModules => self.extra_modules().await,
            Topic::CpuPolicy => self.cpu_policy(order).await,
            Topic::Isolation => self.isolation(order).await,
        }
    }

    /// The CPUs that the policy leaves to pods.
    pub(super) async fn unreserved_cpus(&self) -> Result<usize, Obstacle> {
        let (host, reserved) = (self.host.host.clone(), self.settings.reserved.clone());
        blocking(move || reserved.count_others(&host, "RESERVED_SYSTEM_CPUS")).await
    }

    pub(super) fn worker(&self) -> Result<&Worker, Failure> {
        self.worker.as_ref().ok_or_else(|| Failure::new("there is no way to the API server"))
    }

    pub(super) async fn node(&self) -> Result<Node, Failure> {
        let worker = self.worker()?;
        send(worker.connection.all::<Node>().get(&worker.name)).await
    }

    async fn extra_modules(&self) -> Result<Standing, Obstacle> {
        let host = self.host.host.clone();
        Ok(match blocking(move || ubuntu::observe(&host)).await? {
            ExtraModules::Present => Standing::Right("the kernel has its extra modules".into()),
            ExtraModules::NotOffered(summary) => {
                let fix = "install the running kernel's modules on the host".into();
                Standing::Tolerated { summary, fix }
            }
            ExtraModules::Missing(installation) => Standing::Drifted {
                summary: installation.summary.clone(),
                change: Change::Modules(installation),
            },
        })
    }

    async fn cpu_policy(&self, order: &Order) -> Result<Standing, Obstacle> {
        self.unreserved_cpus().await?;
        if self.settings.uses_machine_pool {
            let policy = Policy::for_openshift(&self.settings.reserved);
            let seen = match self.kubelet(&policy, Vec::new()).await {
                Ok(None) => Seen::Right,
                Ok(Some(drift)) => Seen::Wrong { summary: drift.summary, works: drift.is_static },
                Err(_) => Seen::Unknown,
            };
            return Pool::new(self, order, Goal::Policy(policy), seen).observe().await;
        }
        let unfinished = Journal::read(&self.host.state_dir).map_err(|error| {
            let fix = "check the kubelet's config on the host, and remove that file";
            Obstacle::unknown(format!("{error:#}"), fix)
        })?;
        if let Some(change) = unfinished {
            let summary = "a change of the kubelet is under way, or was cut off".into();
            return Ok(Standing::Drifted { summary, change: Change::Unfinished(change) });
        }
        let node = self.node().await.unwrap_or_default();
        let arguments = node.annotations().get(K3S_ARGUMENTS);
        let arguments = arguments.and_then(|text| serde_json::from_str(text).ok());
        let policy = Policy::new(&self.settings.reserved);
        let Some(drift) = self.kubelet(&policy, arguments.unwrap_or_default()).await? else {
            return Ok(Standing::Right(format!("the kubelet has {}", quote(&policy.0))));
        };
        match (drift.change, order.hindrance(&drift.summary)) {
            (Err(obstacle), _) => Standing::despite(obstacle, drift.is_aligned),
            (_, Some(obstacle)) => Standing::despite(obstacle, drift.is_static),
            (Ok(change), None) => {
                let change = Change::Kubelet { change, is_optional: drift.is_aligned };
                Ok(Standing::Drifted { summary: drift.summary, change })
            }
        }
    }

    async fn kubelet(&self, policy: &Policy, k3s: Vec<String>) -> Result<Option<Drift>, Obstacle> {
        let (host, policy) = (self.host.host.clone(), policy.clone());
        let units = self.settings.kubelet_units.clone();
        blocking(move || kubelet::observe(&host, &policy, &units, &k3s)).await
    }

    /// SPDK runs without it, so what keeps it off refuses no start.
    async fn isolation(&self, order: &Order) -> Result<Standing, Obstacle> {
        let cores = match self.cores(order) {
            Ok(cores) => cores,
            Err(obstacle) => return Standing::despite(obstacle, true),
        };
        let (host, wanted) = (self.host.host.clone(), cores.clone());
        let missing = format!("CPUs {cores} are not isolated");
        if self.settings.uses_machine_pool {
            let seen = match isolation::is_in_effect(&host, &cores) {
                Ok(true) => Seen::Right,
                Ok(false) => Seen::Wrong { summary: missing, works: false },
                Err(_) => Seen::Unknown,
            };
            return Pool::new(self, order, Goal::Isolation(cores), seen).observe().await;
        }
        Ok(match blocking(move || isolation::observe(&host, &wanted)).await {
            Ok(Isolation::InEffect) => Standing::Right(format!("CPUs {cores} are isolated")),
            Ok(Isolation::EndsWithReboot) => Standing::Tolerated {
                summary: format!("CPUs {cores} are isolated only until the next boot"),
                fix: format!("give the boot loader `{}`", isolation::arguments(&cores).join(" ")),
            },
            Ok(Isolation::AwaitsReboot) => Standing::Tolerated {
                summary: format!(
                    "a reboot is pending: CPUs {cores} are isolated from the next boot"
                ),
                fix: "shut the worker's storage nodes down, and reboot it".into(),
            },
            Ok(Isolation::Missing(change)) => Standing::Drifted {
                summary: format!("{missing}, nor will they be after a reboot"),
                change: Change::Boot(change),
            },
            Err(obstacle) => return Standing::despite(obstacle, true),
        })
    }

    fn cores(&self, order: &Order) -> Result<CpuList, Obstacle> {
        let cores = CpuList::parse(&cpus::ranges(&order.isolated_cores)).map_err(|_| {
            let problem = "CORE_ISOLATION is set, but there is no config with isolated_cores";
            Obstacle::new(problem, "run `spdk-agent configure`, or unset CORE_ISOLATION")
        })?;
        cores.count_others(&self.host.host, "the config's isolated_cores").map(|_| cores)
    }
}
