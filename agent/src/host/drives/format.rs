//! Formats a drive to sectors of 4 KiB.

use std::time::Duration;

use anyhow::{Context, ensure};
use probes::PciAddress;
use probes::block::Access;
use probes::nvme::Controller;

use super::guard::{Lock, Permit};
use super::ioctl::{Admin, Page};
use super::{Claim, Drives, Progress, Target, patiently};

const SECTOR_SIZE: u64 = 4096;
const RESCAN_PATIENCE: Duration = Duration::from_secs(60);

// Offsets in the pages that the Identify command returns.
const OPTIONAL_COMMANDS: usize = 256;
const FORMAT_ATTRIBUTES: usize = 524;
const LAST_LBA_FORMAT: usize = 25;
const LBA_FORMATS: usize = 128;

/// The open controller, a namespace's id and the LBA format for it.
type Plan = (Admin, u32, u8);

impl Drives {
    /// Wipes the first namespace, and formats it unless its sectors are 4 KiB already.
    ///
    /// Nothing is wiped if the drive has no such format. The binding is left as it was.
    pub fn format_4k(
        &self,
        address: PciAddress,
        claim: Claim,
        progress: Progress,
    ) -> anyhow::Result<()> {
        let lock = self.lock(&Target::Controller(address))?;
        self.with_kernel(&lock, address, || self.format_locked(&lock, address, claim, progress))
    }

    /// Whether [`Drives::format_4k`] would be refused, with the drive's content left alone.
    pub fn check_format(&self, address: PciAddress, claim: Claim) -> anyhow::Result<()> {
        let lock = self.lock(&Target::Controller(address))?;
        self.with_kernel(&lock, address, || self.prepare_format(&lock, address, claim).map(drop))
    }

    /// Passes the guard, and chooses a format unless the drive needs none.
    fn prepare_format(
        &self,
        lock: &Lock,
        address: PciAddress,
        claim: Claim,
    ) -> anyhow::Result<(Permit, Option<Plan>)> {
        let permit = self.admit(lock, &Target::Controller(address), claim, Access::Write)?;
        let (disk, controller) = (permit.disk()?, self.controller(address)?);
        // The kernel shows a namespace as empty if it cannot use its format.
        let is_needed = disk.sector_size != SECTOR_SIZE || disk.size == 0;
        let plan = is_needed.then(|| self.plan_format(&controller)).transpose();
        Ok((permit, plan.with_context(|| format!("cannot format {address}"))?))
    }

    fn format_locked(
        &self,
        lock: &Lock,
        address: PciAddress,
        claim: Claim,
        progress: Progress,
    ) -> anyhow::Result<()> {
        let (permit, plan) = self.prepare_format(lock, address, claim)?;
        let (disk, cannot) = (permit.disk()?, || format!("cannot format {address}"));
        if disk.size > 0 {
            self.wipe_disk(&permit, disk, progress)?;
        }
        let Some((admin, nsid, lba_format)) = plan else { return Ok(()) };
        progress(&format!("formatting {}", disk.name));
        admin.format(nsid, lba_format).with_context(cannot)?;
        drop(permit);

        let formatted = patiently(RESCAN_PATIENCE, || {
            let controller = self.controller(address)?;
            let namespace = controller.namespaces.iter().find(|it| it.nsid == Some(nsid));
            let sector_size = namespace.context("its namespace is gone")?.sector_size;
            ensure!(sector_size == SECTOR_SIZE, "its sectors are still {sector_size} bytes");
            Ok(controller)
        });
        self.remember(&formatted.with_context(cannot)?, false);
        tracing::info!(%address, "formatted a drive to 4 KiB sectors");
        Ok(())
    }

    fn plan_format(&self, controller: &Controller) -> anyhow::Result<Plan> {
        let admin = Admin::open(&self.host, controller)?;
        let nsid = controller.namespaces.first().and_then(|namespace| namespace.nsid);
        let nsid = nsid.context("the kernel does not tell its namespace's id")?;
        let (drive, namespace) = (admin.identify_controller()?, admin.identify_namespace(nsid)?);
        let lba_format = choose_format(&drive, &namespace, controller.namespaces.len())?;
        Ok((admin, nsid, lba_format))
    }
}

/// The first LBA format with 4 KiB of data and no metadata.
fn choose_format(drive: &Page, namespace: &Page, namespaces: usize) -> anyhow::Result<u8> {
    ensure!(drive[OPTIONAL_COMMANDS] & 0b10 != 0, "the drive has no Format command");
    ensure!(
        namespaces == 1 || drive[FORMAT_ATTRIBUTES] & 1 == 0,
        "the drive would format all its {namespaces} namespaces at once"
    );
    let formats = (0..=namespace[LAST_LBA_FORMAT].min(63)).zip(namespace[LBA_FORMATS..].chunks(4));
    let mut fitting =
        formats.filter(|(_, format)| format[..3] == [0, 0, SECTOR_SIZE.ilog2() as u8]);
    Ok(fitting.next().context("the drive offers no 4 KiB format without metadata")?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_4k_format_of_one_namespace_is_chosen() {
        let (mut drive, mut namespace) = ([0; 4096], [0; 4096]);
        let formats = [[0, 0, 9, 0], [8, 0, 12, 0], [0, 1, 12, 0], [0, 0, 12, 2]].concat();
        namespace[LBA_FORMATS..][..formats.len()].copy_from_slice(&formats);
        let refusal = |drive: &Page, namespace: &Page, namespaces| {
            choose_format(drive, namespace, namespaces).unwrap_err().to_string()
        };
        assert!(refusal(&drive, &namespace, 1).contains("no Format command"));

        (drive[OPTIONAL_COMMANDS], drive[FORMAT_ATTRIBUTES], namespace[LAST_LBA_FORMAT]) =
            (2, 1, 2);
        assert!(refusal(&drive, &namespace, 1).contains("no 4 KiB format"));

        namespace[LAST_LBA_FORMAT] = 3;
        assert_eq!(choose_format(&drive, &namespace, 1).unwrap(), 3);
        assert!(refusal(&drive, &namespace, 2).contains("all its 2 namespaces"));
    }
}
