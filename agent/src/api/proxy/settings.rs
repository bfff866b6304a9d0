//! The settings that all RPC ports share.

use std::sync::Arc;
use std::time::Duration;

use spdk_client::{Config, MemoryBudget};

use super::classes::Classifier;
use crate::http::HttpLimits;
use crate::settings::{Parse, Setting, Settings, Sources};
use crate::tls::{ServerTls, ServerTlsSettings};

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
    "Normal calls in flight per instance; all places together are 55 at most",
)
.default("16")
.env(&["MAX_CONCURRENT_SPDK"]);
const URGENT_CALLS: Setting =
    Setting::value("urgent-calls", "N", "More places, for urgent calls").default("8");
const RESERVED_CALLS: Setting =
    Setting::value("reserved-calls", "N", "More places, for the reserved methods").default("4");
const BULK_CALLS: Setting =
    Setting::value("bulk-calls", "N", "How many of the calls in flight may be listings")
        .default("2");
const BULK_PATIENCE: Setting = Setting::value(
    "bulk-patience",
    "TIME",
    "How long a listing counts against --bulk-calls while SPDK answers other calls",
)
.default("2");
const MAX_REPLY_MEMORY: Setting = Setting::value(
    "max-reply-memory",
    "SIZE",
    "Memory for large replies, of all instances together",
)
.default("64MiB");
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

#[derive(Clone)]
pub struct ProxySettings {
    pub client: Config,
    pub timeout_margin: f64,
    pub classifier: Classifier,
    pub stall_timeout: Duration,
    pub limits: HttpLimits,
    pub tls: Option<Arc<ServerTls>>,
}

/// True unless it is plainly false: the older Python proxy took any text for true.
struct UnlessFalse(bool);

impl Parse for UnlessFalse {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(bool::parse(text).unwrap_or(true)))
    }
}

impl Parse for MemoryBudget {
    fn parse(text: &str) -> Result<Self, String> {
        let bytes =
            parse_size::parse_size(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self::new).ok_or("expected a size such as 64MiB".into())
    }
}

impl Settings for ProxySettings {
    fn read(sources: &mut Sources) -> Self {
        let mut client = Config::default();
        client.timeout = sources.get(&TIMEOUT);
        let timeout_margin = sources.get(&TIMEOUT_MARGIN);
        client.pool_size = sources.get(&MAX_CONCURRENT_CALLS);
        client.urgent_places = sources.get(&URGENT_CALLS);
        client.reserved_places = sources.get(&RESERVED_CALLS);
        client.bulk_places = sources.get(&BULK_CALLS);
        client.bulk_patience = sources.get(&BULK_PATIENCE);
        client.memory = sources.get(&MAX_REPLY_MEMORY);
        if let UnlessFalse(false) = sources.get(&MULTI_THREADING) {
            (client.pool_size, client.urgent_places, client.reserved_places) = (1, 0, 0);
        }
        client.max_waiting = sources.get(&MAX_WAITING_CALLS);
        client.max_request_bytes = sources.optional(&MAX_REQUEST_BYTES);
        client.max_request_values = sources.optional(&MAX_REQUEST_VALUES);
        Self {
            client,
            timeout_margin,
            classifier: Classifier::read(sources),
            stall_timeout: sources.get(&STALL_TIMEOUT),
            limits: HttpLimits::read(sources),
            tls: ServerTlsSettings::read(sources).load("proxy", sources),
        }
    }
}
