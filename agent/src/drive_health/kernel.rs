//! Asks a drive that the kernel has.

use std::io::{self, ErrorKind};
use std::time::Duration;

use probes::PciAddress;
use tokio::time::timeout;

use super::{Answer, Miss, Reading};
use crate::base::folders::HostSettings;
use crate::base::tasks;
use crate::host::drives::Drives;

/// A drive that hangs keeps one thread. It then counts as busy, so it never gets a second.
pub(super) async fn ask(
    settings: &HostSettings,
    address: PciAddress,
    patience: Duration,
) -> (PciAddress, Answer) {
    let drives = Drives::new(settings);
    let answer = match timeout(patience, tasks::blocking(move || drives.health_log(address))).await
    {
        Ok(Ok(Some((serial, log)))) => Ok(Reading::of_log(serial, &log)),
        Ok(Ok(None)) => Err(Miss::Skipped("a change or another reading has the drive".into())),
        // That we cannot ask says nothing of the drive.
        Ok(Err(error)) if !settings.host.is_live() || is_denial(&error) => {
            Err(Miss::Skipped(format!("{error:#}")))
        }
        Ok(Err(error)) => Err(Miss::Failed(format!("{error:#}"))),
        Err(_) => Err(Miss::Failed("it does not answer the kernel".into())),
    };
    (address, answer)
}

fn is_denial(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::PermissionDenied)
}
