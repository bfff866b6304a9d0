//! Reads a drive's health log through the kernel, and keeps out of the way of changes.
//!
//! A reading takes two locks, and waits for neither. The drive's own keeps it apart from every
//! change. The second keeps it apart from the guard, which would take its open node for a user's.

use std::fs::File;

use anyhow::{Context, ensure};
use probes::PciAddress;

use super::guard::FoundDrive;
use super::ioctl::{Admin, HealthLog};
use super::{Drives, Target};

impl Drives {
    /// The serial and the log of the drive at `address`, or `None` while it is busy.
    ///
    /// A drive that hangs stays busy until the kernel gives the command up.
    pub fn health_log(&self, address: PciAddress) -> anyhow::Result<Option<(String, HealthLog)>> {
        let locks = [self.lock_file(&Target::Controller(address))?, self.reading_lock(address)?];
        if locks.iter().any(|lock| lock.try_lock().is_err()) {
            return Ok(None);
        }
        let controller = self.controller(address)?;
        ensure!(controller.state.as_deref() == Some("live"), "its controller is not live");
        let log = Admin::open(&self.host, &controller)?.health_log()?;
        Ok(Some((controller.serial.context("it has no serial")?, log)))
    }

    /// Waits for a reading of `drive` to end, and lets none begin while the result lasts.
    pub(super) fn hold_off_readings(&self, drive: &FoundDrive) -> Vec<File> {
        let ports = drive.disks.iter().flat_map(|disk| &disk.pci);
        let ports = ports.chain(drive.controller.as_ref().map(|it| &it.pci));
        let locks = ports.filter_map(|port| self.reading_lock(*port).ok());
        locks.filter(|lock| lock.lock_shared().is_ok()).collect()
    }

    /// Any file will do that each function has, whatever its driver.
    fn reading_lock(&self, address: PciAddress) -> anyhow::Result<File> {
        let path = self.host.path(address.folder().join("class"));
        File::open(path).with_context(|| format!("cannot lock {address}"))
    }
}
