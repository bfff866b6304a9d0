//! Watches the agents' Leases, for silence and for shared host NQNs.

mod health_port;
mod membership;
mod nqn;
mod silence;
mod steps;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};

use self::steps::Agent;
use super::Leadership;
use super::keys::Requirement;
use super::reporter::RepeatFilter;
use crate::base::settings::{Setting, Settings, Sources};
use crate::k8s::client::names;
use crate::k8s::client::watch::{self, Watchable};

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

/// So that a rack's worth of dead workers does not take a timeout each.
const AGENTS_AT_ONCE: usize = 32;
/// Gathers the renewals of a large cluster into fewer reconciles.
const PASS_GAP: Duration = Duration::from_millis(100);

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

/// `None` is unknown.
#[derive(Clone, Default)]
struct View {
    nodes: Option<Vec<Node>>,
    leases: Option<Vec<Lease>>,
}

pub(super) async fn run(leadership: &Leadership<'_>, settings: &AgentSettings) -> Infallible {
    let view = Sender::new(View::default());
    let mut views = view.subscribe();
    let reconciles = async {
        let mut known_agents = KnownAgents::default();
        loop {
            let mut rest = leadership.rescan_interval;
            let current = views.borrow_and_update().clone();
            if let View { nodes: Some(nodes), leases: Some(leases) } = current {
                known_agents.report_nqns(leadership, &nodes, &leases).await;
                rest = known_agents.reconcile(leadership, settings, &nodes, &leases).await;
            }
            let _ = timeout(rest, views.changed()).await;
            sleep(PASS_GAP).await;
        }
    };
    let ours = format!("{}={}", names::LEASE_MANAGER_LABEL, names::MANAGER);
    let (all, ours) = (Config::default(), Config::default().labels(&ours));
    let (nodes, leases) = (leadership.connection.all(), leadership.connection.namespaced());
    tokio::select! {
        never = follow(leadership, "nodes", nodes, all, |all| view.send_modify(|it| it.nodes = all)) => never,
        never = follow(leadership, "leases", leases, ours, |all| view.send_modify(|it| it.leases = all)) => never,
        never = reconciles => never,
    }
}

async fn follow<K: Watchable>(
    leadership: &Leadership<'_>,
    what: &'static str,
    api: Api<K>,
    selection: Config,
    publish: impl Fn(Option<Vec<K>>),
) -> Infallible {
    watch::follow(what, api, selection, |read| {
        let health = read.as_ref().map(drop);
        leadership
            .status
            .set_health(what, health.map_err(|it| format!("cannot watch {what}: {it}")));
        publish(read.ok());
    })
    .await
}

#[derive(Default)]
struct KnownAgents {
    /// By the uid of their Leases.
    agents: HashMap<Option<String>, Agent>,
    repeats: RepeatFilter,
}

impl KnownAgents {
    /// Takes the steps that are due, and says when to come back.
    async fn reconcile(
        &mut self,
        leadership: &Leadership<'_>,
        settings: &AgentSettings,
        nodes: &[Node],
        leases: &[Lease],
    ) -> Duration {
        let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.name_any(), node)).collect();
        let mut known = std::mem::take(&mut self.agents);
        // The garbage collector sees to a Lease whose Node is gone.
        let visits = leases.iter().filter_map(|lease| {
            let node = *nodes.get(&lease.name_any())?;
            let mut agent = known.remove(&lease.uid()).unwrap_or_default();
            Some(
                async move { (lease, agent.visit(leadership, settings, lease, node).await, agent) },
            )
        });
        let visited: Vec<_> = stream::iter(visits).buffer_unordered(AGENTS_AT_ONCE).collect().await;

        let (mut states, mut rest) = (BTreeMap::new(), leadership.rescan_interval);
        for (lease, (state, due), agent) in visited {
            states.insert(lease.name_any(), state);
            rest = rest.min(due.duration_since(Timestamp::now()).try_into().unwrap_or_default());
            self.agents.insert(lease.uid(), agent);
        }
        leadership.status.post(|findings| findings.agents = states);
        rest
    }

    async fn report_nqns(&mut self, leadership: &Leadership<'_>, nodes: &[Node], leases: &[Lease]) {
        let shared = nqn::shared(nodes, leases);
        leadership.status.post(|findings| findings.shared_nqns.clone_from(&shared));
        for (nqn, names) in &shared {
            let note = nqn::note(nqn, names);
            for node in nodes.iter().filter(|node| names.contains(&node.name_any())) {
                if self.repeats.is_new(&node.object_ref(&()), &note) {
                    leadership.reporter.announce(node.object_ref(&()), note.clone()).await;
                }
            }
        }
        self.repeats.end_pass();
    }
}
