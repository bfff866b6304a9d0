//! Removes signatures and partition tables. It is no secure erase.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::errno::Errno;
use probes::block::{self, Access, Disk, Volume};
use probes::partitions::Table;
use probes::signatures;

use super::guard::Permit;
use super::{Claim, Drives, Progress, Target, ioctl, libblkid, patiently};

/// Formats that we do not know keep their marks this near an end too.
pub(super) const MARGIN: u64 = 1 << 20;
const BLOCK: u64 = 4096;
/// libblkid shows some formats' spare copies only once the first is gone.
const ROUNDS: usize = 8;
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
            Some(partition) => self.erase(partition, permit.node(partition)?, progress),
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
            node.map_or(Ok(()), |node| self.erase(partition, &node, progress))?;
        }
        self.erase(disk, node, progress)?;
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

    pub(super) fn erase(
        &self,
        volume: &Volume,
        node: &File,
        progress: Progress,
    ) -> anyhow::Result<()> {
        progress(&format!("wiping {}", volume.name));
        let marks = || {
            let own = signatures::find(node)?.into_iter().map(|it| (it.offset, it.length as u64));
            let libblkids = libblkid::marks(&self.host, volume, node)?.into_iter();
            anyhow::Ok(Vec::from_iter(own.chain(libblkids.map(|it| (it.offset, it.length)))))
        };
        let erase_and_check = || {
            let (size, mut found) = (block::size_of(node)?, marks()?);
            for _ in 0..ROUNDS {
                for (offset, length) in found {
                    let end = (offset + length).next_multiple_of(BLOCK);
                    zero(node, (offset / BLOCK * BLOCK).min(size)..end.min(size))?;
                }
                zero(node, size.saturating_sub(MARGIN)..size)?;
                zero(node, 0..MARGIN.min(size))?;
                node.sync_all()?;
                found = marks()?;
                if found.is_empty() && Table::read(node)?.is_none() {
                    return Ok(());
                }
            }
            bail!("a signature is still there")
        };
        erase_and_check().with_context(|| format!("cannot wipe {}", volume.name))?;
        tracing::info!(device = volume.name, "wiped a block device");
        Ok(())
    }
}

pub(super) fn zero(node: &File, bytes: Range<u64>) -> io::Result<()> {
    node.write_all_at(&vec![0; (bytes.end - bytes.start) as usize], bytes.start)
}
