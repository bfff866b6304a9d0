//! The health of the worker's drives: from SPDK while that has a drive, and else from the kernel.
//!
//! The daemon reads in rounds, and notes what it has read in the run folder. That is how its
//! successor, `devices` and `doctor` know of the drives that only SPDK can ask.

mod kernel;
mod metrics;
mod monitor;
mod notes;
mod reading;
mod report;
mod roster;
mod spdk;

use std::time::{Duration, SystemTime};

use futures::future::join_all;
pub use monitor::{DriveHealthSettings, Monitor};
use probes::Unreadable;
pub use reading::Reading;
pub use report::{DriveHealth, State};
pub use roster::Drive;

use self::notes::Notes;
use self::roster::Holder;
use crate::base::folders::HostSettings;
use crate::base::tasks;

/// The longest wait for one drive.
const PATIENCE: Duration = Duration::from_secs(10);

/// What came of asking a drive.
type Answer = Result<Reading, Miss>;

/// Why there is no reading.
#[derive(Debug, Clone)]
enum Miss {
    /// The drive was not asked, so it costs nothing to try again soon.
    Skipped(String),
    /// The drive is at fault, so its earlier reading no longer vouches for it.
    Failed(String),
}

/// For a command: asks the kernel's drives now, and has the daemon's word for the rest.
pub async fn look(settings: &HostSettings) -> Result<Vec<DriveHealth>, Unreadable> {
    let own = settings.clone();
    let (roster, mut notes) =
        tasks::blocking(move || (Drive::all(&own), Notes::load(&own.run_dir))).await;
    let roster = roster?;
    let asking = roster.iter().filter_map(|drive| match drive.holder {
        Holder::Kernel(pci) => Some(kernel::ask(settings, pci, PATIENCE)),
        _ => None,
    });
    for (address, answer) in join_all(asking).await {
        notes.record(address, answer, PATIENCE * 6);
    }
    Ok(DriveHealth::of_all(&roster, &notes, SystemTime::now()))
}

/// Only the daemon's word, with no drive asked. It blocks.
pub fn recall(settings: &HostSettings) -> Result<Vec<DriveHealth>, Unreadable> {
    let notes = Notes::load(&settings.run_dir);
    Ok(DriveHealth::of_all(&Drive::all(settings)?, &notes, SystemTime::now()))
}
