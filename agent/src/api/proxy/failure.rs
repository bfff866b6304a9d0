//! How each failure looks to the caller. The control plane acts on the difference.
//!
//! Its stable release reads any HTTP error as an empty result, and an empty
//! result as "no I/O in flight". So a status goes only to a caller that is at
//! fault itself, or that asked for one. Everything else drops the connection.

use std::fmt::Display;

use hyper::StatusCode;
use hyper::header::{ALLOW, HeaderValue, WWW_AUTHENTICATE};
use spdk_client::{Error, InvalidRequest, NotSent, OutcomeUnknown};

use crate::base::http::{BodyError, Cutoff, HangUp, Problem, Response};
use crate::instances::{Failure, Outcome, label_for};

/// A failure, and the status that stands for it.
pub(super) struct Refusal {
    pub failure: Failure,
    status: StatusCode,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: Outcome, detail: impl Display) -> Self {
        Self {
            failure: Failure { method: None, reason, detail: detail.to_string(), sent: false },
            status,
        }
    }

    /// The one 500. Two in a row let the peer of a two-node cluster write alone.
    pub fn spdk_is_dead() -> Self {
        let detail = "SPDK is dead: its socket refuses or is missing, and nobody holds its lock";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "spdk_dead", detail)
    }

    pub fn of_method(mut self, method: &str) -> Self {
        self.failure.method = Some(label_for(method).to_owned());
        self
    }

    pub fn is_callers_fault(&self) -> bool {
        self.status.is_client_error()
    }

    pub fn into_response(self, wants_problems: bool) -> Result<Response, HangUp> {
        let Self { failure, status } = self;
        if !(status.is_client_error()
            || status == StatusCode::INTERNAL_SERVER_ERROR
            || wants_problems)
        {
            return Err(HangUp);
        }
        let mut response = Problem::response(status, failure.reason, &failure.detail, failure.sent);
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, r#"Basic realm="spdk""#),
            StatusCode::METHOD_NOT_ALLOWED => (ALLOW, "POST, HEAD"),
            _ => return Ok(response),
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        Ok(response)
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::TooLarge(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", error),
            BodyError::Broken => Self::new(StatusCode::BAD_REQUEST, "bad_request", error),
        }
    }
}

impl From<InvalidRequest> for Refusal {
    fn from(error: InvalidRequest) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, reason) = match &error {
            Error::NotSent(cause) => match cause {
                NotSent::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
                NotSent::NoId => (StatusCode::BAD_REQUEST, "bad_request"),
                NotSent::QueueFull(_) => (StatusCode::SERVICE_UNAVAILABLE, "queue_full"),
                NotSent::Unreachable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unreachable"),
                NotSent::CallerLeft => (StatusCode::SERVICE_UNAVAILABLE, "caller_left"),
                NotSent::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
            },
            Error::OutcomeUnknown(cause) => match cause {
                OutcomeUnknown::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "timeout"),
                OutcomeUnknown::NoMemory => (StatusCode::SERVICE_UNAVAILABLE, "no_memory"),
                OutcomeUnknown::Closed { .. } => (StatusCode::BAD_GATEWAY, "closed"),
                OutcomeUnknown::CutOff => (StatusCode::BAD_GATEWAY, "reply_too_large"),
                OutcomeUnknown::Malformed | OutcomeUnknown::UnexpectedResult(_) => {
                    (StatusCode::BAD_GATEWAY, "invalid_response")
                }
            },
            Error::Rejected(_) => (StatusCode::BAD_GATEWAY, "rpc_error"),
        };
        let mut refusal = Self::new(status, reason, &error);
        refusal.failure.sent = !matches!(error, Error::NotSent(_));
        refusal
    }
}

/// A connection that the server ended, as an entry for the record.
pub(super) fn cutoff_failure(cutoff: Cutoff) -> Failure {
    let reason = match cutoff {
        Cutoff::HandshakeFailed(_) => "handshake_failed",
        Cutoff::NotHttp(_) => "bad_request",
        Cutoff::HandshakeTimeout => "handshake_timeout",
        Cutoff::HeaderTimeout => "header_timeout",
        Cutoff::HeadersTooLarge => "headers_too_large",
        Cutoff::BodyTimeout => "body_timeout",
        Cutoff::WriteTimeout => "write_timeout",
        Cutoff::Evicted => "evicted",
        Cutoff::TooManyConnections => "too_many_connections",
    };
    Failure {
        method: None,
        reason,
        detail: cutoff.to_string(),
        sent: cutoff == Cutoff::WriteTimeout,
    }
}
