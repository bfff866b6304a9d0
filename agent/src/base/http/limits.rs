//! What a peer may take of our time and memory.

use std::time::Duration;

use crate::base::settings::{Setting, Settings, Sources};

const MAX_CONNECTIONS: Setting = Setting::value(
    "max-connections",
    "N",
    "Open connections per port; at the limit an idle one makes room",
)
.default("4096")
.env(&["MAX_CONCURRENT_CONNECTIONS"]);
const MAX_HEADER_BYTES: Setting =
    Setting::value("max-header-bytes", "BYTES", "Size of a request's line and headers")
        .default("16384");
const KEEPALIVE_TIMEOUT: Setting =
    Setting::value("keepalive-timeout", "TIME", "How long an idle connection is kept")
        .default("300")
        .env(&["KEEPALIVE_TIMEOUT"]);
const HANDSHAKE_TIMEOUT: Setting =
    Setting::value("handshake-timeout", "TIME", "Time for a TLS handshake").default("10");
const HEADER_TIMEOUT: Setting =
    Setting::value("header-timeout", "TIME", "Time for a request's headers").default("10");
const BODY_TIMEOUT: Setting =
    Setting::value("body-timeout", "TIME", "Time for a request's body").default("10");
const WRITE_TIMEOUT: Setting =
    Setting::value("write-timeout", "TIME", "How long a caller may leave its reply unread")
        .default("30");

#[derive(Debug, Clone, Copy)]
pub struct HttpLimits {
    pub max_connections: usize,
    pub max_header_bytes: usize,
    pub keepalive_timeout: Duration,
    pub handshake_timeout: Duration,
    pub header_timeout: Duration,
    pub body_timeout: Duration,
    pub write_timeout: Duration,
}

impl Settings for HttpLimits {
    fn read(sources: &mut Sources) -> Self {
        Self {
            max_connections: sources.get(&MAX_CONNECTIONS),
            max_header_bytes: sources.get(&MAX_HEADER_BYTES),
            keepalive_timeout: sources.get(&KEEPALIVE_TIMEOUT),
            handshake_timeout: sources.get(&HANDSHAKE_TIMEOUT),
            header_timeout: sources.get(&HEADER_TIMEOUT),
            body_timeout: sources.get(&BODY_TIMEOUT),
            write_timeout: sources.get(&WRITE_TIMEOUT),
        }
    }
}

impl HttpLimits {
    pub(super) fn shortest_timeout(&self) -> Duration {
        [self.handshake_timeout, self.header_timeout, self.body_timeout, self.write_timeout]
            .into_iter()
            .fold(self.keepalive_timeout, Duration::min)
    }
}
