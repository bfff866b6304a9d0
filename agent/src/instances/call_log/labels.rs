//! Which methods get series of their own. Callers choose the names, so there must be a limit.

use std::collections::{BTreeMap, HashMap};

use prometheus_client::metrics::histogram::Histogram;

use super::CALL_BUCKETS;

const MAX_METHOD_LENGTH: usize = 64;
const OTHER_METHOD: &str = "other";
/// Labels for the methods that SPDK has shown to have.
const CONFIRMED_LABELS: usize = 128;
/// More labels, for names of which it has answered no call yet.
const UNCONFIRMED_LABELS: usize = 48;
/// So many of each are kept for names that begin like those of SPDK and simplyblock.
const FAMILIAR_LABELS: usize = 32;
const FAMILIAR_PREFIXES: [&str; 12] = [
    "accel_",
    "alceml_",
    "bdev_",
    "distr_",
    "framework_",
    "iobuf_",
    "jc_",
    "keyring_",
    "nbd_",
    "nvmf_",
    "spdk_",
    "thread_",
];

/// What one call tells about its method.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Existence {
    Exists,
    DoesNotExist,
    Unanswered,
}

#[derive(Default)]
pub struct Methods(HashMap<String, MethodTally>);

pub struct MethodTally {
    pub response_time: Histogram,
    /// By the three reasons that simplyblock's proxy knows.
    pub failures: BTreeMap<&'static str, u64>,
    is_confirmed: bool,
}

impl Methods {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &MethodTally)> {
        self.0.iter()
    }

    /// The figures of `method`, or those of "other" if it gets no label.
    pub fn tally(&mut self, method: &str, existence: Existence) -> &mut MethodTally {
        let has_label = self.0.contains_key(method) || self.has_room(method, existence);
        let label = if has_label { method } else { OTHER_METHOD };
        let confirms = existence == Existence::Exists
            && self.0.get(label).is_none_or(|tally| !tally.is_confirmed)
            && self.has_room(label, existence);
        let tally = self.0.entry(label.to_owned()).or_insert_with(|| MethodTally {
            response_time: Histogram::new(CALL_BUCKETS),
            failures: BTreeMap::new(),
            is_confirmed: false,
        });
        tally.is_confirmed |= confirms;
        tally
    }

    fn has_room(&self, method: &str, existence: Existence) -> bool {
        let (is_confirmed, labels) = match existence {
            Existence::Exists => (true, CONFIRMED_LABELS),
            Existence::Unanswered => (false, UNCONFIRMED_LABELS),
            Existence::DoesNotExist => return false,
        };
        let is_familiar = FAMILIAR_PREFIXES.iter().any(|prefix| method.starts_with(prefix));
        let taken = self.0.values().filter(|tally| tally.is_confirmed == is_confirmed).count();
        taken < if is_familiar { labels } else { labels - FAMILIAR_LABELS }
    }
}

/// A caller's method as we may show it: anything that is not a plain, short name is "other".
pub fn label_for(method: &str) -> &str {
    let is_plain =
        method.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if is_plain && (1..=MAX_METHOD_LENGTH).contains(&method.len()) { method } else { OTHER_METHOD }
}
