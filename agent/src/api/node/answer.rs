//! How a call ends, and the envelope that says so.

use std::fmt::Display;

use hyper::StatusCode;
use hyper::header::{ALLOW, CONNECTION, HeaderValue, LOCATION};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::base::http::{self, Response};

/// An error may quote an argument, and that may have a megabyte.
const LONGEST_CAUSE: usize = 8000;

pub type Answer<T = Done> = Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The client returns this as a falsy result, which some of its callers never look at.
    #[error("{0}")]
    Refused(String),
    /// This and all that follow, but `HandedOver`, make the client raise.
    #[error("{0}")]
    Fault(String),
    #[error("{0}")]
    BadArguments(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("too many calls are under way, and this one was not begun; try again")]
    Busy,
    #[error("your address is not in --node-api-allow")]
    Forbidden,
    #[error("there is no such route; try /snode/info")]
    NoRoute,
    #[error("this route takes only {0}")]
    WrongMethod(&'static str),
    /// With the path and query to ask for again.
    #[error("a new agent has taken over; ask again on a new connection")]
    HandedOver(String),
}

impl Error {
    pub fn refused(cause: impl Display) -> Self {
        Self::Refused(format!("{cause:#}"))
    }

    pub fn fault(cause: impl Display) -> Self {
        Self::Fault(format!("{cause:#}"))
    }

    pub fn bad_arguments(cause: impl Display) -> Self {
        Self::BadArguments(format!("{cause:#}"))
    }

    /// For a route whose caller would go on after anything that has status 200.
    pub fn into_raised(self) -> Self {
        match self {
            Self::Refused(cause) => Self::Fault(cause),
            other => other,
        }
    }

    /// Its status, and its word in metrics and the audit line.
    fn kind(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Refused(_) => (StatusCode::OK, "refused"),
            Self::Fault(_) => (StatusCode::INTERNAL_SERVER_ERROR, "fault"),
            Self::BadArguments(_) => (StatusCode::UNPROCESSABLE_ENTITY, "bad_arguments"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "no_route"),
            Self::WrongMethod(_) => (StatusCode::METHOD_NOT_ALLOWED, "wrong_method"),
            Self::HandedOver(_) => (StatusCode::TEMPORARY_REDIRECT, "handed_over"),
        }
    }
}

impl From<probes::Unreadable> for Error {
    fn from(error: probes::Unreadable) -> Self {
        Self::fault(error)
    }
}

/// The result of a route that has nothing to tell but its success.
#[derive(Serialize, JsonSchema)]
#[schemars(extend("const" = true))]
pub struct Done(bool);

pub const DONE: Done = Done(true);

pub fn result(value: impl Serialize) -> Answer<Value> {
    serde_json::to_value(value).map_err(Error::fault)
}

pub fn outcome(answer: &Answer<Value>) -> &'static str {
    answer.as_ref().map_or_else(|error| error.kind().1, |_| "ok")
}

/// `results` is never null or absent, which the client would take for true.
pub fn respond(answer: Answer<Value>) -> Response {
    let error = match answer {
        Ok(results) => {
            return http::json(StatusCode::OK, &json!({"status": true, "results": results}));
        }
        Err(error) => error,
    };
    let cause = format!("{:.LONGEST_CAUSE$}", error.to_string());
    let envelope = json!({"status": false, "results": [], "error": cause});
    let mut response = http::json(error.kind().0, &envelope);
    let headers = response.headers_mut();
    match error {
        Error::WrongMethod(allowed) => _ = headers.insert(ALLOW, HeaderValue::from_static(allowed)),
        Error::HandedOver(target) => {
            headers.extend(HeaderValue::try_from(target).map(|target| (LOCATION, target)));
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        _ => {}
    }
    response
}
