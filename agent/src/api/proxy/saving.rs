//! What persistence adds to a call: none reaches an SPDK before its restore, and a change is saved.

use std::time::Duration;

use hyper::StatusCode;
use parking_lot::Mutex;
use spdk_client::Request as Call;
use tokio::time::timeout;

use super::failure::Refusal;
use crate::instances::persistence::{Barrier, Persistence, Process};
use crate::instances::{Instance, State};

/// They change nothing. Only the keys that they return keep them from being read-only.
const READING_KEYS: [&str; 5] = [
    "accel_crypto_keys_get",
    "bdev_rbd_get_clusters_info",
    "framework_get_config",
    "iscsi_get_auth_groups",
    "keyring_get_keys",
];
/// SPDK answers on while it takes itself apart, so a save would find only a part.
const KILL: &str = "spdk_kill_instance";
/// A save gets this even if the calls have used up the caller's time.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

/// The changes of one request. If it is dropped before they are saved, they are saved later.
pub(super) struct Unsaved<'a> {
    instance: &'a Instance,
    state: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    /// The SPDK that the call in flight has gone to, if that call can change something.
    in_flight: Option<Process>,
    /// The SPDK that the call in flight has gone to, if that call ends it.
    killing: Option<Process>,
    /// The SPDK that has made the first change.
    made: Option<Process>,
    count: usize,
    is_in_doubt: bool,
    barrier: Option<Barrier>,
}

impl<'a> Unsaved<'a> {
    pub fn new(instance: &'a Instance) -> Self {
        Self { instance, state: Mutex::default() }
    }

    /// Asked right before `call` is written. A partly restored SPDK may be looked at.
    pub fn lets_pass(&self, call: &Call) -> bool {
        let Some(persistence) = self.persistence() else { return true };
        let may_change = !(call.is_read_only() || READING_KEYS.contains(&&**call.method()));
        let mut state = self.state.lock();
        match persistence.check() {
            Ok(process) if &**call.method() == KILL => state.killing = Some(process),
            Ok(process) => state.in_flight = may_change.then_some(process),
            Err(Barrier::RestoreFailed { .. }) if !may_change => {}
            Err(barrier) => state.barrier = Some(barrier),
        }
        state.barrier.is_none()
    }

    /// Whether the last call was kept back and may try again. It waits only where it would for SPDK.
    pub async fn may_retry(&self, patience: Duration) -> Result<bool, Refusal> {
        let barrier = self.state.lock().barrier.take();
        let Some((barrier, persistence)) = barrier.zip(self.persistence()) else {
            return Ok(false);
        };
        let waits = matches!(self.instance.state(), State::Starting | State::Up);
        let reason = match barrier {
            Barrier::Restoring
                if waits && timeout(patience, persistence.until_judged()).await.is_ok() =>
            {
                return Ok(true);
            }
            Barrier::Restoring => "restoring",
            Barrier::RestoreFailed { .. } => "restore_failed",
        };
        Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason, format!("not sent: {barrier}")))
    }

    /// Notes the end of a call. `has_succeeded` is `None` where SPDK's answer is not known.
    pub fn note(&self, has_succeeded: Option<bool>) {
        let mut state = self.state.lock();
        if let (Some(process), Some(true)) = (state.killing.take(), has_succeeded) {
            self.persistence().inspect(|persistence| persistence.note_ending(process));
        }
        match (state.in_flight.take(), has_succeeded) {
            (Some(process), Some(true)) => {
                state.made = state.made.or(Some(process));
                state.count += 1;
            }
            (Some(_), None) => state.is_in_doubt = true,
            _ => {}
        }
    }

    /// How many calls have made a change so far.
    pub fn count(&self) -> usize {
        self.state.lock().count
    }

    /// `what_ran` is for the message of a failure.
    pub async fn save(self, what_ran: &str, patience: Duration) -> Result<(), Refusal> {
        let made = self.state.lock().made;
        let Some((process, persistence)) = made.zip(self.persistence()) else { return Ok(()) };
        let outcome = timeout(patience.max(MIN_PATIENCE), persistence.save(process)).await;
        if let Err(cause) = outcome.unwrap_or_else(|_| Err("timed out".into())) {
            let detail = format!("{what_ran} ran, but the configuration is not saved: {cause}");
            let mut refusal = Refusal::new(StatusCode::BAD_GATEWAY, "not_saved", detail);
            refusal.failure.sent = true;
            return Err(refusal);
        }
        self.state.lock().made = None;
        Ok(())
    }

    fn persistence(&self) -> Option<&'a Persistence> {
        self.instance.persistence.as_deref()
    }
}

impl Drop for Unsaved<'_> {
    fn drop(&mut self) {
        let Changes { in_flight, made, is_in_doubt, .. } = *self.state.get_mut();
        if is_in_doubt || in_flight.or(made).is_some() {
            self.persistence().inspect(|persistence| persistence.save_later());
        }
    }
}
