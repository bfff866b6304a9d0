//! The settings that all RPC ports share.

use std::sync::Arc;
use std::time::Duration;

use spdk_client::{Config, MemoryBudget};

use super::classes::Classifier;
use crate::base::http::HttpLimits;
use crate::base::settings::{Parse, Setting, Settings, Sources};
use crate::base::tls::{ServerTls, ServerTlsSettings};

pub const TIMEOUT: Setting =
    Setting::value("timeout", "TIME", "Longest wait for SPDK").default("300").env(&["TIMEOUT"]);
const TIMEOUT_MARGIN: Setting = Setting::value(
    "timeout-margin",
    "FACTOR",
    "A call that was sent gets this many times its X-RPC-Timeout",
)
.default("2")
.env(&["SPDK_TIMEOUT_MARGIN"]);
const MAX_CONCURRENT_CALLS: Setting = Setting::value(
    "max-concurrent-calls",
    "N",
    "Normal calls in flight per instance; by default 16, and more on demand; all places together are 55 at most",
)
.env(&["MAX_CONCURRENT_SPDK"]);
const GROWTH_PATIENCE: Setting = Setting::value(
    "growth-patience",
    "TIME",
    "Without --max-concurrent-calls, places are added while SPDK answers within this time",
)
.default("12ms");
const URGENT_CALLS: Setting =
    Setting::value("urgent-calls", "N", "More places, for urgent calls").default("8");
const RESERVED_CALLS: Setting =
    Setting::value("reserved-calls", "N", "More places, for the reserved methods").default("4");
const BULK_CALLS: Setting = Setting::value(
    "bulk-calls",
    "N",
    "How many of the calls in flight may be listings; by default 2, and 6 more whose replies have begun",
);
const BULK_PATIENCE: Setting = Setting::value(
    "bulk-patience",
    "TIME",
    "How long a listing counts against --bulk-calls while SPDK answers other calls",
)
.default("2");
const MAX_REPLY_MEMORY: Setting = Setting::value(
    "max-reply-memory",
    "SIZE",
    "Memory for large replies, of all instances together; by default 128MiB, and 64MiB for one",
);
const MAX_REQUEST_MEMORY: Setting = Setting::value(
    "max-request-memory",
    "SIZE",
    "Memory for requests that are being read or wait, of all instances together",
)
.default("48MiB");
const MULTI_THREADING: Setting =
    Setting::switch("multi-threading", "Run calls concurrently; false runs one at a time")
        .default("true")
        .env(&["MULTI_THREADING_ENABLED"]);
const MAX_WAITING_CALLS: Setting =
    Setting::value("max-waiting-calls", "N", "Calls that may wait per instance").default("1024");
const MAX_REQUEST_BYTES: Setting = Setting::value(
    "max-request-bytes",
    "BYTES",
    "Size of a request; by default 32768, or 262144 from SPDK 26.05",
);
const MAX_REQUEST_VALUES: Setting = Setting::value(
    "max-request-values",
    "N",
    "JSON values in a request; by default 4096, or 8192 from SPDK 26.05",
);
const STALL_TIMEOUT: Setting =
    Setting::value("stall-timeout", "TIME", "Silence after which SPDK is reported as stalled")
        .default("2");

/// SPDK writes a reply of 1 MB in six rounds, in which it can run as many listings.
const BULK_REPLIES: usize = 6;
/// Twice the largest reply. All instances together get twice that.
const REPLY_MEMORY_FOR_ONE: usize = 64 << 20;
/// Time for a prompt reader to finish a reply. Behind slower ones, a call fails instead of waiting.
const READER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ProxySettings {
    /// Its memory is that of all instances. See [`Self::instance_client`].
    pub client: Config,
    reply_memory_for_one: usize,
    pub request_memory: MemoryBudget,
    pub timeout_margin: f64,
    pub classifier: Classifier,
    pub stall_timeout: Duration,
    pub limits: HttpLimits,
    pub tls: Option<Arc<ServerTls>>,
    /// Values that work, but probably not as meant.
    pub warnings: Vec<String>,
}

/// A switch that any other text turns on, as it did for the older Python proxy.
struct LenientSwitch(Result<bool, String>);

impl Parse for LenientSwitch {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(bool::parse(text).map_err(|_| text.to_owned())))
    }
}

impl Parse for MemoryBudget {
    fn parse(text: &str) -> Result<Self, String> {
        let bytes =
            parse_size::parse_size(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self::new).ok_or("expected a size such as 64MiB".into())
    }
}

impl ProxySettings {
    /// The terms of one more instance's client, with a share of the memory for replies.
    pub fn instance_client(&self) -> Config {
        let mut config = self.client.clone();
        config.memory = config.memory.share(self.reply_memory_for_one, READER_PATIENCE);
        config
    }
}

pub(super) fn keep_to_one_call(client: &mut Config) {
    (client.pool_size, client.pool_growth) = (1, 0);
    (client.urgent_places, client.reserved_places) = (0, 0);
}

impl Settings for ProxySettings {
    fn read(sources: &mut Sources) -> Self {
        let mut client = Config::default();
        client.timeout = sources.get(&TIMEOUT);
        let timeout_margin = sources.get(&TIMEOUT_MARGIN);
        match sources.optional(&MAX_CONCURRENT_CALLS) {
            Some(calls) => client.pool_size = calls,
            None => client.pool_growth = Config::MAX_POOL_SIZE,
        }
        client.growth_patience = sources.get(&GROWTH_PATIENCE);
        client.urgent_places = sources.get(&URGENT_CALLS);
        client.reserved_places = sources.get(&RESERVED_CALLS);
        match sources.optional(&BULK_CALLS) {
            Some(calls) => client.bulk_places = calls,
            None => client.bulk_replies = BULK_REPLIES,
        }
        client.bulk_patience = sources.get(&BULK_PATIENCE);
        client.confirm_connections = true;
        let reply_memory_for_one;
        (client.memory, reply_memory_for_one) = match sources.optional(&MAX_REPLY_MEMORY) {
            Some(memory) => (memory, usize::MAX),
            None => (MemoryBudget::new(2 * REPLY_MEMORY_FOR_ONE), REPLY_MEMORY_FOR_ONE),
        };
        let request_memory = sources.get(&MAX_REQUEST_MEMORY);
        let LenientSwitch(is_concurrent) = sources.get(&MULTI_THREADING);
        let warnings = Vec::from_iter(is_concurrent.as_ref().err().map(|text| {
            let origin = sources.find(&MULTI_THREADING).map(|it| it.origin).unwrap_or_default();
            format!("{origin}: {text:?} is neither true nor false; using true, as simplyblock's proxy does")
        }));
        if is_concurrent == Ok(false) {
            keep_to_one_call(&mut client);
        }
        client.max_waiting = sources.get(&MAX_WAITING_CALLS);
        client.max_request_bytes = sources.optional(&MAX_REQUEST_BYTES);
        client.max_request_values = sources.optional(&MAX_REQUEST_VALUES);
        Self {
            client,
            reply_memory_for_one,
            request_memory,
            timeout_margin,
            classifier: Classifier::read(sources),
            stall_timeout: sources.get(&STALL_TIMEOUT),
            limits: HttpLimits::read(sources),
            tls: ServerTlsSettings::read(sources).load("proxy", sources),
            warnings,
        }
    }
}
