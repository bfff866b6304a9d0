//! Changes to drives. Every function here blocks.
//!
//! Each operation takes the drive's lock, passes the guard right before it
//! changes anything, and reads the result back.

mod bay;
mod binding;
mod content;
mod driver;
mod format;
mod guard;
mod health_log;
mod identity;
mod ioctl;
mod layout;
mod libblkid;
mod ownership;
mod partition;
mod split;
mod wipe;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use probes::Host;

pub use driver::{BindOptions, Obstacle, SpdkDriver, bind_obstacle};
pub use guard::{Claim, Refusal, Target};
pub use identity::Identity;
pub use ioctl::HealthLog;
pub use layout::Layout;
pub use ownership::{
    Caller, Change, Owner, OwnershipFacts, Placement, Reach, Title, Trespass, permit,
};

use crate::base::folders::HostSettings;
use crate::host::prepare::set;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Hears of each step of long work as it begins, such as `formatting nvme0n1`.
pub type Progress<'a> = &'a dyn Fn(&str);

/// A host's drives. An error of an operation is a [`Refusal`] if the guard stopped it.
#[derive(Debug, Clone)]
pub struct Drives {
    host: Host,
    state_dir: PathBuf,
    run_dir: PathBuf,
}

impl Drives {
    pub fn new(settings: &HostSettings) -> Self {
        let HostSettings { host, state_dir, run_dir } = settings.clone();
        Self { host, state_dir, run_dir }
    }
}

/// Repeats `attempt` until it succeeds. When patience runs out, its last error is the result.
pub fn patiently<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}
