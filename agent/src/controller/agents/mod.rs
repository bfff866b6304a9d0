//! Watches the agents' Leases, for silence and for shared host NQNs.
//!
//! Watches put the little that we need into the [`Fleet`]. Each worker has a future of its own, which
//! only its own news wakes. So a renewal costs the same in any cluster, and no agent waits for a pass.

mod fleet;
mod follow_up;
mod health_port;
mod membership;
mod mirror;
mod nqn;
mod silence;
mod steps;

use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::Config;

use self::fleet::{Facts, Fleet, NodeFacts};
use self::mirror::{ControllersPart, Shown};
use self::silence::Heartbeat;
use super::Leadership;
use super::keys::Requirement;
use crate::base::settings::{Setting, Settings, Sources};
use crate::k8s::client::names;
use crate::k8s::client::request::Failure;
use crate::k8s::client::watch::{self, Change};

const RETRY_DELAY: Setting = Setting::value(
    "agent-retry-delay",
    "TIME",
    "Wait before the first try at a silent agent's health port; it doubles for the other two",
)
.default("5");
const STORAGE_SELECTOR: Setting = Setting::value(
    "storage-selector",
    "LABELS",
    "The labels of a storage worker. An unreachable one keeps its DNS record while it has them",
)
.default("io.simplyblock.storagenodeset");

pub struct AgentSettings {
    retry_delay: Duration,
    storage_selector: Vec<Requirement>,
}

impl Settings for AgentSettings {
    fn read(sources: &mut Sources) -> Self {
        Self {
            retry_delay: sources.get(&RETRY_DELAY),
            storage_selector: sources.get(&STORAGE_SELECTOR),
        }
    }
}

/// What the futures of all workers share.
struct Context<'a> {
    leadership: &'a Leadership<'a>,
    settings: &'a AgentSettings,
    fleet: Fleet,
    steps: follow_up::Lanes,
    reports: mirror::Lanes,
}

pub(super) async fn run(leadership: &Leadership<'_>, settings: &AgentSettings) -> Infallible {
    let (fleet, newcomers) = Fleet::new();
    let (steps, reports) = Default::default();
    let context = &Context { leadership, settings, fleet, steps, reports };
    let workers = newcomers.for_each_concurrent(None, |member| async move {
        tokio::select! {
            () = follow_up::run(context, &member) => {}
            never = mirror::run(context, &member) => match never {},
        }
    });
    tokio::select! {
        never = context.follow_nodes() => never,
        never = context.follow_leases() => never,
        never = context.follow_storage_agents() => never,
        never = nqn::report(leadership, &context.fleet) => never,
        () = workers => std::future::pending().await,
    }
}

impl Context<'_> {
    async fn follow_nodes(&self) -> Infallible {
        // A Node's status is most of it, and is read afresh for the steps that need it.
        let api = self.leadership.connection.all::<PartialObjectMeta<Node>>();
        let project = |node: PartialObjectMeta<Node>| {
            let facts = NodeFacts {
                uid: node.uid(),
                is_selected: membership::is_selected(&self.settings.storage_selector, &node),
                nqn: nqn::of(&node, nqn::PLUGIN_ANNOTATION),
            };
            (node.name_any(), facts)
        };
        watch::follow_changes("nodes", api, Config::default(), project, |read| {
            self.take_in("nodes", read, |facts, node| facts.node = node);
        })
        .await
    }

    async fn follow_leases(&self) -> Infallible {
        let ours = format!("{}={}", names::LEASE_MANAGER_LABEL, names::MANAGER);
        let (api, ours) =
            (self.leadership.connection.namespaced(), Config::default().labels(&ours));
        let project = |lease: Lease| {
            let nqn = nqn::of(&lease, names::HOST_NQN_ANNOTATION);
            (lease.name_any(), (Heartbeat::of(&lease), nqn))
        };
        watch::follow_changes("leases", api, ours, project, |read| {
            self.take_in("leases", read, Facts::set_lease);
        })
        .await
    }

    /// They only show what we find, so neither the steps nor our readiness depend on them.
    async fn follow_storage_agents(&self) -> Infallible {
        let api = self.leadership.connection.namespaced::<ControllersPart>();
        let project = |object: ControllersPart| (object.name_any(), Shown::of(object));
        watch::follow_optional("storageagents", api, Config::default(), project, |read| {
            let change = read.unwrap_or_else(|_| Change::Listed(Default::default()));
            self.fleet.apply(change, |facts, shown| facts.shown = shown);
        })
        .await
    }

    /// Takes in the news of one of the watches that the steps depend on.
    fn take_in<T>(
        &self,
        what: &'static str,
        read: Result<Change<String, T>, &Failure>,
        set: impl Fn(&mut Facts, Option<T>),
    ) {
        let health = read.map(|change| self.fleet.apply(change, set));
        self.fleet.set_watch(what, health.is_ok());
        let health = health.map_err(|failure| format!("cannot watch {what}: {failure}"));
        self.leadership.status.set_health(what, health);
    }
}
