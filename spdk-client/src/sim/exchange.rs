//! One JSON value from a client, and the bytes that answer it.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::Flavor;
use super::members::Members;
use super::reply::{Error, Json, MAX_REPLY_BYTES, encode};
use super::target::{Progress, Request, Target};

/// The size of the buffer through which SPDK writes JSON.
const WRITER_BUFFER_BYTES: usize = 4096;

pub enum Exchange {
    Single(Call),
    Batch(Vec<Call>),
}

pub struct Call {
    /// As it will be echoed. A notification has none.
    id: Option<Json>,
    progress: Progress,
}

impl Exchange {
    /// Starts the calls in `text`, which is valid JSON.
    pub fn begin(text: &str, target: &mut Target) -> Self {
        if target.flavor.takes_batches()
            && let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(text)
            && !batch.is_empty()
        {
            let calls = batch.iter().map(|item| Call::begin(item.get(), target));
            return Self::Batch(calls.collect());
        }
        Self::Single(Call::begin(text, target))
    }

    /// Lets waiting calls proceed, and tells whether all have ended.
    pub fn poll(&mut self, target: &Target) -> bool {
        let calls = match self {
            Self::Single(call) => std::slice::from_mut(call),
            Self::Batch(calls) => calls,
        };
        let mut ended = true;
        for call in calls {
            target.advance(&mut call.progress);
            ended &= matches!(call.progress, Progress::Ended(_));
        }
        ended
    }

    /// What the client gets for an exchange that has ended.
    pub fn into_reply(self, flavor: Flavor) -> Option<Bytes> {
        let mut line = match self {
            Self::Single(call) if call.wants_reply() => call.render()?,
            Self::Single(call) if flavor.leaks_notification_results() => {
                return call.render().map(leaked_fragment);
            }
            Self::Single(_) => return None,
            Self::Batch(calls) => {
                let wanted = calls.into_iter().filter(Call::wants_reply);
                let replies: Vec<Json> = wanted.filter_map(Call::render).collect();
                if replies.is_empty() {
                    return None;
                }
                [b"[", &replies.join(&b',')[..], b"]"].concat()
            }
        };
        line.push(b'\n');
        line.truncate(MAX_REPLY_BYTES);
        Some(line.into())
    }
}

impl Call {
    fn begin(text: &str, target: &mut Target) -> Self {
        let mut id = None;
        let progress = match parse_request(text, &mut id) {
            Ok(request) => target.run(&request),
            Err(error) => Progress::Ended(Err(error)),
        };
        Self { id, progress }
    }

    /// Even a notification is told of a failure.
    fn wants_reply(&self) -> bool {
        self.id.is_some() || matches!(self.progress, Progress::Ended(Err(_)))
    }

    fn render(self) -> Option<Json> {
        let (member, value): (&[u8], _) = match self.progress {
            Progress::Ended(Ok(result)) => (br#","result":"#, result),
            Progress::Ended(Err(error)) => (br#","error":"#, encode(error).ok()?),
            Progress::Waiting(_) => return None,
        };
        let id = self.id.as_deref().unwrap_or(b"null");
        Some([br#"{"jsonrpc":"2.0","id":"#, id, member, &value, b"}"].concat())
    }
}

/// Sets `id` at the point where SPDK does: only a fault in `params` is reported under it.
fn parse_request<'a>(text: &'a str, id: &mut Option<Json>) -> Result<Request<'a>, Error> {
    static INVALID: Error = Error::INVALID_REQUEST;
    let not_null = |value: Option<&'a RawValue>| value.map(RawValue::get).filter(|v| *v != "null");

    let mut members = Members::parse(text, &INVALID)?;
    let version: Option<String> = members.optional("jsonrpc")?;
    let method = members.required("method")?;
    let raw_id = not_null(members.optional("id")?);
    let params = not_null(members.optional("params")?);
    members.finish()?;

    if version.is_some_and(|version| version != "2.0") {
        return Err(Error::INVALID_REQUEST);
    }
    *id = raw_id.map(echo_id).transpose()?;
    if params.is_some_and(|params| !params.starts_with(['{', '['])) {
        return Err(Error::INVALID_REQUEST);
    }
    Ok(Request { text, method, params })
}

/// A number keeps its spelling. A string is escaped afresh.
fn echo_id(raw: &str) -> Result<Json, Error> {
    if raw.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
        return Ok(raw.into());
    }
    encode(serde_json::from_str::<String>(raw).map_err(|_| Error::INVALID_REQUEST)?)
}

/// Old SPDK discards a notification's reply and then flushes its writer, which still holds the
/// last part of that reply, short of the closing brace.
fn leaked_fragment(mut reply: Json) -> Bytes {
    reply.pop();
    let flushed = reply.len().saturating_sub(1) / WRITER_BUFFER_BYTES * WRITER_BUFFER_BYTES;
    Bytes::copy_from_slice(&reply[flushed..])
}
