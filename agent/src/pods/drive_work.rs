//! Keeps starts and operations on their drives apart.
//!
//! Each side first makes itself known, and then looks for the other, so one of them always sees
//! the other. An operation that sees a start is refused, and a start that sees an operation waits.

use std::time::Duration;

use probes::PciAddress;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Error, Launch, Pods};

const PATIENCE: Duration = Duration::from_secs(60);

/// An operation on a drive. It lasts until this is dropped.
pub struct DriveWork {
    drive: PciAddress,
    busy: watch::Sender<Vec<PciAddress>>,
}

impl Drop for DriveWork {
    fn drop(&mut self) {
        self.busy.send_modify(|busy| {
            if let Some(index) = busy.iter().position(|drive| *drive == self.drive) {
                busy.swap_remove(index);
            }
        });
    }
}

impl Pods {
    /// Holds back the starts that name `drive`. Call it before [`Self::user_of`].
    pub fn begin_work_on(&self, drive: PciAddress) -> DriveWork {
        self.busy_drives.send_modify(|busy| busy.push(drive));
        DriveWork { drive, busy: self.busy_drives.clone() }
    }

    pub(super) async fn await_idle_drives(&self, launch: &Launch) -> Result<(), Error> {
        let first =
            |busy: &[PciAddress]| busy.iter().copied().find(|it| launch.drives.contains(it));
        let mut busy = self.busy_drives.subscribe();
        let Some(drive) = first(&busy.borrow()) else { return Ok(()) };
        tracing::info!(port = launch.port(), %drive, "the start waits for an operation on a drive");
        if timeout(PATIENCE, busy.wait_for(|busy| first(busy).is_none())).await.is_ok() {
            return Ok(());
        }
        let drive = first(&busy.borrow()).unwrap_or(drive);
        Err(Error::Refused(format!(
            "an operation on drive {drive} is still under way after {PATIENCE:?}: start again later"
        )))
    }
}
