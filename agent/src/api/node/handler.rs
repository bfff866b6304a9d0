//! From a request to a route's answer.

use std::sync::Arc;

use futures::FutureExt;
use serde_json::Value;

use super::access::Access;
use super::admission::{Admission, Permit};
use super::answer::{self, Answer, Error};
use super::arguments::Arguments;
use super::audit::{Audit, shortened};
use super::metrics::Requests;
use super::routes::{Effect, Route};
use super::state::RouteState;
use crate::base::http::{BodyError, Cutoff, Handler, HangUp, Peer, Request, Response};
use crate::base::logging::Throttle;
use crate::daemon::ChangeLock;

const MAX_BODY: usize = 1 << 20;

pub struct NodeApi {
    pub state: Arc<RouteState>,
    pub access: Access,
    pub admission: Arc<Admission>,
    pub change_lock: ChangeLock,
    pub requests: Arc<Requests>,
    pub warnings: Throttle,
}

impl Handler for NodeApi {
    async fn handle(&self, request: Request, peer: &Peer) -> Result<Response, HangUp> {
        let answer = match Route::at(request.uri().path(), self.state.is_docker) {
            Some(route) if route.effect == Effect::Changes => {
                self.change(route, request, peer).await
            }
            Some(route) => {
                let answer = self.read(route, request, peer).await;
                self.note_reading(route, peer, &answer);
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
    async fn read(&self, route: &'static Route, request: Request, peer: &Peer) -> Answer<Value> {
        let handed_over = handed_over(&request);
        let (arguments, permit) = self.arguments(route, request, peer).await?;
        // It must not wait for a handover to end, nor answer from what we knew before one.
        if route.effect == Effect::ReadsInstances
            && matches!(self.change_lock.enter().now_or_never(), Some(None))
        {
            return Err(handed_over);
        }
        let (state, caller) = (Arc::clone(&self.state), peer.address);
        // A task, since a thread that reads the host goes on after its caller has hung up.
        let work = tokio::spawn(async move {
            let _permit = permit;
            route.call(&state, &arguments, caller).await
        });
        work.await.map_err(Error::fault)?
    }

    async fn change(&self, route: &'static Route, request: Request, peer: &Peer) -> Answer<Value> {
        let (audit, handed_over) = (Audit::begin(route, peer.address), handed_over(&request));
        let (arguments, guard) = match self.arguments(route, request, peer).await {
            Ok((arguments, permit)) => (
                arguments,
                self.change_lock.enter().await.map(|guard| (guard, permit)).ok_or(handed_over),
            ),
            Err(error) => (Arguments::default(), Err(error)),
        };
        let (state, requests) = (Arc::clone(&self.state), Arc::clone(&self.requests));
        let caller = peer.address;
        // A task of its own, so that a caller who hangs up leaves nothing half done or unrecorded.
        let work = tokio::spawn(async move {
            let (answer, _guard) = match guard {
                Ok(guard) => (route.call(&state, &arguments, caller).await, Some(guard)),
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
    ) -> Result<(Arguments, Permit), Error> {
        if !(self.access.has_open_check && route.name == "check") {
            self.admit(peer)?;
        }
        let (head, body) = request.into_parts();
        if head.method != route.method {
            return Err(Error::WrongMethod(route.method));
        }
        let body = peer.read_body(body, MAX_BODY).await.map_err(|error| match error {
            BodyError::TooLarge(_) => Error::TooLarge(error.to_string()),
            BodyError::Broken => Error::bad_arguments(error),
        })?;
        if head.method == hyper::Method::GET {
            drop(body);
            let query = head.uri.query().unwrap_or_default();
            let permit = self.admission.admit(route, Arguments::size_of_query(query)).await?;
            return Ok((Arguments::from_query(query)?, permit));
        }
        let permit = self.admission.admit(route, Arguments::size_of_body(&body)?).await?;
        Ok((Arguments::from_body(&body)?, permit))
    }

    /// The client shows only the status of a call that raises, so the log must have the cause.
    fn note_reading(&self, route: &Route, peer: &Peer, answer: &Answer<Value>) {
        let (route, caller, outcome) = (route.name, peer.address, answer::outcome(answer));
        let error = answer.as_ref().err().map(shortened);
        if matches!(answer, Err(Error::Fault(_) | Error::BadArguments(_)))
            && let Some(suppressed) =
                self.warnings.admit(route, error.as_deref().unwrap_or_default())
        {
            let suppressed = Some(suppressed).filter(|count| *count > 0);
            tracing::warn!(route, %caller, outcome, error, suppressed, "a call of the node API failed");
        } else {
            tracing::debug!(route, %caller, outcome, error, "answered a call of the node API");
        }
    }
}

fn handed_over(request: &Request) -> Error {
    Error::HandedOver(request.uri().path_and_query().map(ToString::to_string).unwrap_or_default())
}
