//! What became of an instance's calls: the one place that feeds the log, the metrics and `status`.

mod labels;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use spdk_client::Reply;

pub use self::labels::label_for;
use self::labels::{Existence, Methods};
use crate::base::logging::Throttle;

/// The buckets of simplyblock's proxy, in seconds.
const CALL_BUCKETS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1., 2.5, 5., 7.5, 10., 30., 60., 120., 300.];
const BODY_BUCKETS: [f64; 9] = [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.];
const FAILURES_KEPT: usize = 20;
/// JSON-RPC's codes for an unknown method, and for a request that did not get as far as its method.
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_REQUEST: i32 = -32600;
const PARSE_ERROR: i32 = -32700;

/// How a request ended: a word from a fixed set.
pub type Outcome = &'static str;

/// A request that got no reply from SPDK. It holds no parameters.
#[derive(Debug, Clone)]
pub struct Failure {
    pub method: Option<String>,
    pub reason: Outcome,
    pub detail: String,
    /// Whether it reached SPDK, and so may have run.
    pub sent: bool,
}

/// The latest of a run of like failures.
#[derive(Debug, Clone)]
pub struct RecentFailure {
    pub failure: Failure,
    pub time: SystemTime,
    pub count: u64,
}

pub struct CallLog {
    port: u16,
    pub(super) queue_time: Histogram,
    pub(super) body_time: Histogram,
    pub(super) shared: Counter,
    tally: Mutex<Tally>,
    warnings: Throttle,
}

#[derive(Default)]
pub(super) struct Tally {
    pub outcomes: BTreeMap<Outcome, u64>,
    pub methods: Methods,
    recent: VecDeque<RecentFailure>,
}

impl CallLog {
    pub fn new(port: u16) -> Self {
        let tally = Mutex::default();
        Self {
            port,
            queue_time: Histogram::new(CALL_BUCKETS),
            body_time: Histogram::new(BODY_BUCKETS),
            shared: Counter::default(),
            tally,
            warnings: Throttle::default(),
        }
    }

    pub fn body_read(&self, time: Duration) {
        self.body_time.observe(time.as_secs_f64());
    }

    pub fn answered(&self, method: &str, reply: &Reply) {
        let (method, code) = (label_for(method), reply.refusal().map(|refusal| refusal.code));
        let (queued, took) = (reply.queue_time(), reply.response_time());
        tracing::debug!(port = self.port, method, code, ?queued, ?took, "call answered");
        self.shared.inc_by(reply.was_shared().into());
        self.queue_time.observe(queued.as_secs_f64());
        self.count(if code.is_none() { "ok" } else { "rpc_error" });
        let existence = match code {
            Some(METHOD_NOT_FOUND | INVALID_REQUEST | PARSE_ERROR) => Existence::DoesNotExist,
            _ => Existence::Exists,
        };
        self.tally().methods.tally(method, existence).response_time.observe(took.as_secs_f64());
    }

    /// Counts an outcome that needs no more words.
    pub fn count(&self, outcome: Outcome) {
        *self.tally().outcomes.entry(outcome).or_default() += 1;
    }

    pub fn failed(&self, failure: &Failure) {
        self.count(failure.reason);
        let Failure { method, reason, detail, sent } = failure;
        if let (Some(method), Some(reason)) = (method, simplyblock_reason(reason)) {
            let methods = &mut self.tally().methods;
            *methods.tally(method, Existence::Unanswered).failures.entry(reason).or_default() += 1;
        }
        let (port, count) = (self.port, self.tally().remember(failure));
        if let Some(suppressed) = self.warnings.admit(reason, method.as_deref().unwrap_or_default())
        {
            let suppressed = Some(suppressed).filter(|count| *count > 0);
            tracing::warn!(port, method, reason, sent, count, suppressed, "call failed: {detail}");
        } else {
            tracing::debug!(port, method, reason, sent, count, "call failed: {detail}");
        }
    }

    /// Oldest first.
    pub fn recent_failures(&self) -> Vec<RecentFailure> {
        self.tally().recent.iter().cloned().collect()
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }
}

impl Tally {
    /// Folds like failures into one, so that a storm of them hides no other.
    /// Returns their number.
    fn remember(&mut self, failure: &Failure) -> u64 {
        let is_like = |recent: &RecentFailure| {
            let Failure { method, reason, sent, .. } = &recent.failure;
            (method, reason, sent) == (&failure.method, &failure.reason, &failure.sent)
        };
        let earlier =
            self.recent.iter().position(is_like).and_then(|index| self.recent.remove(index));
        let count = earlier.as_ref().map_or(1, |earlier| earlier.count + 1);
        if self.recent.len() == FAILURES_KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(RecentFailure {
            failure: failure.clone(),
            time: SystemTime::now(),
            count,
        });
        count
    }
}

fn simplyblock_reason(reason: Outcome) -> Option<&'static str> {
    match reason {
        "timeout" => Some("timeout"),
        "unreachable" | "spdk_dead" => Some("unreachable"),
        "closed" | "reply_too_large" | "invalid_response" => Some("invalid_response"),
        _ => None,
    }
}
