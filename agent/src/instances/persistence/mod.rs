//! A configuration that comes back: saved after each change, and restored into a new SPDK.

mod by_hand;
mod configuration;
mod entry;
mod keeper;
mod replay;
mod session;
mod store;
mod turn;
mod volumes;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use by_hand::{ByHand, Restored};
pub use configuration::Difference;
use keeper::Keeper;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub use session::Process;
use spdk_client::Client;
use store::Store;
use tokio::sync::{Notify, oneshot, watch};
pub use turn::Incomplete;
pub use volumes::VolumeListing;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// SPDK has not been judged yet, or is being restored.
    #[default]
    Pending,
    Saved,
    /// SPDK has a configuration of its own, which is saved at its first change.
    LeftAlone,
    SaveFailed,
    RestoreFailed,
}

impl Standing {
    pub const ALL: [Self; 5] =
        [Self::Pending, Self::Saved, Self::LeftAlone, Self::SaveFailed, Self::RestoreFailed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Saved => "saved",
            Self::LeftAlone => "left_alone",
            Self::SaveFailed => "save_failed",
            Self::RestoreFailed => "restore_failed",
        }
    }
}

/// For `status` and the metrics.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub state: Standing,
    pub file: PathBuf,
    pub problem: Option<String>,
    /// All that a failed restore has left out.
    pub missing: Vec<String>,
    pub saves: u64,
    pub restores: u64,
}

/// Why a call may not go to the SPDK that is there now.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Barrier {
    #[error("the saved configuration has yet to be restored")]
    Restoring,
    #[error("the saved configuration is not restored: {problem}")]
    RestoreFailed { problem: String, missing: usize },
}

impl Barrier {
    /// For `/readyz`, which anyone may read: it names no object and no path.
    pub fn summary(&self) -> String {
        let count = match self {
            Self::Restoring => return self.to_string(),
            Self::RestoreFailed { missing: 0, .. } => String::new(),
            Self::RestoreFailed { missing, .. } => format!(": {missing} missing"),
        };
        format!("the saved configuration is not restored{count}; see `spdk-agent status`")
    }
}

/// What the keeper has found of one SPDK.
#[derive(Clone, Default)]
struct Verdict {
    process: Option<Process>,
    standing: Standing,
    problem: Option<String>,
    missing: Vec<String>,
}

#[derive(Default)]
struct Tally {
    saves: u64,
    restores: u64,
    save_error: Option<String>,
}

struct Waiter {
    process: Process,
    mailbox: oneshot::Sender<Result<(), String>>,
}

/// An instance's side of its [`Keeper`].
pub struct Persistence {
    port: u16,
    socket: PathBuf,
    store: Store,
    verdict: watch::Sender<Verdict>,
    tally: Mutex<Tally>,
    waiters: Mutex<Vec<Waiter>>,
    /// Whether SPDK may have a change that is not saved, and that nobody waits for.
    is_owed: AtomicBool,
    /// The SPDK that has been told to end. What it lists from then on is only a part.
    ending: Mutex<Option<Process>>,
    has_answered: AtomicBool,
    wake: Notify,
}

impl Persistence {
    pub(super) fn new(state_dir: &Path, port: u16, socket: &Path) -> Arc<Self> {
        Arc::new(Self {
            port,
            socket: socket.into(),
            store: Store::new(state_dir, port),
            verdict: watch::Sender::default(),
            tally: Mutex::default(),
            waiters: Mutex::default(),
            is_owed: AtomicBool::new(false),
            ending: Mutex::default(),
            has_answered: AtomicBool::new(false),
            wake: Notify::new(),
        })
    }

    /// Saves and restores for ever, and calls `on_verdict` when [`Self::check`] may have changed.
    pub(super) async fn keep(self: Arc<Self>, client: Client, on_verdict: impl Fn()) {
        Keeper::new(self, client).run(on_verdict).await;
    }

    pub(super) fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }

    /// The SPDK that is behind the socket at this very moment, if it is whole.
    ///
    /// Asked with a connection in hand, this proves that the connection leads to no newer one.
    pub fn check(&self) -> Result<Process, Barrier> {
        let (process, verdict) = (Process::behind(&self.socket), self.verdict.borrow());
        let process = process.filter(|_| process == verdict.process).ok_or(Barrier::Restoring)?;
        let Some(problem) = verdict.problem.clone() else { return Ok(process) };
        Err(Barrier::RestoreFailed { problem, missing: verdict.missing.len() })
    }

    /// Waits until a restore has ended, well or badly.
    pub async fn until_judged(&self) {
        let mut verdicts = self.verdict.subscribe();
        while self.check() == Err(Barrier::Restoring) && verdicts.changed().await.is_ok() {}
    }

    /// Returns once all that `process` has done so far is on disk.
    pub async fn save(&self, process: Process) -> Result<(), String> {
        let (mailbox, outcome) = oneshot::channel();
        self.waiters.lock().push(Waiter { process, mailbox });
        self.wake.notify_one();
        outcome.await.unwrap_or_else(|_| Err("that SPDK is gone, or has been told to end".into()))
    }

    /// Saves at each heartbeat, until SPDK has no call left that could still take effect.
    pub fn save_later(&self) {
        self.is_owed.store(true, Ordering::Relaxed);
    }

    /// `process` is never saved again.
    pub fn note_ending(&self, process: Process) {
        *self.ending.lock() = Some(process);
    }

    pub fn report(&self) -> Report {
        let verdict = self.verdict.borrow().clone();
        let is_replaced =
            Process::behind(&self.socket).is_some_and(|it| Some(it) != verdict.process);
        let Verdict { standing, problem, missing, .. } =
            if is_replaced { Verdict::default() } else { verdict };
        let tally = self.tally.lock();
        let (state, problem) = match (standing, &tally.save_error) {
            (Standing::Saved | Standing::LeftAlone, Some(error)) => {
                (Standing::SaveFailed, Some(error.clone()))
            }
            _ => (standing, problem),
        };
        let (file, saves, restores) = (self.store.path(), tally.saves, tally.restores);
        Report { state, file, problem, missing, saves, restores }
    }

    fn is_ending(&self, process: Process) -> bool {
        *self.ending.lock() == Some(process)
    }

    fn is_whole(&self, process: Process) -> bool {
        let verdict = self.verdict.borrow();
        verdict.process == Some(process) && verdict.problem.is_none()
    }
}
