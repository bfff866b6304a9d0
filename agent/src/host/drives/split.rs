//! Splits a partition in place, for lblk mode's journal. The rest of the disk may be in use.

use std::fs::File;

use anyhow::{Context, ensure};
use gpt::GptDisk;
use gpt::partition::Partition;
use probes::block::{self, Access, BlockDevice, Disk};
use probes::partitions::SIMPLYBLOCK_TYPE;

use super::layout::GRAIN;
use super::partition::{entry, read_gpt, sector_of};
use super::wipe::{MARGIN, zero};
use super::{Claim, Drives, Progress, Target, ioctl};

const JOURNAL: &str = "sb_jm";
const DATA: &str = "sb_data";

/// Two entries of a GPT, each with its index.
struct Halves {
    journal: (u32, Partition),
    data: (u32, Partition),
    are_written: bool,
}

impl Drives {
    /// Fails unless [`Drives::split_for_journal`] would work, and tells whether it is done already.
    pub fn check_split(&self, name: &str, journal_bytes: u64) -> anyhow::Result<bool> {
        let seen = self.find(&Target::Block(name.to_owned()))?;
        let Some(disk) = seen.disks.first() else { return Ok(false) };
        let Some(node) = block::open(&self.host, disk, Access::Read)? else { return Ok(false) };
        let planned = plan(disk, &node, name, journal_bytes);
        Ok(planned.with_context(|| format!("cannot split {name}"))?.1.are_written)
    }

    /// Wipes a partition, splits it into `sb_jm` and `sb_data`, and returns those two.
    ///
    /// The journal keeps the partition's number and PARTUUID. Naming it again
    /// returns the same two, and writes nothing.
    pub fn split_for_journal(
        &self,
        name: &str,
        claim: Claim,
        journal_bytes: u64,
        progress: Progress,
    ) -> anyhow::Result<[BlockDevice; 2]> {
        let target = Target::Block(name.to_owned());
        let lock = self.lock(&target)?;
        let permit = self.admit(&lock, &target, claim, Access::Write)?;
        let (disk, cannot) = (permit.disk()?, || format!("cannot split {name}"));
        ensure!(self.host.is_live(), "{}: --host-root is only a folder", cannot());
        let node = block::open(&self.host, disk, Access::WriteUnclaimed)?.with_context(cannot)?;
        let (table, halves) = plan(disk, &node, name, journal_bytes).with_context(cannot)?;

        let bytes =
            |it: &Partition| it.first_lba * disk.sector_size..(it.last_lba + 1) * disk.sector_size;
        let (journal, data) = (bytes(&halves.journal.1), bytes(&halves.data.1));
        if !halves.are_written {
            let partition = target.within(disk);
            let claimed = permit.node(partition)?;
            let offset = data.start - journal.start;
            self.erase(partition, claimed, progress)?;
            zero(claimed, offset..offset + MARGIN)?;
            self.note_partition(halves.journal.1.part_guid);
            self.note_partition(halves.data.1.part_guid);
            progress(&format!("splitting {name}"));
            write(&node, &table, &halves).with_context(cannot)?;
            tracing::info!(device = name, journal_bytes, "split a partition");
        }
        // Also after a run that was cut short between the disk and the kernel.
        if !disk.partitions.iter().any(|it| it.index == Some(halves.data.0)) {
            ioctl::resize_partition(&node, halves.journal.0, journal)
                .and_then(|()| ioctl::add_partition(&node, halves.data.0, data))
                .with_context(|| format!("{name} is split, but the kernel does not show it"))?;
        }
        Ok([self.listed(disk, halves.journal.0)?, self.listed(disk, halves.data.0)?])
    }

    fn listed(&self, disk: &Disk, index: u32) -> anyhow::Result<BlockDevice> {
        let partitions = block::disk_of(&self.host, &disk.name)?.map(|disk| disk.partitions);
        let partition = partitions.into_iter().flatten().find(|it| it.index == Some(index));
        let devices = block::devices(&self.host)?;
        partition
            .and_then(|partition| devices.into_iter().find(|it| it.name == partition.name))
            .with_context(|| format!("partition {index} of {} did not appear", disk.name))
    }
}

fn plan<'a>(
    disk: &Disk,
    node: &'a File,
    name: &str,
    journal_bytes: u64,
) -> anyhow::Result<(GptDisk<&'a File>, Halves)> {
    let partition = disk.partition(name).context("it is a whole disk")?;
    let sector = sector_of(disk)?;
    let table = read_gpt(node, sector).with_context(|| format!("disk {}", disk.name))?;
    let stale = "the kernel and the GPT disagree on where it lies";
    let (index, start) = partition.index.zip(partition.start).context(stale)?;
    let old = table.partitions().get(&index).context(stale)?.clone();
    ensure!(old.bytes_start(sector)? == start, stale);

    let is = |it: &Partition, name| {
        it.name == name && it.part_type_guid.guid.to_string() == SIMPLYBLOCK_TYPE
    };
    let next = table.partitions().iter().find(|(_, it)| it.first_lba == old.last_lba + 1);
    if let Some((&data_index, data)) = next.filter(|(_, it)| is(&old, JOURNAL) && is(it, DATA)) {
        let data = (data_index, data.clone());
        return Ok((table, Halves { journal: (index, old), data, are_written: true }));
    }
    ensure!(old.bytes_len(sector)? == partition.size, stale);
    let journal_bytes = journal_bytes.max(1).checked_next_multiple_of(GRAIN).unwrap_or(u64::MAX);
    ensure!(
        journal_bytes <= partition.size / 2,
        "a journal of {journal_bytes} bytes is more than half of its {} bytes",
        partition.size
    );
    let is_taken = |index| {
        table.partitions().get(&index).is_some_and(Partition::is_used)
            || disk.partitions.iter().any(|it| it.index == Some(index))
    };
    let free = (1..=table.header().num_parts).find(|&index| !is_taken(index));
    let cut = start + journal_bytes;
    let journal = Partition { part_guid: old.part_guid, ..entry(JOURNAL, start..cut, sector) };
    let data = (free.context("the GPT is full")?, entry(DATA, cut..start + partition.size, sector));
    Ok((table, Halves { journal: (index, journal), data, are_written: false }))
}

/// Writes just the two entries: the crate's own `write` closes gaps, and so renumbers partitions.
///
/// The backup is complete before the primary is touched, so a crash leaves one sound copy.
fn write(mut node: &File, table: &GptDisk<&File>, halves: &Halves) -> anyhow::Result<()> {
    let sector = *table.logical_block_size();
    let (backup, primary) = (table.backup_header()?.clone(), table.primary_header()?.clone());
    for (mut header, is_primary) in [(backup, false), (primary, true)] {
        for (index, entry) in [&halves.journal, &halves.data] {
            let position = u64::from(index - 1);
            entry.write_to_device(
                &mut node,
                position,
                header.part_start,
                sector,
                header.part_size,
            )?;
        }
        if is_primary {
            header.write_primary(&mut node, sector)?;
        } else {
            header.write_backup(&mut node, sector)?;
        }
        node.sync_all()?;
    }
    read_gpt(node, sector).map(drop)
}
