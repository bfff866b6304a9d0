//! Changes to drives and hugepages. Every function here blocks.
//!
//! Each operation takes the drive's lock, passes the guard right before it
//! changes anything, and reads the result back.

mod binding;
mod driver;
mod format;
mod guard;
pub mod hugepages;
mod identity;
mod ioctl;
mod layout;
mod partition;
mod split;
mod wipe;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use probes::Host;

pub use driver::{BindOptions, SpdkDriver};
pub use guard::{Claim, Refusal, Target};
pub use identity::Identity;
pub use layout::Layout;

use crate::host::HostSettings;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Hears of each step of long work as it begins, such as `formatting nvme0n1`.
pub type Progress<'a> = &'a dyn Fn(&str);

/// A host's drives. An error of an operation is a [`Refusal`] if the guard stopped it.
#[derive(Debug, Clone)]
pub struct Drives {
    host: Host,
    run_dir: PathBuf,
}

impl Drives {
    pub fn new(settings: &HostSettings) -> Self {
        Self { host: settings.host.clone(), run_dir: settings.run_dir.clone() }
    }
}

/// Writes a line to a file of the kernel's, in the one call that sysfs needs.
fn set(host: &Host, path: &Path, value: impl std::fmt::Display) -> anyhow::Result<()> {
    let file = std::fs::File::options().write(true).truncate(true).open(host.path(path));
    file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
        .with_context(|| format!("cannot write \"{value}\" to {}", path.display()))
}

/// Repeats `attempt` until it succeeds. When patience runs out, its last error is the result.
fn patiently<T>(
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
