//! The ops port: metrics, health and status. It is plain HTTP, since the kubelet has no certificate.

use hyper::{Method, StatusCode};

use crate::health::Readiness;
use crate::http::{self, Handler, HangUp, Peer, Request, Response};
use crate::instances::Instances;
use crate::metrics::Metrics;
use crate::settings::Setting;
use crate::status::Status;

pub const OPS_PORT: Setting =
    Setting::value("ops-port", "PORT", "Port for metrics, health and status").default("9422");

pub struct Ops {
    pub instances: Instances,
    pub readiness: Readiness,
    pub metrics: Metrics,
}

impl Handler for Ops {
    async fn handle(&self, request: Request, _: &Peer) -> Result<Response, HangUp> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Ok(http::text(
                StatusCode::METHOD_NOT_ALLOWED,
                "this is the ops port, which takes only GET",
            ));
        }
        Ok(match request.uri().path().trim_end_matches('/') {
            "/livez" => verdict(Ok(())),
            "/readyz" => verdict(self.readiness.check().map_err(Into::into)),
            "/metrics" => self.metrics.page(),
            "/status" => http::json(StatusCode::OK, &Status::of(&self.instances)),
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
    fn instance_readiness(&self, port: &str) -> Response {
        let Some(instance) = port.parse().ok().and_then(|port| self.instances.get(port)) else {
            return http::text(StatusCode::NOT_FOUND, "no instance has that port");
        };
        let health = instance.check().map_err(|cause| format!("instance {port} is {cause}"));
        verdict(self.readiness.check().map_err(String::from).and(health))
    }
}

fn verdict(check: Result<(), String>) -> Response {
    match check {
        Ok(()) => http::text(StatusCode::OK, "ok"),
        Err(cause) => http::text(StatusCode::SERVICE_UNAVAILABLE, &format!("not ready: {cause}")),
    }
}
