//! A request whose caller is known: what it may do, and what the audit trail says of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use spdk_client::{Reply, Request as Call};

use super::failure::Refusal;
use super::forward::asked_timeout;
use super::handler::RpcHandler;
use crate::base::http::Peer;
use crate::gateway::{Entry, User};
use crate::instances::{Outcome, label_for};

pub(super) struct Visit<'a> {
    pub handler: &'a RpcHandler,
    pub peer: &'a Peer,
    pub arrived: Instant,
    /// The one that the caller has stated.
    pub timeout: Option<Duration>,
    name: Option<Arc<str>>,
    /// `None` for the instance's own credential, which has every right.
    user: Option<Arc<User>>,
}

impl<'a> Visit<'a> {
    pub async fn admit(
        handler: &'a RpcHandler,
        headers: &HeaderMap,
        peer: &'a Peer,
    ) -> Result<Self, Refusal> {
        let (arrived, timeout) = (Instant::now(), asked_timeout(headers));
        let visit = |name, user| Self { handler, peer, arrived, timeout, name, user };
        let own = &handler.instance.spec.credentials;
        let name = headers.get(AUTHORIZATION).and_then(|it| own.accept(it.as_bytes()));
        let visit = if name.is_some() {
            visit(name, None)
        } else {
            // Boxed, so that the control plane's connections do not carry its state.
            let user =
                Box::pin(handler.users.identify(headers, peer)).await.map_err(|stranger| {
                    let refusal = Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", &stranger);
                    visit(stranger.claimed, None).refuse(None, refusal)
                })?;
            visit(Some(Arc::clone(&user.name)), Some(user))
        };
        peer.trust();
        Ok(visit)
    }

    pub fn judge_instance(&self) -> Result<(), Refusal> {
        let port = self.handler.instance.port();
        match &self.user {
            Some(user) if !user.may_use(port) => {
                Err(forbidden(format!("{} may not use the instance {port}", user.name)))
            }
            _ => Ok(()),
        }
    }

    pub fn judge(&self, call: &Call) -> Result<(), Refusal> {
        let Some(user) = &self.user else { return Ok(()) };
        let (name, port) = (&user.name, self.handler.instance.port());
        let (method, cause) = match user.role.forbidden_method(call) {
            Some(method) if user.role.allows_it_bare(&method) => {
                (method, " with these parameters".into())
            }
            Some(method) => (method, String::new()),
            None if user.may_use(port) => return Ok(()),
            None => (call.method().to_string(), format!(" on the instance {port}")),
        };
        let detail = format!("{name} may not call {}{cause}", label_for(&method));
        Err(forbidden(detail).of_method(&method))
    }

    /// Leaves out of SPDK's list of methods those that the user may not call: `spdkcli` calls what
    /// is listed, and gives up at a refusal.
    pub fn as_permitted(&self, call: &Call, reply: Bytes) -> Bytes {
        #[derive(Deserialize, Serialize)]
        struct Listing<'a> {
            jsonrpc: &'a str,
            id: &'a RawValue,
            result: Vec<&'a str>,
        }
        let filtered = || {
            let user = self.user.as_ref().filter(|_| &**call.method() == "rpc_get_methods")?;
            let mut listing: Listing<'_> = serde_json::from_slice(&reply).ok()?;
            listing.result.retain(|method| user.role.allows_it_bare(method));
            Some(serde_json::to_string(&listing).ok()? + "\n")
        };
        filtered().map_or(reply, Bytes::from)
    }

    /// Records a refusal, which it hands back.
    pub fn refuse(&self, call: Option<&Call>, refusal: Refusal) -> Refusal {
        self.record(call, None, refusal.failure.reason, refusal.failure.sent, self.arrived);
        refusal
    }

    pub fn record(
        &self,
        call: Option<&Call>,
        reply: Option<&Reply>,
        outcome: Outcome,
        sent: bool,
        since: Instant,
    ) {
        self.handler.audit.record(&Entry {
            user: self.name.as_deref(),
            peer: self.peer.address,
            instance: Some(self.handler.instance.port()),
            call,
            reply,
            outcome,
            sent,
            duration: since.elapsed(),
        });
    }
}

fn forbidden(detail: String) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, "forbidden", detail)
}
