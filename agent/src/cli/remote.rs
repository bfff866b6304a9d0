//! Requests to an agent's RPC port. None is ever sent twice.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use hyper::http::request::Builder;
use hyper::{Request, Response, StatusCode};
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};

use super::output::describe;
use crate::base::http::Problem;
use crate::base::http::client::{Connection, KeptConnection, Url};
use crate::base::tls::ClientTls;
use crate::instances::Credentials;

/// Lets the agent's own verdict on a timeout arrive, which says whether the call was sent.
const VERDICT_GRACE: Duration = Duration::from_secs(1);
/// A firewall may forget an idle connection without a word, and a call on it could not be repeated.
const MAX_IDLE: Duration = Duration::from_secs(5);
/// SPDK's longest reply, after as many of a batch's as the agent collects.
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Remote {
    pub url: Url,
    pub credentials: Option<Credentials>,
    pub tls: Arc<ClientTls>,
    pub timeout: Duration,
}

impl Remote {
    pub fn session(&self) -> Session {
        Session { remote: self.clone(), kept: None }
    }
}

/// Why a request got no reply from SPDK.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", verdict(*.sent))]
pub struct Failure {
    /// A fixed word for programs.
    pub reason: String,
    /// Whether it may have reached SPDK.
    pub sent: bool,
    cause: String,
}

fn verdict(sent: bool) -> &'static str {
    if sent { "outcome unknown" } else { "not sent" }
}

impl Failure {
    pub fn new(reason: &str, sent: bool, cause: impl Display) -> Self {
        Self { reason: reason.into(), sent, cause: cause.to_string() }
    }

    /// Whether `error` is a failure for this reason.
    pub fn is(error: &anyhow::Error, reason: &str) -> bool {
        error.downcast_ref::<Self>().is_some_and(|failure| failure.reason == reason)
    }

    fn of_response(url: &Url, response: &Response<Bytes>) -> Self {
        let status = response.status();
        let (reason, sent, detail) = match (status, serde_json::from_slice(response.body())) {
            (StatusCode::UNAUTHORIZED, _) => {
                ("unauthorized".into(), false, "check RPC_USERNAME and RPC_PASSWORD".into())
            }
            (_, Ok(Problem { reason, sent, detail, .. })) => (reason, sent, detail),
            // Something between us and the agent may have passed the call on.
            (_, Err(_)) => {
                return Self::new("http_error", true, format_args!("{url} answered {status}"));
            }
        };
        let detail = detail.trim_start_matches(&format!("{}: ", verdict(sent)));
        Self::new(&reason, sent, format_args!("{url} answered {status}: {detail}"))
    }
}

/// One request after another, on one connection for as long as that lasts.
pub struct Session {
    remote: Remote,
    kept: Option<(KeptConnection, Instant)>,
}

impl Session {
    /// Sends a call or a batch. The reply to a notification is empty.
    pub async fn post(&mut self, body: Bytes) -> Result<Bytes, Failure> {
        let post = Request::post(self.remote.url.path())
            .header(CONTENT_TYPE, "application/json")
            .header("x-rpc-timeout", self.remote.timeout.as_secs_f64().to_string());
        self.exchange(post, body).await
    }

    pub async fn get(&mut self, page: &str) -> Result<Bytes, Failure> {
        let path = format!("{}/{page}", self.remote.url.path().trim_end_matches('/'));
        self.exchange(Request::get(path), Bytes::new()).await
    }

    async fn exchange(&mut self, head: Builder, body: Bytes) -> Result<Bytes, Failure> {
        let Remote { url, credentials, timeout: limit, .. } = &self.remote;
        let mut head = head.header(ACCEPT, format!("application/json, {}", Problem::CONTENT_TYPE));
        if let Some(credentials) = credentials {
            head = head.header(AUTHORIZATION, credentials.header().expose_secret());
        }
        let request = head.body(body).map_err(|it| Failure::new("bad_request", false, it))?;

        let kept = self.kept.take().filter(|(_, since)| since.elapsed() < MAX_IDLE);
        let connect = async {
            if let Some((mut connection, _)) = kept
                && connection.is_open().await
            {
                return Ok(connection);
            }
            // Read anew, since certificates are renewed.
            let tls = url.is_https().then(|| self.remote.tls.load()).transpose()?;
            Connection::open(url, tls).await?.keep().await
        };
        let mut connection = (timeout(*limit, connect).await)
            .unwrap_or_else(|_| Err(anyhow!("timed out connecting to {url}")))
            .map_err(|error| Failure::new("agent_unreachable", false, describe(&error)))?;

        let response = timeout(*limit + VERDICT_GRACE, connection.send(request, MAX_REPLY_BYTES));
        let response = (response.await)
            .map_err(|_| Failure::new("timeout", true, format!("timed out waiting for {url}")))?
            .map_err(|error| {
                Failure::new("closed", true, format!("{url}: {}", describe(&error)))
            })?;
        self.kept = Some((connection, Instant::now()));
        match response.status() {
            StatusCode::OK | StatusCode::NO_CONTENT => Ok(response.into_body()),
            _ => Err(Failure::of_response(url, &response)),
        }
    }
}
