//! Takes one HTTP request to SPDK and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hyper::body::Body;
use hyper::header::{ACCEPT, AUTHORIZATION};
use hyper::{HeaderMap, Method, StatusCode};
use spdk_client::{CallOptions, Error, NotSent, Request as Call, is_provably_dead};
use tracing::Instrument;

use super::classes::Classifier;
use super::failure::{Refusal, cutoff_failure};
use super::request_memory::RequestMemory;
use crate::base::http::{
    self, BodyError, Cutoff, Handler, HangUp, Peer, Problem, Request, Response,
};
use crate::base::metrics::Metrics;
use crate::instances::{CallLog, Failure, Instance, State, label_for};

const JSON: &str = "application/json";
const METRICS_PATH: &str = "/_meta/metrics";
const TIMEOUT_HEADER: &str = "x-rpc-timeout";
/// The calls by which simplyblock's two-node arbiter learns that SPDK is dead.
const ARBITER_METHODS: [&str; 2] = ["jc_lease_renew", "jc_ha_status"];
/// A body may exceed SPDK's limit by the byte order mark that we drop.
const BYTE_ORDER_MARK: usize = '\u{feff}'.len_utf8();
/// What TLS and the kernel hold for a caller that stops reading, even of a reply that it shares.
const READER_OVERHEAD: usize = 96 * 1024;

pub(super) struct RpcHandler {
    pub instance: Arc<Instance>,
    pub timeout_margin: f64,
    pub classifier: Classifier,
    pub request_memory: RequestMemory,
    pub metrics: Metrics,
}

impl Handler for RpcHandler {
    async fn handle(&self, request: Request, peer: &Peer) -> Result<Response, HangUp> {
        let wants_problems = wants_problems(request.headers());
        let answer = match *request.method() {
            Method::POST => {
                let span = tracing::debug_span!("request", caller = %peer.address);
                self.post(request, peer).instrument(span).await
            }
            Method::GET if request.uri().path() == METRICS_PATH => Ok(self.metrics.page()),
            // As with simplyblock's proxy, this says only that the port is open.
            Method::HEAD => Ok(http::respond(StatusCode::OK, JSON, "")),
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
        let arrived = Instant::now();
        let Instance { spec, client, calls, .. } = &*self.instance;
        let (head, body) = request.into_parts();
        if !head
            .headers
            .get(AUTHORIZATION)
            .is_some_and(|header| spec.credentials.accept(header.as_bytes()))
        {
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "unauthorized",
                "wrong or missing Basic credentials",
            ));
        }
        peer.trust();

        let (limit, asked) = (client.limits().bytes, asked_timeout(&head.headers));
        let longest = limit.saturating_add(BYTE_ORDER_MARK);
        let room = match body.size_hint().exact().map(usize::try_from) {
            Some(Ok(length)) if length <= longest => {
                self.request_memory.for_body(length, self.classifier.is_urgent(asked))
            }
            // It is refused unread.
            Some(_) => self.request_memory.for_body(0, false),
            // A chunked body may be a small, reserved call.
            None => self.request_memory.for_body(longest, true),
        }?;
        let body = peer.read_body(body, longest).await.map_err(|error| match error {
            BodyError::TooLarge(_) => BodyError::TooLarge(limit),
            other => other,
        })?;
        let spent = arrived.elapsed();
        calls.body_read(spent);
        let call = Call::parse(body)?;

