//! The ops port: metrics, health and status. The kubelet's probes always work in plain HTTP.

pub mod access;
pub mod client;
pub mod maintenance;
pub mod spdk_metrics;
pub mod status;

use std::sync::Arc;

use hyper::header::HeaderValue;
use hyper::{Method, StatusCode};
use tokio::sync::watch;

use crate::api::ops::access::Access;
use crate::api::ops::maintenance::{Maintenance, Obstacle, Verdict};
use crate::api::ops::spdk_metrics::SpdkMetrics;
use crate::api::ops::status::Status;
use crate::base::health::{Finding, Readiness};
use crate::base::http::{self, Handler, HangUp, Peer, Request, Response};
use crate::base::metrics::Metrics;
use crate::base::settings::Setting;
use crate::base::tasks;
use crate::drive_health;
use crate::host::vdo::Monitor;
use crate::instances::{Instance, Instances};

pub const OPS_PORT: Setting =
    Setting::value("ops-port", "PORT", "Port for metrics, health and status").default("9422");

pub struct Ops {
    pub instances: Instances,
    pub readiness: Readiness,
    pub metrics: Metrics,
    pub spdk_metrics: SpdkMetrics,
    pub probe_only: bool,
    pub access: Access,
    pub vdo: Option<Arc<Monitor>>,
    pub worker: WorkerView,
}

/// What only `run` knows.
#[derive(Clone, Default)]
pub struct WorkerView {
    /// Whether the host fits the config of its slots.
    pub config: Option<watch::Receiver<Finding>>,
    pub drives: Arc<drive_health::Monitor>,
    pub maintenance: Option<Arc<Maintenance>>,
}

impl Handler for Ops {
    const IS_TLS_OPTIONAL: bool = true;

    async fn handle(&self, request: Request, peer: &Peer) -> Result<Response, HangUp> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Ok(http::text(
                StatusCode::METHOD_NOT_ALLOWED,
                "this is the ops port, which takes only GET",
            ));
        }
        let admit =
            |needs_all| self.access.admit(request.headers(), peer, &self.instances, needs_all);
        Ok(match request.uri().path().trim_end_matches('/') {
            "/livez" => self.liveness(),
            "/readyz" => verdict(self.readiness.check().map_err(Into::into)),
            "/metrics" => match admit(true).await {
                Ok(_) => self.metrics_page().await,
                Err(refusal) => refusal,
            },
            "/status" => match admit(false).await {
                Ok(shown) => http::json(StatusCode::OK, &self.status(shown).await),
                Err(refusal) => refusal,
            },
            "/maintenance" => match admit(true).await {
                Ok(_) => http::json(StatusCode::OK, &self.maintenance().await),
                Err(refusal) => refusal,
            },
            path => match path.strip_prefix("/readyz/") {
                Some(port) => self.instance_readiness(port),
                None => http::text(
                    StatusCode::NOT_FOUND,
                    "try /livez, /readyz, /readyz/<port>, /metrics, /status or /maintenance",
                ),
            },
        })
    }
}

impl Ops {
    fn liveness(&self) -> Response {
        let mut response = liveness();
        if self.probe_only {
            response
                .headers_mut()
                .insert("spdk-agent-mode", HeaderValue::from_static("probe-only"));
        }
        response
    }

    async fn metrics_page(&self) -> Response {
        let figures = self.spdk_metrics.collect(&self.instances).await;
        self.metrics.shared_page(figures.map(|figures| Arc::new(figures) as _)).await
    }

    async fn status(&self, shown: Vec<Arc<Instance>>) -> Status {
        let (instances, monitor) = (self.instances.clone(), self.vdo.clone());
        let config = self.worker.config.as_ref().map(|finding| finding.borrow().clone());
        let drives = self.worker.drives.drives().unwrap_or_default();
        let is_file_bad = self.access.users.is_file_bad();
        tasks::blocking(move || {
            let vdo = monitor.map(|it| it.report());
            Status::of(&instances, &shown, vdo, config, &drives, is_file_bad)
        })
        .await
    }

    async fn maintenance(&self) -> Verdict {
        match &self.worker.maintenance {
            Some(maintenance) => maintenance.check(&self.instances).await,
            None => {
                vec![Obstacle::unknown(None, "only `spdk-agent run` sees the whole worker")].into()
            }
        }
    }

    fn instance_readiness(&self, port: &str) -> Response {
        let Some(instance) = port.parse().ok().and_then(|port| self.instances.get(port)) else {
            return http::text(StatusCode::NOT_FOUND, "no instance has that port");
        };
        let health = instance.check().map_err(|cause| format!("instance {port} is {cause}"));
        verdict(self.readiness.check().map_err(String::from).and(health))
    }
}

pub fn liveness() -> Response {
    match tasks::check() {
        Ok(()) => verdict(Ok(())),
        Err(cause) => http::text(StatusCode::SERVICE_UNAVAILABLE, &format!("not live: {cause}")),
    }
}

pub fn verdict(check: Result<(), String>) -> Response {
    match check {
        Ok(()) => http::text(StatusCode::OK, "ok"),
        Err(cause) => http::text(StatusCode::SERVICE_UNAVAILABLE, &format!("not ready: {cause}")),
    }
}
