//! The ops port: metrics, health and status. The kubelet's probes always work in plain HTTP.

pub mod access;
pub mod client;
pub mod spdk_metrics;
pub mod status;

use std::sync::Arc;

use futures::future::OptionFuture;
use hyper::header::HeaderValue;
use hyper::{Method, StatusCode};

use crate::api::ops::access::Access;
use crate::api::ops::spdk_metrics::SpdkMetrics;
use crate::api::ops::status::Status;
use crate::base::health::Readiness;
use crate::base::http::{self, Handler, HangUp, Peer, Request, Response};
use crate::base::metrics::Metrics;
use crate::base::settings::Setting;
use crate::base::tasks;
use crate::host::vdo::Monitor;
use crate::instances::Instances;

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
                Ok(shown) => {
                    let monitor = self.vdo.clone();
                    let vdo =
                        OptionFuture::from(monitor.map(|it| tasks::blocking(move || it.report())));
                    let vdo = vdo.await.and_then(Result::ok);
                    http::json(
                        StatusCode::OK,
                        &Status { vdo, ..Status::of(&self.instances, &shown) },
                    )
                }
                Err(refusal) => refusal,
            },
            path => match path.strip_prefix("/readyz/") {
                Some(port) => self.instance_readiness(port),
                None => http::text(
                    StatusCode::NOT_FOUND,
                    "try /livez, /readyz, /readyz/<port>, /metrics or /status",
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
