//! Removes signatures and partition tables. It is no secure erase.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::errno::Errno;
use probes::block::{self, Access, Disk, Volume};
use probes::partitions::Table;
use probes::signatures;

use super::guard::Permit;
use super::{Claim, Drives, Progress, Target, ioctl, patiently};

/// Formats that we do not know keep their marks this near an end too.
pub(super) const MARGIN: u64 = 1 << 20;
const BLOCK: u64 = 4096;
/// udev opens a partition for a moment after each write.
const REREAD_PATIENCE: Duration = Duration::from_secs(10);

impl Drives {
    /// Wipes a partition, or a disk's partitions and then the disk.
    pub fn wipe(&self, name: &str, claim: Claim, progress: Progress) -> anyhow::Result<()> {
        let target = Target::Block(name.to_owned());
        let lock = self.lock(&target)?;
        let permit = self.admit(&lock, &target, claim, Access::Write)?;
        let disk = permit.disk()?;
        match disk.partition(name) {
            Some(partition) => erase(partition, permit.node(partition)?, progress),
            None => self.wipe_disk(&permit, disk, progress),
        }
    }

    pub(super) fn wipe_disk(
        &self,
        permit: &Permit,
        disk: &Disk,
        progress: Progress,
    ) -> anyhow::Result<()> {
        let node = permit.node(disk)?;
        let open = |partition| block::open(&self.host, partition, Access::WriteUnclaimed);
        let nodes = disk.partitions.iter().map(|it| open(it)).collect::<Result<Vec<_>, _>>()?;
        for (partition, node) in disk.partitions.iter().zip(nodes) {
            node.map_or(Ok(()), |node| erase(partition, &node, progress))?;
        }
        erase(disk, node, progress)?;
        self.reread_partitions(disk, node)
    }

    pub(super) fn reread_partitions(&self, disk: &Disk, node: &File) -> anyhow::Result<()> {
        if !self.host.is_live() {
            return Ok(());
        }
        let reread = || match ioctl::reread_partitions(node) {
            // The kernel shows no partitions for this kind of device.
            Err(Errno::EINVAL) => Ok(()),
            outcome => Ok(outcome?),
        };
        patiently(REREAD_PATIENCE, reread)
            .with_context(|| format!("the kernel still has the old partitions of {}", disk.name))
    }
}

pub(super) fn erase(volume: &Volume, node: &File, progress: Progress) -> anyhow::Result<()> {
    progress(&format!("wiping {}", volume.name));
    let erase_and_check = || {
        let size = block::size_of(node)?;
        for signature in signatures::find(node)? {
            let end = (signature.offset + signature.length as u64).next_multiple_of(BLOCK);
            zero(node, signature.offset / BLOCK * BLOCK..end.min(size))?;
        }
        zero(node, size.saturating_sub(MARGIN)..size)?;
        zero(node, 0..MARGIN.min(size))?;
        node.sync_all()?;
        let is_blank = signatures::find(node)?.is_empty() && Table::read(node)?.is_none();
        ensure!(is_blank, "a signature is still there");
        Ok(())
    };
    erase_and_check().with_context(|| format!("cannot wipe {}", volume.name))?;
    tracing::info!(device = volume.name, "wiped a block device");
    Ok(())
}

pub(super) fn zero(node: &File, bytes: Range<u64>) -> io::Result<()> {
    node.write_all_at(&vec![0; (bytes.end - bytes.start) as usize], bytes.start)
}