        let (send_within, reply_within) =
            timeouts(asked, client.config().timeout, self.timeout_margin);
        let mut options = CallOptions::within(send_within.saturating_sub(spent));
        options.reply_within = reply_within.saturating_sub(spent);
        options.class = self.classifier.classify(&call, asked);
        let _memory = (self.request_memory.for_call(room, &call, options.class.lane))
            .map_err(|refusal| refusal.of_method(call.method()))?;
        match self.forward(&call, options, peer).await {
            Ok(response) => Ok(response),
            Err(error) => Err(self.explain(&call, error).await.of_method(call.method())),
        }
    }

    async fn forward(
        &self,
        call: &Call,
        options: CallOptions<'_>,
        peer: &Peer,
    ) -> Result<Response, Error> {
        let Instance { client, calls, .. } = &*self.instance;
        let mut departure = Departure { calls, call: Some(call), sent: &AtomicBool::new(false) };
        let sent = departure.sent;
        let still_wanted = || {
            let is_wanted = !peer.has_hung_up();
            sent.store(is_wanted, Ordering::Relaxed);
            is_wanted
        };
        let mut options = options;
        options.still_wanted = &still_wanted;

        let response = if call.is_notification() {
            client.notify(call, options).await.map_err(Error::from).map(|()| {
                calls.count("notified");
                http::respond(StatusCode::NO_CONTENT, JSON, "")
            })
        } else {
            self.call(call, options).await
        };
        departure.call = None;
        response
    }

    async fn call(&self, call: &Call, options: CallOptions<'_>) -> Result<Response, Error> {
        let Instance { client, calls, .. } = &*self.instance;
        let reply = client.call_with(call, options).await?;
        let spent = reply.queue_time() + reply.response_time();
        let patience = options.reply_within.saturating_sub(spent);
        let (memory, body) = (&client.config().memory, reply.clone().into_bytes());
        let body = memory.admit_reader(body, READER_OVERHEAD, patience).await?;
        calls.answered(call.method(), &reply);
        Ok(http::respond(StatusCode::OK, JSON, body))
    }

    async fn explain(&self, call: &Call, error: Error) -> Refusal {
        let is_dead = matches!(error, Error::NotSent(NotSent::Unreachable(_)))
            && ARBITER_METHODS.contains(&&**call.method())
            && self.instance.state() == State::Crashed
            && is_provably_dead(&self.instance.spec.socket).await;
        if is_dead { Refusal::spdk_is_dead() } else { error.into() }
    }
}

/// Records a call whose future is dropped, which is how we learn that its caller has left.
struct Departure<'a> {
    calls: &'a CallLog,
    call: Option<&'a Call>,
    sent: &'a AtomicBool,
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.call {
            self.calls.failed(&Failure {
                method: Some(label_for(call.method()).to_owned()),
                reason: "caller_left",
                detail: "the caller hung up before the reply".into(),
                sent: self.sent.load(Ordering::Relaxed),
            });
        }
    }
}

/// The client can send `None`, so an unreadable timeout is no error.
fn asked_timeout(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(TIMEOUT_HEADER)?.to_str().ok()?.trim().parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero())
}

/// How long a call may wait to be sent, and how long for its reply.
fn timeouts(asked: Option<Duration>, longest: Duration, margin: f64) -> (Duration, Duration) {
    let Some(asked) = asked else { return (longest, longest) };
    let reply = Duration::try_from_secs_f64(asked.as_secs_f64() * margin)
        .map_or(longest, |time| time.min(longest));
    (asked.min(reply), reply)
}

fn wants_problems(headers: &HeaderMap) -> bool {
    let ranges = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let mut types = ranges.flat_map(|value| value.split([',', ';']));
    types.any(|media_type| media_type.trim().eq_ignore_ascii_case(Problem::CONTENT_TYPE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sent_call_gets_the_margin_and_nothing_exceeds_the_longest_wait() {
        let seconds = |header: &str| {
            let headers =
                HeaderMap::from_iter([(TIMEOUT_HEADER.parse().unwrap(), header.parse().unwrap())]);
            let (send, reply) = timeouts(asked_timeout(&headers), Duration::from_secs(300), 2.0);
            (send.as_secs_f64(), reply.as_secs_f64())
        };
        assert_eq!(seconds("0.2"), (0.2, 0.4));
        assert_eq!(seconds("180"), (180.0, 300.0));
        for header in ["600", "None", "0", "-1", "nan", "inf", "1e300", ""] {
            assert_eq!(seconds(header), (300.0, 300.0), "{header}");
        }
    }
}
