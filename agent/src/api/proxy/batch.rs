//! Runs a batch as single calls, so that it works with every SPDK.

use bytes::Bytes;
use hyper::StatusCode;
use serde_json::json;
use spdk_client::{
    Batch, Error, InvalidRequest, NotSent, OutcomeUnknown, Request as Call, Reservation,
};

use super::failure::Refusal;
use super::forward::READER_OVERHEAD;
use super::handler::JSON;
use super::request_memory::BodyRoom;
use super::saving::Unsaved;
use super::visit::Visit;
use crate::base::http::{self, Response};
use crate::instances::Failure;

const MAX_MEMBERS: usize = 1024;
/// Once its replies exceed this, a batch runs no further member.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// From JSON-RPC's range for a server's own errors.
const FAILED: i32 = -32000;

/// The array of replies so far, and the memory that it counts for.
#[derive(Default)]
struct Replies {
    text: Vec<u8>,
    memory: Vec<Reservation>,
}

impl AsRef<[u8]> for Replies {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl Replies {
    fn push(&mut self, reply: &[u8]) {
        self.text.push(if self.text.is_empty() { b'[' } else { b',' });
        self.text.extend_from_slice(reply.trim_ascii_end());
    }

    /// `ran` is `None` where that is unknown.
    fn push_failure(&mut self, call: &Call, number: usize, failure: &Failure, ran: Option<bool>) {
        let data = json!({"member": number, "reason": failure.reason, "ran": ran});
        let error = json!({"code": FAILED, "message": failure.detail, "data": data});
        // The id keeps its digits.
        let id = call.id().map_or("null", |id| id.get());
        self.push(format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).as_bytes());
    }
}

impl Visit<'_> {
    /// SPDK's refusal of a member is a reply like any other. Any other failure ends the batch.
    pub async fn run_batch(&self, batch: &Batch, room: BodyRoom) -> Result<Response, Refusal> {
        let calls = self.check(batch)?;
        let _memory = (self.handler.request_memory.for_batch(room, &calls))
            .map_err(|refusal| self.refuse(None, refusal))?;
        let (mut replies, mut rest) = (Replies::default(), (1..).zip(&calls));
        let (mut cause, unsaved) = (None, Unsaved::new(&self.handler.instance));
        let mut changes = Vec::new();
        for (number, call) in rest.by_ref() {
            let reply = self.run_unsaved(call, None, &unsaved).await;
            if unsaved.count() > changes.len() {
                changes.push(call);
            }
            match reply.and_then(|reply| self.keep(&mut replies, reply)) {
                Ok(()) if replies.text.len() <= MAX_REPLY_BYTES => continue,
                Ok(()) => cause = Some(format!("the replies exceed {MAX_REPLY_BYTES} bytes")),
                // Nothing has run, so it fails like a single call.
                Err(refusal) if number == 1 && !refusal.failure.sent => return Err(refusal),
                Err(Refusal { failure, .. }) => {
                    self.handler.instance.calls.failed(&failure);
                    replies.push_failure(call, number, &failure, (!failure.sent).then_some(false));
                    cause = Some(format!("member {number} failed, after those before it had run"));
                }
            }
            break;
        }
        let ran = match (calls.len() - rest.clone().count(), &cause) {
            (_, None) => "the whole batch".into(),
            (last, Some(cause)) => format!("the batch, up to member {last} ({cause}),"),
        };
        if let Err(refusal) = unsaved.save(&ran, self.time_left().1).await {
            return Err(changes.into_iter().fold(refusal, |it, call| self.refuse(Some(call), it)));
        }
        let detail = format!("not sent: {}", cause.unwrap_or_default());
        let failure = Failure { method: None, reason: "batch_ended", detail, sent: false };
        rest.for_each(|(number, call)| replies.push_failure(call, number, &failure, Some(false)));
        if replies.text.is_empty() {
            return Ok(http::respond(StatusCode::NO_CONTENT, JSON, ""));
        }
        replies.text.extend_from_slice(b"]\n");
        replies.text.shrink_to_fit();
        Ok(http::respond(StatusCode::OK, JSON, Bytes::from_owner(replies)))
    }

    /// Refuses the whole batch for any one member, before the first is sent.
    fn check(&self, batch: &Batch) -> Result<Vec<Call>, Refusal> {
        let count = batch.requests().len();
        if !(1..=MAX_MEMBERS).contains(&count) {
            let (status, reason) = match count {
                0 => (StatusCode::BAD_REQUEST, "bad_request"),
                _ => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            };
            let detail = format!("a batch has 1 to {MAX_MEMBERS} members, not {count}");
            return Err(self.refuse(None, Refusal::new(status, reason, detail)));
        }
        let limits = self.handler.instance.client.limits();
        let check = |(number, member): (usize, Result<Call, _>)| {
            let refuse = |call, mut refusal: Refusal| {
                let detail = &mut refusal.failure.detail;
                *detail = format!("member {number} of the batch: {detail}; none was sent");
                self.refuse(call, refusal)
            };
            let call = member.map_err(|error: InvalidRequest| refuse(None, error.into()))?;
            let fits =
                || limits.admit(&call).map_err(|it| Error::from(NotSent::TooLarge(it)).into());
            self.judge(&call)
                .and_then(|()| fits())
                .map_err(|refusal| refuse(Some(&call), refusal))?;
            Ok(call.clone())
        };
        (1..).zip(batch.requests()).map(check).collect()
    }

    fn keep(&self, replies: &mut Replies, reply: Option<Bytes>) -> Result<(), Refusal> {
        let Some(reply) = reply else { return Ok(()) };
        // Small batches need no memory, as small replies do not.
        if replies.text.len() + reply.len() > READER_OVERHEAD {
            let memory = self.handler.instance.client.config().memory.reserve(reply.len());
            replies.memory.push(memory.ok_or(Error::from(OutcomeUnknown::NoMemory))?);
        }
        replies.push(&reply);
        Ok(())
    }
}
