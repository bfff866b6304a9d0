//! Takes one call to SPDK and back.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::HeaderMap;
use spdk_client::{CallOptions, Error, NotSent, Reply, Request as Call, is_provably_dead};

use super::failure::Refusal;
use super::handler::RpcHandler;
use super::request_memory::BodyRoom;
use super::saving::Unsaved;
use super::visit::Visit;
use crate::instances::{Failure, Instance, Outcome, State, label_for};

const TIMEOUT_HEADER: &str = "x-rpc-timeout";
/// The calls by which simplyblock's two-node arbiter learns that SPDK is dead.
const ARBITER_METHODS: [&str; 2] = ["jc_lease_renew", "jc_ha_status"];
/// What TLS and the kernel hold for a caller that stops reading, even of a reply that it shares.
pub(super) const READER_OVERHEAD: usize = 96 * 1024;

impl Visit<'_> {
    /// Returns SPDK's reply, or `None` for a notification. The call's body is in `room`, if in any.
    pub async fn run(&self, call: &Call, room: Option<BodyRoom>) -> Result<Option<Bytes>, Refusal> {
        let unsaved = Unsaved::new(&self.handler.instance);
        let reply = self.run_unsaved(call, room, &unsaved).await?;
        let saved = unsaved.save("the call", self.time_left().1).await;
        saved.map(|()| reply).map_err(|it| self.refuse(Some(call), it.of_method(call.method())))
    }

    /// For a call to be sent, and for its reply.
    pub fn time_left(&self) -> (Duration, Duration) {
        let RpcHandler { instance, timeout_margin, .. } = self.handler;
        let (send, reply) =
            timeouts(self.timeout, instance.client.config().timeout, *timeout_margin);
        let spent = self.arrived.elapsed();
        (send.saturating_sub(spent), reply.saturating_sub(spent))
    }

    /// Like [`Self::run`], but the save of a change is left to the caller.
    pub async fn run_unsaved(
        &self,
        call: &Call,
        room: Option<BodyRoom>,
        unsaved: &Unsaved<'_>,
    ) -> Result<Option<Bytes>, Refusal> {
        let RpcHandler { instance, classifier, request_memory, .. } = self.handler;
        let sent = &AtomicBool::new(false);
        let still_wanted = || {
            let is_wanted = !self.peer.has_hung_up() && unsaved.lets_pass(call);
            sent.store(is_wanted, Ordering::Relaxed);
            is_wanted
        };
        let mut options = CallOptions::within(Duration::ZERO);
        options.class = classifier.classify(call, self.timeout);
        options.still_wanted = &still_wanted;

        let mut flight = Flight { visit: self, call, sent, began: Instant::now(), is_over: false };
        let answer = async {
            let memory = room.map(|room| request_memory.for_call(room, call, options.class.lane));
            let _memory = memory.transpose()?;
            loop {
                (options.send_within, options.reply_within) = self.time_left();
                match forward(instance, call, options).await {
                    Ok(answer) => return Ok(answer),
                    Err(_) if unsaved.may_retry(self.time_left().0).await? => {}
                    Err(error) => return Err(explain(instance, call, error).await),
                }
            }
        };
        match answer.await {
            Ok(None) => {
                unsaved.note(None);
                flight.end(None, "notified", true, false);
                Ok(None)
            }
            Ok(Some((reply, body))) => {
                let outcome = if reply.refusal().is_none() { "ok" } else { "rpc_error" };
                unsaved.note(Some(reply.refusal().is_none()));
                flight.end(Some(&reply), outcome, true, false);
                Ok(Some(self.as_permitted(call, body)))
            }
            Err(refusal) => {
                let Failure { reason, sent, .. } = refusal.failure;
                unsaved.note((!sent).then_some(false));
                flight.end(None, reason, sent, refusal.is_callers_fault());
                Err(refusal.of_method(call.method()))
            }
        }
    }
}

async fn forward(
    instance: &Instance,
    call: &Call,
    options: CallOptions<'_>,
) -> Result<Option<(Reply, Bytes)>, Error> {
    let Instance { client, calls, .. } = instance;
    if call.is_notification() {
        client.notify(call, options).await?;
        calls.count("notified");
        return Ok(None);
    }
    let reply = client.call_with(call, options).await?;
    let spent = reply.queue_time() + reply.response_time();
    let patience = options.reply_within.saturating_sub(spent);
    let (memory, body) = (&client.config().memory, reply.clone().into_bytes());
    let body = memory.admit_reader(body, READER_OVERHEAD, patience).await?;
    calls.answered(call.method(), &reply);
    Ok(Some((reply, body)))
}

async fn explain(instance: &Instance, call: &Call, error: Error) -> Refusal {
    let is_dead = matches!(error, Error::NotSent(NotSent::Unreachable(_)))
        && ARBITER_METHODS.contains(&&**call.method())
        && instance.state() == State::Crashed
        && is_provably_dead(&instance.spec.socket).await;
    if is_dead { Refusal::spdk_is_dead() } else { error.into() }
}

/// A call under way. If it is dropped before its end, its caller has left.
struct Flight<'a> {
    visit: &'a Visit<'a>,
    call: &'a Call,
    sent: &'a AtomicBool,
    began: Instant,
    is_over: bool,
}

impl Flight<'_> {
    fn end(&mut self, reply: Option<&Reply>, outcome: Outcome, sent: bool, is_refused: bool) {
        self.is_over = true;
        if self.visit.handler.audit.is_on() && (is_refused || !self.call.is_read_only()) {
            self.visit.record(Some(self.call), reply, outcome, sent, self.began);
        }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !self.is_over {
            let (reason, sent) = ("caller_left", self.sent.load(Ordering::Relaxed));
            self.end(None, reason, sent, false);
            self.visit.handler.instance.calls.failed(&Failure {
                method: Some(label_for(self.call.method()).to_owned()),
                reason,
                detail: "the caller hung up before the reply".into(),
                sent,
            });
        }
    }
}

/// The client can send `None`, so an unreadable timeout is no error.
pub(super) fn asked_timeout(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(TIMEOUT_HEADER)?.to_str().ok()?.trim().parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero())
}

/// How long a call may wait to be sent, and how long for its reply.
fn timeouts(asked: Option<Duration>, longest: Duration, margin: f64) -> (Duration, Duration) {
    let Some(asked) = asked else { return (longest, longest) };
    let reply = Duration::try_from_secs_f64(asked.as_secs_f64() * margin)
        .map_or(longest, |time| time.min(longest));
    (asked.min(reply), reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sent_call_gets_the_margin_and_nothing_exceeds_the_longest_wait() {
        let seconds = |header: &str| {
            let headers =
                HeaderMap::from_iter([(TIMEOUT_HEADER.parse().unwrap(), header.parse().unwrap())]);
            let (send, reply) = timeouts(asked_timeout(&headers), Duration::from_secs(300), 2.0);
            (send.as_secs_f64(), reply.as_secs_f64())
        };
        assert_eq!(seconds("0.2"), (0.2, 0.4));
        assert_eq!(seconds("180"), (180.0, 300.0));
        for header in ["600", "None", "0", "-1", "nan", "inf", "1e300", ""] {
            assert_eq!(seconds(header), (300.0, 300.0), "{header}");
        }
    }
}
