//! Replies. Each has a Content-Length, so that a cut-off one never reads as whole.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::{Frame, SizeHint};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use serde::{Deserialize, Serialize};

pub type Response = hyper::Response<Body>;

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let body: Bytes = body.into();
    let length = body.len().into();
    let mut response = Response::new(Body { bytes: body, is_page: false });
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CONTENT_LENGTH, length);
    response
}

/// A reply of our own making, which the server counts until it is read. SPDK's have their own budget.
pub fn page(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = respond(status, content_type, body);
    response.body_mut().is_page = true;
    response
}

pub fn text(status: StatusCode, line: &str) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    page(status, "application/json", json_line(value))
}

fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("our reply types always serialise");
    line.push(b'\n');
    line.shrink_to_fit();
    line
}

/// The cause of a failure, in the form of RFC 9457.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub status: u16,
    pub title: String,
    /// A fixed word for programs.
    pub reason: String,
    pub detail: String,
    /// Whether the call reached SPDK, and so may have run.
    pub sent: bool,
}

impl Problem {
    pub const CONTENT_TYPE: &str = "application/problem+json";

    pub fn response(status: StatusCode, reason: &str, detail: &str, sent: bool) -> Response {
        let title = status.canonical_reason().unwrap_or_default().into();
        let problem = Self {
            status: status.as_u16(),
            title,
            reason: reason.into(),
            detail: detail.into(),
            sent,
        };
        respond(status, Self::CONTENT_TYPE, json_line(&problem))
    }
}

/// A body in one piece.
///
/// Unlike `Full` it does not call itself absent when it is empty, which would
/// make hyper drop the Content-Length of a 204.
#[derive(Debug)]
pub struct Body {
    pub(super) bytes: Bytes,
    pub(super) is_page: bool,
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(
            (!self.bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.bytes)))),
        )
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.len() as u64)
    }
}
