//! Keeps starts and operations on their drives apart.
//!
//! Each side first makes itself known, and then looks for the other, so one of them always sees
//! the other. An operation that sees a start is refused, and a start that sees an operation waits.

use std::time::Duration;

use probes::PciAddress;
use tokio::sync::watch;
use tokio::time::timeout;

use super::admission::Occupant;
use super::{Error, Launch, Manager};
use crate::host::slots::cpus::Cpu;

const PATIENCE: Duration = Duration::from_secs(60);

/// A drive, and all by which an instance is known to take it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DriveRef {
    pub name: String,
    pub controllers: Vec<PciAddress>,
    /// Those of its lblk slot. A start in that mode names no drive, and takes its slot's.
    pub slot_cpus: Vec<Cpu>,
    /// The port of the instance that serves it as an nbd device.
    pub exporter: Option<u16>,
}

impl From<PciAddress> for DriveRef {
    fn from(address: PciAddress) -> Self {
        Self { name: address.to_string(), controllers: vec![address], ..Self::default() }
    }
}

/// An operation on a drive. It lasts until this is dropped.
pub struct DriveWork {
    drive: DriveRef,
    busy: watch::Sender<Vec<DriveRef>>,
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

impl Manager {
    /// Holds back the starts that take `drive`. Call it before looking for a user or a starter.
    pub fn begin_work_on(&self, drive: &DriveRef) -> DriveWork {
        self.busy_drives.send_modify(|busy| busy.push(drive.clone()));
        DriveWork { drive: drive.clone(), busy: self.busy_drives.clone() }
    }

    /// The port of a start that is in flight, and takes `drive`.
    pub fn starter_of(&self, drive: &DriveRef) -> Option<u16> {
        self.operations.starter_of(drive)
    }

    pub(super) async fn await_idle_drives(&self, launch: &Launch) -> Result<(), Error> {
        let occupant = Occupant::of_launch(launch, true);
        let first =
            |busy: &[DriveRef]| Some(busy.iter().find(|it| occupant.takes(it))?.name.clone());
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
