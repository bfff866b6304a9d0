//! Takes a call through the queue and onto a connection.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::Version;
use crate::connection::{Connection, ROUND};
use crate::exchange::Exchange;
use crate::pool::{MAX_CONNECTIONS, Pool};
use crate::{Error, Limits, NotSent, Reply, Request, Snapshot};

/// Stands in for a timeout too large to add to an instant.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// How a [`Client`] uses SPDK. Start from [`Config::default`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Calls in flight at once, and so connections kept: 16. Each does 125 calls a second.
    pub pool_size: usize,
    /// Calls that may wait for a place: 1,024.
    pub max_waiting: usize,
    /// The timeout of calls that bring none: 300 s.
    pub timeout: Duration,
    /// Overrides the byte limit that follows from SPDK's version.
    pub max_request_bytes: Option<usize>,
    /// Overrides the value limit that follows from SPDK's version.
    pub max_request_values: Option<usize>,
    /// Whether calls wait for an SPDK that is away, instead of failing at once: no.
    pub hold: bool,
}

impl Config {
    /// The most connections that calls ever occupy, abandoned ones included.
    pub const MAX_POOL_SIZE: usize = MAX_CONNECTIONS;
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pool_size: 16,
            max_waiting: 1024,
            timeout: Duration::from_secs(300),
            max_request_bytes: None,
            max_request_values: None,
            hold: false,
        }
    }
}

/// The terms of one call. Both times count from its start, so they include the queue.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct CallOptions<'a> {
    /// After this time the call is never sent.
    pub send_within: Duration,
    /// After this time a call that was sent is abandoned.
    pub reply_within: Duration,
    /// Asked right before the call is sent; `false` withdraws it.
    pub still_wanted: &'a (dyn Fn() -> bool + Sync),
}

impl CallOptions<'_> {
    /// One timeout for the whole call.
    pub fn within(timeout: Duration) -> Self {
        Self { send_within: timeout, reply_within: timeout, still_wanted: &|| true }
    }
}

/// A pool of kept connections to one SPDK. Clones share it.
///
/// Dropping a call's future is safe: a waiting call is then never sent, and
/// the reply to a sent one goes to nobody.
#[derive(Debug, Clone)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    socket: PathBuf,
    config: Config,
    pool: Arc<Pool>,
    version: Mutex<Option<Version>>,
}

impl Client {
    /// Makes a client. It connects when it is first used.
    pub fn new(socket: impl Into<PathBuf>, config: Config) -> Self {
        let pool = Pool::new(&config);
        Self(Arc::new(Shared { socket: socket.into(), config, pool, version: Mutex::default() }))
    }

    /// The path of SPDK's socket.
    pub fn socket(&self) -> &Path {
        &self.0.socket
    }

    /// The settings that the client was made with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Runs a call with the configured timeout. See [`Client::call_with`].
    pub async fn call(&self, request: &Request) -> Result<Reply, Error> {
        self.call_with(request, CallOptions::within(self.0.config.timeout)).await
    }

    /// Runs a call. A JSON-RPC error is a [`Reply`] too; [`Reply::result`] tells them apart.
    pub async fn call_with(
        &self,
        request: &Request,
        options: CallOptions<'_>,
    ) -> Result<Reply, Error> {
        if request.is_notification() {
            return Err(NotSent::NoId.into());
        }
        let started = Instant::now();
        let exchange = self.send(request, started, options).await?;
        let sent = Instant::now();
        let mut reply = exchange.reply(started + options.reply_within.min(A_YEAR)).await?;
        reply.queue_time = sent - started;
        reply.response_time = sent.elapsed();
        Ok(reply)
    }

    /// Sends a request without waiting for its outcome. Its connection is not used again.
    ///
    /// From 26.05 on SPDK gives no sign that a notification has ended, so its connection
    /// could not be counted. Unless SPDK is known to be older, the request gets an id.
    pub async fn notify(&self, request: &Request, options: CallOptions<'_>) -> Result<(), NotSent> {
        let is_answered = !request.is_notification()
            || self.version().is_some_and(|version| !version.fields.is_modern());
        let request = if is_answered { request.clone() } else { request.with_id() };
        self.send(&request, Instant::now(), options).await?.outlast_notification();
        Ok(())
    }

    /// The largest request worth submitting now.
    ///
    /// While calls are held we cannot know which SPDK will come, so these are
    /// the highest limits. Each request is checked again before it is sent.
    pub fn limits(&self) -> Limits {
        let defaults = if self.0.pool.is_paused() {
            Limits::MODERN
        } else {
            Limits::for_version(self.0.version.lock().as_ref().map(|version| version.fields))
        };
        Limits {
            bytes: self.0.config.max_request_bytes.unwrap_or(defaults.bytes),
            values: self.0.config.max_request_values.unwrap_or(defaults.values),
        }
    }

    /// What SPDK last said it is, once a [`Monitor`](crate::Monitor) has asked.
    pub fn version(&self) -> Option<Version> {
        self.0.version.lock().clone()
    }

    /// Tells the client which SPDK it talks to, so that its limits follow.
    pub fn set_version(&self, version: Option<Version>) {
        *self.0.version.lock() = version;
    }

    /// The unfinished calls, and the connections.
    pub fn snapshot(&self) -> Snapshot {
        self.0.pool.snapshot()
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    async fn send(
        &self,
        request: &Request,
        started: Instant,
        options: CallOptions<'_>,
    ) -> Result<Exchange, NotSent> {
        self.limits().admit(request)?;
        let deadline = started + options.send_within.min(A_YEAR);
        let ticket = self.0.pool.enqueue(Arc::clone(request.method()))?;
        let sending = async {
            loop {
                ticket.turn().await;
                match self.write(request, deadline, options).await {
                    Err(NotSent::Unreachable(_)) if self.0.config.hold => {
                        sleep(ROUND).await;
                        ticket.requeue();
                    }
                    written => return written,
                }
            }
        };
        let connection = timeout_at(deadline, sending).await.map_err(|_| NotSent::TimedOut)??;
        Ok(Exchange { ticket, connection })
    }

    async fn write(
        &self,
        request: &Request,
        deadline: Instant,
        options: CallOptions<'_>,
    ) -> Result<Connection, NotSent> {
        self.limits().admit(request)?;
        let mut connection = match self.0.pool.take_idle() {
            Some(connection) => connection,
            None => Connection::open(&self.0.socket).await.map_err(NotSent::Unreachable)?,
        };
        // Timers and hang-ups are noticed a little late, so look once more.
        let withdrawal = if Instant::now() >= deadline {
            Some(NotSent::TimedOut)
        } else {
            (!(options.still_wanted)()).then_some(NotSent::CallerLeft)
        };
        if let Some(reason) = withdrawal {
            self.0.pool.keep(connection);
            return Err(reason);
        }
        connection.send(request).await.map_err(NotSent::Unreachable)?;
        Ok(connection)
    }
}
