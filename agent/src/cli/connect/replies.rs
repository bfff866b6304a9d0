//! A failure, as the JSON-RPC errors that a tool is waiting for.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::json;
use serde_json::value::RawValue;
use spdk_client::Request;

use crate::cli::remote::Failure;

pub const PARSE_ERROR: &str = "parse_error";
const NO_ID: &str = "null";
/// Beyond this a batch gets one error for all, lest a megabyte of members draw a hundred of errors.
const MAX_MEMBERS: usize = 4096;

/// The replies that a request or a batch is owed.
pub struct Owed {
    /// As they were written.
    ids: Vec<String>,
    is_batch: bool,
}

impl Owed {
    pub fn to(body: &Bytes) -> Self {
        let members: Vec<&RawValue> = serde_json::from_slice(body).unwrap_or_default();
        if !(1..=MAX_MEMBERS).contains(&members.len()) {
            return Self { ids: id_of(body.clone()).into_iter().collect(), is_batch: false };
        }
        let members = members.iter().map(|member| body.slice_ref(member.get().as_bytes()));
        Self { ids: members.filter_map(id_of).collect(), is_batch: true }
    }

    /// To what cannot be read.
    pub fn to_unknown() -> Self {
        Self { ids: vec![NO_ID.into()], is_batch: false }
    }

    /// Notifications are owed none.
    pub fn is_nothing(&self) -> bool {
        self.ids.is_empty()
    }

    /// `data` is that of a batch's member that fails in the agent.
    pub fn errors(&self, failure: &Failure) -> Bytes {
        let code = match &*failure.reason {
            PARSE_ERROR => -32700,
            "bad_request" => -32600,
            _ => -32000,
        };
        let data = json!({"reason": failure.reason, "ran": (!failure.sent).then_some(false)});
        let error = json!({"code": code, "message": failure.to_string(), "data": data});
        let reply = |id| format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#);
        let replies = Vec::from_iter(self.ids.iter().map(reply)).join(",");
        match (self.is_nothing(), self.is_batch) {
            (true, _) => Bytes::new(),
            (false, true) => format!("[{replies}]\n").into(),
            (false, false) => format!("{replies}\n").into(),
        }
    }
}

/// `None` for a notification. What is no valid request is owed a reply even without an id.
fn id_of(request: Bytes) -> Option<String> {
    if Request::parse(request.clone()).is_ok_and(|request| request.is_notification()) {
        return None;
    }
    let members: HashMap<String, &RawValue> = serde_json::from_slice(&request).unwrap_or_default();
    let id = members.get("id").map(|id| id.get()).filter(|id| !id.starts_with(['{', '[']));
    Some(id.unwrap_or(NO_ID).into())
}
