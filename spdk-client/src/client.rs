//! Takes a call through the queue and onto a connection.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::Version;
use crate::connection::{Connection, ROUND};
use crate::exchange::{Addressee, Exchange, Pending};
use crate::pool::{Mark, Pool, Ticket, Turn};
use crate::{CallOptions, Config, Error, Limits, NotSent, Reply, Request, Snapshot};

/// A pool of kept connections to one SPDK. Clones share it.
///
/// Dropping a call's future is safe: a waiting call is then never sent, and
/// a sent one frees its place, and its reply goes to nobody.
#[derive(Debug, Clone)]
pub struct Client {
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    socket: PathBuf,
    config: Config,
    pool: Arc<Pool>,
    version: Mutex<Option<Version>>,
}

/// How a call left the queue.
enum Departure {
    Sent(Connection, Mark),
    Shared(Pending),
}

impl Client {
    /// Makes a client. It connects when it is first used.
    pub fn new(socket: impl Into<PathBuf>, config: Config) -> Self {
        let socket = socket.into();
        let pool = Pool::new(&socket, &config);
        let shared = Arc::new(Shared { socket, config, pool, version: Mutex::default() });
        Self { shared }
    }

    /// The path of SPDK's socket.
    pub fn socket(&self) -> &Path {
        &self.shared.socket
    }

    /// The settings that the client was made with.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// Runs a call with the configured timeout. See [`Client::call_with`].
    pub async fn call(&self, request: &Request) -> Result<Reply, Error> {
        self.call_with(request, CallOptions::within(self.config().timeout)).await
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
        let reply_by = after(options.reply_within);
        let (ticket, departure) = self.depart(request, options, reply_by).await?;
        let (sent, was_shared) = (Instant::now(), matches!(departure, Departure::Shared(_)));
        let pending = match departure {
            Departure::Shared(pending) => pending,
            Departure::Sent(connection, mark) => {
                let (caller, pending) = Addressee::new(reply_by);
                let mut addressees = if options.class.shareable {
                    self.pool().gather_sharers(request, mark)
                } else {
                    Vec::new()
                };
                addressees.push(caller);
                tokio::spawn(
                    Exchange { ticket, connection }
                        .deliver(addressees, self.config().memory.clone()),
                );
                pending
            }
        };
        let mut reply = pending.reply().await?;
        (reply.queue_time, reply.response_time, reply.was_shared) =
            (sent - started, sent.elapsed(), was_shared);
        Ok(reply)
    }

    /// Sends a request without waiting for its outcome. Its connection is not used again.
    ///
    /// From 26.05 on SPDK gives no sign that a notification has ended, so its connection
    /// could not be counted. Unless SPDK is known to be older, the request gets an id.
    pub async fn notify(
        &self,
        request: &Request,
        mut options: CallOptions<'_>,
    ) -> Result<(), NotSent> {
        let is_answered = !request.is_notification()
            || self.version().is_some_and(|version| !version.fields.is_modern());
        let request = if is_answered { request.clone() } else { request.with_id() };
        options.class.shareable = false;
        if let (ticket, Departure::Sent(connection, _)) =
            self.depart(&request, options, Instant::now()).await?
        {
            tokio::spawn(Exchange { ticket, connection }.abandon());
        }
        Ok(())
    }

    /// Whether calls wait for an SPDK that is away, instead of failing at once. At first they do not.
    pub fn set_hold(&self, hold: bool) {
        self.pool().set_hold(hold);
    }

    /// Opens the connections that are kept for [`Lane::Reserved`](crate::Lane::Reserved), if SPDK
    /// listens. It needs a runtime. A [`Monitor`](crate::Monitor) does this whenever SPDK answers.
    pub fn open_reserve(&self) {
        self.pool().fill_reserve();
    }

    /// Keeps the pool at [`Config::pool_size`] for `time`, as while another client finishes its calls.
    pub fn hold_growth(&self, time: Duration) {
        self.pool().hold_growth(after(time));
    }

    /// Leaves SPDK's connections to another client: from now on none is kept but for the calls in flight.
    pub fn retire(&self) {
        self.pool().retire(0);
    }

    /// Like [`Client::retire`], but keeps one connection for reserved calls until `grace` is over.
    pub fn retire_within(&self, grace: Duration) -> impl Future<Output = ()> + use<> {
        self.pool().retire(1);
        let client = self.clone();
        async move {
            sleep(grace).await;
            client.retire();
        }
    }

    /// The largest request worth submitting now.
    ///
    /// While calls are held we cannot know which SPDK will come, so these are
    /// the highest limits. Each request is checked again before it is sent.
    pub fn limits(&self) -> Limits {
        let defaults = if self.pool().is_paused() {
            Limits::MODERN
        } else {
            Limits::for_version(self.shared.version.lock().as_ref().map(|version| version.fields))
        };
        Limits {
            bytes: self.config().max_request_bytes.unwrap_or(defaults.bytes),
            values: self.config().max_request_values.unwrap_or(defaults.values),
        }
    }

    /// What SPDK last said it is, once a [`Monitor`](crate::Monitor) has asked.
    pub fn version(&self) -> Option<Version> {
        self.shared.version.lock().clone()
    }

    /// Tells the client which SPDK it talks to, so that its limits follow.
    pub fn set_version(&self, version: Option<Version>) {
        *self.shared.version.lock() = version;
    }

    /// The unfinished calls, and the connections.
    pub fn snapshot(&self) -> Snapshot {
        self.pool().snapshot()
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.shared.pool
    }

    async fn depart(
        &self,
        request: &Request,
        options: CallOptions<'_>,
        reply_by: Instant,
    ) -> Result<(Ticket, Departure), NotSent> {
        self.limits().admit(request)?;
        let send_by = after(options.send_within);
        let ticket = self.shared.pool.enqueue(request, options.class, reply_by)?;
        let departing = async {
            loop {
                if let Turn::Share(pending) = ticket.turn().await {
                    return Ok(Departure::Shared(pending));
                }
                match self.send(&ticket, request, send_by, options).await {
                    Err(NotSent::Unreachable(_)) if self.pool().holds() => {
                        sleep(ROUND).await;
                        ticket.requeue();
                    }
                    sent => return sent,
                }
            }
        };
        let departure = timeout_at(send_by, departing).await.map_err(|_| NotSent::TimedOut)??;
        Ok((ticket, departure))
    }

    async fn send(
        &self,
        ticket: &Ticket,
        request: &Request,
        send_by: Instant,
        options: CallOptions<'_>,
    ) -> Result<Departure, NotSent> {
        self.limits().admit(request)?;
        let mut connection = ticket.connection().await.map_err(NotSent::Unreachable)?;
        // Timers and hang-ups are noticed a little late, so look once more.
        let withdrawal = if Instant::now() >= send_by {
            Some(NotSent::TimedOut)
        } else {
            (!(options.still_wanted)()).then_some(NotSent::CallerLeft)
        };
        if let Some(reason) = withdrawal {
            self.pool().keep(connection);
            return Err(reason);
        }
        let mark = self.pool().mark();
        connection.send(request).await.map_err(NotSent::Unreachable)?;
        Ok(Departure::Sent(connection, mark))
    }
}

/// A deadline that cannot overflow.
fn after(time: Duration) -> Instant {
    const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    Instant::now() + time.min(A_CENTURY)
}
