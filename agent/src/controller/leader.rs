//! Lets one controller act at a time.
//!
//! The election crate takes and renews the Lease, but its word is not enough to act on: it goes on
//! reporting leadership while renewals fail, and a rival with a stale view can evict a new holder.
//! So we act only within a *trust time* of a read that showed us as the holder, and a new holder
//! first waits that long. Two terms then cannot overlap, whatever the hosts' clocks say.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use crate::base::settings::Parse;
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::{Failure, REQUEST_TIMEOUT, Retry, send};

const LEASE_NAME: &str = "spdk-agent-controller";
const READS_PER_TRUST_TIME: u32 = 4;
const RESIGN_TIMEOUT: Duration = Duration::from_secs(3);

/// Whole seconds, as a Lease has them.
#[derive(Debug, Clone, Copy)]
pub struct LeaseDuration(u64);

impl Parse for LeaseDuration {
    fn parse(text: &str) -> Result<Self, String> {
        let time = Duration::parse(text).ok().filter(|time| time.subsec_nanos() == 0);
        let seconds = time.map(|time| time.as_secs()).filter(|time| (3..=3600).contains(time));
        seconds.map(Self).ok_or("expected whole seconds, from 3s to 1h".into())
    }
}

/// The Lease, for Events about the controller as a whole.
pub fn lease_reference(connection: &Connection) -> ObjectReference {
    let (name, namespace) = (Some(LEASE_NAME.into()), Some(connection.namespace.clone()));
    ObjectReference { name, namespace, ..Lease::default().object_ref(&()) }
}

pub struct Election {
    connection: Connection,
    identity: String,
    seconds: u64,
}

impl Election {
    pub fn new(connection: &Connection, LeaseDuration(seconds): LeaseDuration) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let identity = format!("{}_{:08x}", host.to_string_lossy(), Uuid::new_v4().as_fields().0);
        Self { connection: connection.clone(), identity, seconds }
    }

    /// The host's name, and a suffix that tells this process from an earlier one.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Runs `lead` whenever we are the leader, and drops it the moment that is in doubt.
    pub async fn run(&self, lead: impl AsyncFn() -> Infallible) -> Infallible {
        tracing::info!(identity = self.identity, "standing by for the Lease {LEASE_NAME}");
        let mandate = Sender::new(Instant::now());
        let mut until = mandate.subscribe();
        let terms = async {
            loop {
                // The sender outlives this loop.
                let _ = until.wait_for(|until| Instant::now() < *until).await;
                tracing::info!("now the leader");
                tokio::select! {
                    // After a pause of the whole process, the work must not get a turn first.
                    biased;
                    () = lapse(&until) => {}
                    never = lead() => return never,
                }
                tracing::warn!("no longer the leader: cannot confirm that we hold the Lease");
            }
        };
        tokio::select! {
            never = self.campaign() => never,
            never = self.confirm(&mandate) => never,
            never = terms => never,
        }
    }

    /// Frees the Lease if it is ours. Call it once [`Self::run`] has been dropped.
    pub async fn resign(&self) {
        let release = async { self.manager().await?.release().await };
        if !matches!(timeout(RESIGN_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease {LEASE_NAME}; it will expire");
        }
    }

    /// Creates the Lease if it is missing.
    async fn manager(&self) -> Result<LeaseManager, LeaseManagerError> {
        let manager = LeaseManagerBuilder::new(self.connection.client.clone(), LEASE_NAME)
            .with_namespace(&self.connection.namespace)
            .with_identity(&self.identity)
            // The lock is a conflict between field managers, so each of us needs its own.
            .with_field_manager(&self.identity)
            .with_duration(self.seconds)
            .with_grace(self.seconds * 2 / 3);
        manager.build().await
    }

    async fn campaign(&self) -> Infallible {
        let (what, mut retry) = ("take part in the leader election", Retry::default());
        loop {
            let attempt = async {
                let manager = self.manager().await?;
                loop {
                    manager.changed().await?;
                }
            };
            // The crate's requests have no deadline. Starting afresh costs two reads.
            let result: Result<Result<Infallible, LeaseManagerError>, _> =
                timeout(REQUEST_TIMEOUT, attempt).await;
            match result {
                Ok(Err(LeaseManagerError::KubeError(error))) => {
                    sleep(retry.failed(what, error.into())).await
                }
                Ok(Err(error)) => sleep(retry.failed(what, Failure::new(error.to_string()))).await,
                Err(_) => retry.succeeded(what),
            }
        }
    }

    /// Keeps `mandate` at the time until which we may act.
    async fn confirm(&self, mandate: &Sender<Instant>) -> Infallible {
        let trust = Duration::from_secs(self.seconds) / 3;
        let leases = self.connection.namespaced::<Lease>();
        let (what, mut retry, mut held) = ("read the leader's Lease", Retry::default(), None);
        loop {
            let asked = Instant::now();
            let read = timeout(trust, send(leases.get_opt(LEASE_NAME))).await;
            let read = read.unwrap_or_else(|_| Err(Failure::timeout(trust)));
            let read = read.map_err(|failure| retry.failed(what, failure));
            // A leader keeps its pace while that may save its term.
            let backoff = read.as_ref().err().copied().filter(|_| *mandate.borrow() <= asked);
            if let Ok(lease) = read {
                retry.succeeded(what);
                let ours = (lease.and_then(|lease| lease.spec))
                    .filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity));
                // Another acquireTime means that someone else may have led in between.
                held = ours.map(|spec| match held.take() {
                    Some((acquired, since)) if acquired == spec.acquire_time => (acquired, since),
                    _ => (spec.acquire_time, Instant::now()),
                });
                let may_act = held.as_ref().is_some_and(|(_, since)| since.elapsed() >= trust);
                mandate.send_replace(if may_act { asked + trust } else { asked });
            }
            sleep(backoff.unwrap_or_default()).await;
            sleep_until(asked + trust / READS_PER_TRUST_TIME).await;
        }
    }
}

/// Ends once `until` has passed. Each poll reads the clock, which a timer alone would not.
async fn lapse(until: &Receiver<Instant>) {
    let mut timer = std::pin::pin!(sleep_until(*until.borrow()));
    std::future::poll_fn(|context| {
        let deadline = *until.borrow();
        if Instant::now() >= deadline {
            return std::task::Poll::Ready(());
        }
        timer.as_mut().reset(deadline);
        timer.as_mut().poll(context)
    })
    .await;
}
