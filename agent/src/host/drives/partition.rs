//! Writes and deletes simplyblock's GPT layout.

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, anyhow, ensure};
use gpt::GptConfig;
use gpt::disk::LogicalBlockSize;
use gpt::mbr::ProtectiveMBR;
use gpt::partition::Partition;
use probes::block::{self, Access, Disk};
use probes::partitions::{SIMPLYBLOCK_TYPE, Scheme, Table};
use uuid::Uuid;

use super::guard::Permit;
use super::layout::Planned;
use super::{Claim, Drives, Layout, Target};

const PARTITION_TYPE: Uuid = uuid::uuid!(SIMPLYBLOCK_TYPE);
const GPT_ENTRY: u32 = 128;

impl Drives {
    /// Gives a whole disk, such as the nbd device that SPDK exports, a new GPT with `layout`.
    ///
    /// A disk that has this very layout is left alone.
    pub fn partition(&self, name: &str, claim: Claim, layout: Layout) -> anyhow::Result<()> {
        let target = Target::Block(name.to_owned());
        let lock = self.lock(&target)?;
        let permit = self.admit(&lock, &target, claim, Access::Write)?;
        let size = block::size_of(permit.node(whole_disk(&permit, &target)?)?)?;
        let planned = layout.plan(size).with_context(|| format!("cannot partition {name}"))?;
        self.write_table(&permit, &planned)
    }

    /// Writes an empty GPT. A controller must have one namespace, and stays with the kernel.
    pub fn delete_partitions(&self, target: &Target, claim: Claim) -> anyhow::Result<()> {
        let lock = self.lock(target)?;
        let delete = || {
            let permit = self.admit(&lock, target, claim, Access::Write)?;
            let count = permit.seen.disks.len();
            ensure!(count == 1, "{target} has {count} namespaces, and not just one");
            whole_disk(&permit, target)?;
            self.write_table(&permit, &[])
        };
        let Target::Controller(address) = *target else { return delete() };
        self.with_kernel_for_good(&lock, address, delete)
    }

    fn write_table(&self, permit: &Permit, planned: &[Planned]) -> anyhow::Result<()> {
        let disk = permit.disk()?;
        let (node, sector) = (permit.node(disk)?, sector_of(disk)?);
        if !has_table(node, sector, planned) {
            self.erase(disk, node, &|_| ())?;
            write_gpt(node, sector, planned)
                .with_context(|| format!("cannot write a GPT to {}", disk.name))?;
            ensure!(
                has_table(node, sector, planned),
                "the GPT of {} does not read back",
                disk.name
            );
            tracing::info!(device = disk.name, partitions = planned.len(), "wrote a GPT");
        }
        for partition in read_gpt(node, sector)?.partitions().values() {
            self.note_partition(partition.part_guid);
        }
        self.reread_partitions(disk, node)
    }
}

fn whole_disk<'a>(permit: &'a Permit, target: &Target) -> anyhow::Result<&'a Disk> {
    let disk = permit.disk()?;
    ensure!(target.within(disk).name == disk.name, "{target} is a partition of {}", disk.name);
    Ok(disk)
}

fn write_gpt(mut node: &File, sector: LogicalBlockSize, planned: &[Planned]) -> anyhow::Result<()> {
    let config = GptConfig::new().writable(true).logical_block_size(sector);
    let mut table = config.create_from_device(node, None)?;
    let entries = planned.iter().map(|(name, bytes)| entry(name, bytes.clone(), sector));
    table.update_partitions((1..).zip(entries).collect())?;
    table.write()?;
    let sectors = block::size_of(node)? / sector.as_u64();
    ProtectiveMBR::with_lb_size((sectors - 1).try_into().unwrap_or(u32::MAX))
        .overwrite_lba0(&mut node)?;
    Ok(node.sync_all()?)
}

fn has_table(node: &File, sector: LogicalBlockSize, planned: &[Planned]) -> bool {
    let wanted = planned.iter().map(|(name, bytes)| entry(name, bytes.clone(), sector));
    let shape = |it: Partition| Partition { part_guid: Uuid::nil(), ..it };
    read_gpt(node, sector).is_ok_and(|mut table| {
        let found = table.take_partitions().into_iter().map(|(index, it)| (index, shape(it)));
        found.eq((1..).zip(wanted.map(shape)))
    })
}

/// A GPT of which both copies are sound.
pub(super) fn read_gpt(
    mut node: &File,
    sector: LogicalBlockSize,
) -> anyhow::Result<gpt::GptDisk<&File>> {
    ensure!(Table::read(node)?.is_some_and(|it| it.scheme == Scheme::Gpt), "it has no GPT");
    let damaged = "its GPT is damaged, or its backup is not at the end of the disk";
    let header =
        gpt::header::read_header_from_arbitrary_device(&mut node, sector).context(damaged)?;
    // The crate panics on any other size.
    ensure!(header.part_size == GPT_ENTRY, "its GPT has entries of {} bytes", header.part_size);
    let config = GptConfig::new().logical_block_size(sector).only_valid_headers(true);
    config.open_from_device(node).context(damaged)
}

/// A new partition of simplyblock's type.
pub(super) fn entry(name: &str, bytes: Range<u64>, sector: LogicalBlockSize) -> Partition {
    Partition {
        part_type_guid: PARTITION_TYPE.into(),
        part_guid: Uuid::new_v4(),
        first_lba: bytes.start / sector.as_u64(),
        last_lba: bytes.end / sector.as_u64() - 1,
        flags: 0,
        name: name.to_owned(),
    }
}

pub(super) fn sector_of(disk: &Disk) -> anyhow::Result<LogicalBlockSize> {
    let (name, size) = (&disk.name, disk.sector_size);
    size.try_into().map_err(|_| anyhow!("{name} has sectors of {size} bytes, not 512 or 4096"))
}
