//! Takes one HTTP request: who sends it, and what it asks for.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::header::ACCEPT;
use hyper::{HeaderMap, Method, StatusCode};
use serde_json::json;
use spdk_client::{Batch, CallInfo, InvalidRequest, Limits, Request as Call};
use tracing::Instrument;

use super::classes::Classifier;
use super::failure::{Refusal, cutoff_failure};
use super::request_memory::{BodyRoom, RequestMemory};
use super::visit::Visit;
use crate::base::http::{
    self, BodyError, Cutoff, Handler, HangUp, Peer, Problem, Request, Response,
};
use crate::base::metrics::Metrics;
use crate::gateway::{Audit, Directory};
use crate::instances::{Instance, label_for};

pub(super) const JSON: &str = "application/json";
const METRICS_PATH: &str = "/_meta/metrics";
const CALLS_PATH: &str = "/_meta/calls";
/// A body may exceed SPDK's limit by the byte order mark that we drop.
const BYTE_ORDER_MARK: usize = '\u{feff}'.len_utf8();

pub(super) struct RpcHandler {
    pub instance: Arc<Instance>,
    pub timeout_margin: f64,
    pub classifier: Classifier,
    pub request_memory: RequestMemory,
    pub metrics: Metrics,
    pub users: Arc<Directory>,
    pub audit: Audit,
}

impl Handler for RpcHandler {
    const REPLY_TO_BARE_JSON: Option<&str> = Some(concat!(
        r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32600,"message":"This is spdk-agent's HTTP port. "#,
        r#"Run `spdk-agent connect --url URL --socket PATH`, and point this tool at that socket."}}"#,
        "\n",
    ));

    async fn handle(&self, request: Request, peer: &Peer) -> Result<Response, HangUp> {
        let wants_problems = wants_problems(request.headers());
        let answer = match (request.method(), request.uri().path()) {
            (&Method::POST, _) => {
                let span = tracing::debug_span!("request", caller = %peer.address);
                self.post(request, peer).instrument(span).await
            }
            (&Method::GET, METRICS_PATH) => Ok(self.metrics.page()),
            (&Method::GET, CALLS_PATH) => self.calls(request.headers(), peer).await,
            // As with simplyblock's proxy, this says only that the port is open.
            (&Method::HEAD, _) => Ok(http::respond(StatusCode::OK, JSON, "")),
            _ => Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "bad_method",
                "send JSON-RPC calls by POST",
            )),
        };
        answer.or_else(|refusal| {
            self.instance.calls.failed(&refusal.failure);
            refusal.into_response(wants_problems)
        })
    }

    fn cut_off(&self, reason: Cutoff) {
        self.instance.calls.failed(&cutoff_failure(reason));
    }
}

impl RpcHandler {
    async fn post(&self, request: Request, peer: &Peer) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let visit = Visit::admit(self, &head.headers, peer).await?;
        let (room, body) = self.read(&visit, body).await.map_err(|it| visit.refuse(None, it))?;
        let call = match Call::parse(body.clone()) {
            Err(InvalidRequest::Batch) if let Some(batch) = Batch::split(&body) => {
                return visit.run_batch(&batch, room).await;
            }
            call => call.map_err(|error| visit.refuse(None, error.into()))?,
        };
        drop(body);
        visit.judge(&call).map_err(|refusal| visit.refuse(Some(&call), refusal))?;
        Ok(match visit.run(&call, Some(room)).await? {
            Some(reply) => http::respond(StatusCode::OK, JSON, reply),
            None => http::respond(StatusCode::NO_CONTENT, JSON, ""),
        })
    }

    /// Only a batch may be larger than SPDK takes, and only if it states its length.
    async fn read(&self, visit: &Visit<'_>, body: Incoming) -> Result<(BodyRoom, Bytes), Refusal> {
        let limit = self.instance.client.limits().bytes;
        let [single, batch] =
            [limit, limit.max(Limits::MODERN.bytes)].map(|it| it.saturating_add(BYTE_ORDER_MARK));
        let (room, longest) = match body.size_hint().exact().map(usize::try_from) {
            Some(Ok(length)) if length <= batch => {
                let may_be_urgent = length <= single && self.classifier.is_urgent(visit.timeout);
                (self.request_memory.for_body(length, may_be_urgent), batch)
            }
            // It is refused unread.
            Some(_) => (self.request_memory.for_body(0, false), single),
            // A chunked body may be a small, reserved call.
            None => (self.request_memory.for_body(single, true), single),
        };
        let room = room?;
        let body = visit.peer.read_body(body, longest).await.map_err(|error| match error {
            BodyError::TooLarge(_) => BodyError::TooLarge(limit),
            other => other,
        })?;
        if body.len() > single && Batch::split(&body).is_none() {
            return Err(BodyError::TooLarge(limit).into());
        }
        self.instance.calls.body_read(visit.arrived.elapsed());
        Ok((room, body))
    }

    /// The calls in flight, for any caller that may use the instance.
    async fn calls(&self, headers: &HeaderMap, peer: &Peer) -> Result<Response, Refusal> {
        let visit = Visit::admit(self, headers, peer).await?;
        visit.judge_instance().map_err(|refusal| visit.refuse(None, refusal))?;
        let describe = |call: CallInfo| {
            let (method, age) = (label_for(&call.method), call.age.as_millis() as f64 / 1000.0);
            json!({"method": method, "stage": call.stage, "lane": call.lane, "age_seconds": age})
        };
        let calls = Vec::from_iter(self.instance.client.snapshot().calls.into_iter().map(describe));
        Ok(http::json(StatusCode::OK, &json!({"calls": calls})))
    }
}

fn wants_problems(headers: &HeaderMap) -> bool {
    let ranges = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let mut types = ranges.flat_map(|value| value.split([',', ';']));
    types.any(|media_type| media_type.trim().eq_ignore_ascii_case(Problem::CONTENT_TYPE))
}
