//! From a request to a route's answer.

use std::sync::Arc;

use futures::FutureExt;

use super::access::Access;
use super::answer::{self, Answer, Error};
use super::arguments::Arguments;
use super::audit::{Audit, shortened};
use super::metrics::Requests;
use super::routes::{Effect, Route};
use super::worker::Worker;
use crate::daemon::Gate;
use crate::http::{BodyError, Cutoff, Handler, HangUp, Peer, Request, Response};

const MAX_BODY: usize = 1 << 20;

pub struct NodeApi {
    pub worker: Arc<Worker>,
    pub access: Access,
    pub gate: Gate,
    pub requests: Arc<Requests>,
}

impl Handler for NodeApi {
    async fn handle(&self, request: Request, peer: &Peer) -> Result<Response, HangUp> {
        let answer = match Route::at(request.uri().path()) {
            Some(route) if route.effect == Effect::Changes => {
                self.change(route, request, peer).await
            }
            Some(route) => {
                let answer = self.read(route, request, peer).await;
                note_reading(route, peer, &answer);
                self.requests.count(Some(route.name), answer::outcome(&answer));
                answer
            }
            None => {
                let answer = self.admit(peer).and(Err(Error::NoRoute));
                self.requests.count(None, answer::outcome(&answer));
                answer
            }
        };
        Ok(answer::respond(answer))
    }

    fn cut_off(&self, reason: Cutoff) {
        let is_handshake = matches!(reason, Cutoff::HandshakeFailed(_));
        self.requests.count(None, if is_handshake { "handshake_failed" } else { "cut_off" });
    }
}

impl NodeApi {
    async fn read(&self, route: &Route, request: Request, peer: &Peer) -> Answer {
        let handed_over = handed_over(&request);
        let arguments = self.arguments(route, request, peer).await?;
        // It must not wait for a handover to end, nor answer from what we knew before one.
        if route.effect == Effect::ReadsInstances
            && matches!(self.gate.enter().now_or_never(), Some(None))
        {
            return Err(handed_over);
        }
        (route.serve)(&self.worker, &arguments).await
    }

    async fn change(&self, route: &'static Route, request: Request, peer: &Peer) -> Answer {
        let (audit, handed_over) = (Audit::begin(route, peer.address), handed_over(&request));
        let (arguments, pass) = match self.arguments(route, request, peer).await {
            Ok(arguments) => (arguments, self.gate.enter().await.ok_or(handed_over)),
            Err(error) => (Arguments::default(), Err(error)),
        };
        let (worker, requests) = (Arc::clone(&self.worker), Arc::clone(&self.requests));
        // A task of its own, so that a caller who hangs up leaves nothing half done or unrecorded.
        let work = tokio::spawn(async move {
            let (answer, _pass) = match pass {
                Ok(pass) => ((route.serve)(&worker, &arguments).await, Some(pass)),
                Err(error) => (Err(error), None),
            };
            audit.end(&arguments, &answer);
            requests.count(Some(route.name), answer::outcome(&answer));
            answer
        });
        work.await.map_err(Error::fault)?
    }

    fn admit(&self, peer: &Peer) -> Result<(), Error> {
        self.access.admits(peer.address.ip()).then(|| peer.trust()).ok_or(Error::Forbidden)
    }

    async fn arguments(
        &self,
        route: &Route,
        request: Request,
        peer: &Peer,
    ) -> Result<Arguments, Error> {
        self.admit(peer)?;
        let (head, body) = request.into_parts();
        if head.method != route.method {
            return Err(Error::WrongMethod(route.method));
        }
        let body = peer.read_body(body, MAX_BODY).await.map_err(|error| match error {
            BodyError::TooLarge(_) => Error::TooLarge(error.to_string()),
            BodyError::Broken => Error::bad_arguments(error),
        })?;
        match head.method {
            hyper::Method::GET => Arguments::from_query(head.uri.query().unwrap_or_default()),
            _ => Arguments::from_body(&body),
        }
    }
}

fn handed_over(request: &Request) -> Error {
    Error::HandedOver(request.uri().path_and_query().map(ToString::to_string).unwrap_or_default())
}

/// The client shows only the status of a call that raises, so the log must have the cause.
fn note_reading(route: &Route, peer: &Peer, answer: &Answer) {
    let (route, caller, outcome) = (route.name, peer.address, answer::outcome(answer));
    let error = answer.as_ref().err().map(shortened);
    if matches!(answer, Err(Error::Fault(_) | Error::BadArguments(_))) {
        tracing::warn!(route, %caller, outcome, error, "a call of the node API failed");
    } else {
        tracing::debug!(route, %caller, outcome, error, "answered a call of the node API");
    }
}
