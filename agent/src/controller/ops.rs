//! The controller's own health and metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::ConstCounter;

use crate::api::ops::{liveness, verdict};
use crate::base::http::{self, Handler, HangUp, Peer, Request, Response};
use crate::base::metrics::{Metrics, Scrape, Source};

/// What the leader has found. A standby knows none of it.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    /// By Node.
    pub agents: BTreeMap<String, &'static str>,
    /// The Nodes of each host NQN that has several.
    pub shared_nqns: BTreeMap<String, Vec<String>>,
    /// How many claims the last scan left in each state.
    pub claims: BTreeMap<&'static str, u32>,
    /// For each part of the work that has been tried, what keeps it from being done.
    pub parts: BTreeMap<&'static str, Result<(), String>>,
}

#[derive(Clone, Default)]
struct Figures {
    /// `None` on a standby.
    findings: Option<Findings>,
    events: BTreeMap<String, u64>,
}

/// What the leader has found, for the ops port to show. Clones share it.
#[derive(Clone, Default)]
pub struct SharedStatus(Arc<Mutex<Figures>>);

/// Shows us as the leader until it is dropped.
pub struct Leading<'a>(&'a SharedStatus);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.0.lock().findings = None;
    }
}

impl SharedStatus {
    pub fn lead(&self) -> Leading<'_> {
        self.0.lock().findings = Some(Findings::default());
        Leading(self)
    }

    pub fn post(&self, change: impl FnOnce(&mut Findings)) {
        self.0.lock().findings.as_mut().map(change);
    }

    pub fn set_health(&self, part: &'static str, health: Result<(), String>) {
        self.post(|findings| drop(findings.parts.insert(part, health)));
    }

    pub fn count_event(&self, reason: &str) {
        *self.0.lock().events.entry(reason.to_owned()).or_default() += 1;
    }

    /// A standby is ready, or no rolling update would ever end.
    fn readiness(&self) -> Result<(), String> {
        let figures = self.0.lock();
        let parts = figures.findings.iter().flat_map(|findings| findings.parts.values());
        let causes: Vec<_> = parts.filter_map(|health| health.clone().err()).collect();
        if causes.is_empty() { Ok(()) } else { Err(causes.join("; ")) }
    }
}

impl Source for SharedStatus {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let Figures { findings, events } = self.0.lock().clone();
        scrape.gauges(
            "spdk_agent_controller_leader",
            "Whether this controller is the one that acts.",
            [(Vec::new(), findings.is_some().into())],
        )?;
        let Findings { agents, shared_nqns, claims, parts } = findings.unwrap_or_default();
        scrape.gauges(
            "spdk_agent_controller_part_ready",
            "Whether a part of the work has all that it needs.",
            (parts.into_iter())
                .map(|(part, health)| (vec![("part", part.into())], health.is_ok().into())),
        )?;
        scrape.gauges(
            "spdk_agent_controller_agent_state",
            "The state of each agent that has a Lease.",
            (agents.into_iter())
                .map(|(node, state)| (vec![("node", node), ("state", state.into())], 1.0)),
        )?;
        scrape.gauges(
            "spdk_agent_controller_duplicate_host_nqn",
            "A Node whose host NQN another Node has too.",
            shared_nqns.iter().flat_map(|(nqn, nodes)| {
                nodes.iter().map(|node| (vec![("nqn", nqn.clone()), ("node", node.clone())], 1.0))
            }),
        )?;
        scrape.gauges(
            "spdk_agent_controller_claims",
            "Claims on a Node that is not ready, by what they wait for.",
            claims.into_iter().map(|(state, count)| (vec![("state", state.into())], count.into())),
        )?;
        scrape.family(
            "spdk_agent_controller_events",
            "Steps taken and decisions announced.",
            (events.into_iter())
                .map(|(reason, count)| (vec![("reason", reason)], ConstCounter::new(count))),
        )
    }
}

pub struct Ops {
    status: SharedStatus,
    metrics: Metrics,
}

impl Ops {
    pub fn new(status: &SharedStatus) -> Self {
        let metrics = Metrics::default();
        metrics.add(Arc::new(status.clone()));
        Self { status: status.clone(), metrics }
    }
}

impl Handler for Ops {
    async fn handle(&self, request: Request, _: &Peer) -> Result<Response, HangUp> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        Ok(match request.uri().path().trim_end_matches('/') {
            _ if !is_read => http::text(StatusCode::METHOD_NOT_ALLOWED, "this port takes only GET"),
            "/livez" => liveness(),
            "/readyz" => verdict(self.status.readiness()),
            "/metrics" => self.metrics.page(),
            _ => http::text(StatusCode::NOT_FOUND, "try /livez, /readyz or /metrics"),
        })
    }
}
