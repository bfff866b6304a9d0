//! What became of an instance's calls: the one place that feeds the log, the metrics and `status`.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use spdk_client::Reply;

/// The buckets of simplyblock's proxy, in seconds.
const CALL_BUCKETS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1., 2.5, 5., 7.5, 10., 30., 60., 120., 300.];
const BODY_BUCKETS: [f64; 9] = [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.];
const MAX_METHODS: usize = 128;
const MAX_METHOD_LENGTH: usize = 64;
const OTHER_METHOD: &str = "other";
const FAILURES_KEPT: usize = 20;
/// The same failure is logged as a warning at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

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
    warned: Instant,
}

pub struct Record {
    port: u16,
    pub(super) queue_time: Histogram,
    pub(super) body_time: Histogram,
    pub(super) shared: Counter,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub outcomes: BTreeMap<Outcome, u64>,
    pub methods: HashMap<String, MethodTally>,
    recent: VecDeque<RecentFailure>,
}

pub(super) struct MethodTally {
    pub response_time: Histogram,
    /// By the three reasons that simplyblock's proxy knows.
    pub failures: BTreeMap<&'static str, u64>,
}

impl Record {
    pub fn new(port: u16) -> Self {
        let tally = Mutex::default();
        Self {
            port,
            queue_time: Histogram::new(CALL_BUCKETS),
            body_time: Histogram::new(BODY_BUCKETS),
            shared: Counter::default(),
            tally,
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
        self.tally().with_method(method, |tally| tally.response_time.observe(took.as_secs_f64()));
    }

    /// Counts an outcome that needs no more words.
    pub fn count(&self, outcome: Outcome) {
        *self.tally().outcomes.entry(outcome).or_default() += 1;
    }

    pub fn failed(&self, failure: &Failure) {
        self.count(failure.reason);
        let Failure { method, reason, detail, sent } = failure;
        if let (Some(method), Some(reason)) = (method, simplyblock_reason(reason)) {
            self.tally()
                .with_method(method, |tally| *tally.failures.entry(reason).or_default() += 1);
        }
        let (count, is_news) = self.tally().remember(failure);
        if is_news {
            tracing::warn!(port = self.port, method, reason, sent, count, "call failed: {detail}");
        } else {
            tracing::debug!(port = self.port, method, reason, sent, count, "call failed: {detail}");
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
    fn with_method(&mut self, method: &str, change: impl FnOnce(&mut MethodTally)) {
        if let Some(tally) = self.methods.get_mut(method) {
            return change(tally);
        }
        let method = if self.methods.len() < MAX_METHODS { method } else { OTHER_METHOD };
        let new = || MethodTally {
            response_time: Histogram::new(CALL_BUCKETS),
            failures: BTreeMap::new(),
        };
        change(self.methods.entry(method.to_owned()).or_insert_with(new));
    }

    /// Folds like failures into one, so that a storm of them hides no other.
    /// Returns their number, and whether a warning is due.
    fn remember(&mut self, failure: &Failure) -> (u64, bool) {
        let is_like = |recent: &RecentFailure| {
            let Failure { method, reason, sent, .. } = &recent.failure;
            (method, reason, sent) == (&failure.method, &failure.reason, &failure.sent)
        };
        let earlier =
            self.recent.iter().position(is_like).and_then(|index| self.recent.remove(index));
        let count = earlier.as_ref().map_or(1, |earlier| earlier.count + 1);
        let warned = earlier
            .map(|earlier| earlier.warned)
            .filter(|warned| warned.elapsed() < WARNING_INTERVAL);
        if self.recent.len() == FAILURES_KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(RecentFailure {
            failure: failure.clone(),
            time: SystemTime::now(),
            count,
            warned: warned.unwrap_or_else(Instant::now),
        });
        (count, warned.is_none())
    }
}

/// A caller's method as we may show it: anything that is not a plain, short name is "other".
pub fn label_for(method: &str) -> &str {
    let is_plain =
        method.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if is_plain && (1..=MAX_METHOD_LENGTH).contains(&method.len()) { method } else { OTHER_METHOD }
}

fn simplyblock_reason(reason: Outcome) -> Option<&'static str> {
    match reason {
        "timeout" => Some("timeout"),
        "unreachable" | "spdk_dead" => Some("unreachable"),
        "closed" | "reply_too_large" | "invalid_response" => Some("invalid_response"),
        _ => None,
    }
}
