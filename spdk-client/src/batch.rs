//! Splits a batch, which SPDK takes only from 26.05 on, into calls that every version takes.

use bytes::Bytes;
use serde_json::value::RawValue;

use crate::{InvalidRequest, Request};

/// The members of a JSON array, each still to be checked.
#[derive(Clone)]
pub struct Batch(Vec<Bytes>);

impl Batch {
    /// `None` unless `body` is an array, which [`Request::parse`] tells by [`InvalidRequest::Batch`].
    pub fn split(body: &Bytes) -> Option<Self> {
        let text = str::from_utf8(body).ok()?.trim_start_matches('\u{feff}');
        let members: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        Some(Self(members.iter().map(|member| body.slice_ref(member.get().as_bytes())).collect()))
    }

    /// Checks each member, in order. Its bytes stay as they came.
    pub fn requests(&self) -> impl ExactSizeIterator<Item = Result<Request, InvalidRequest>> {
        self.0.iter().cloned().map(Request::parse)
    }
}
