//! I/O statistics. They count the examination of a new bdev, and any pretended load.

use nix::errno::Errno;
use serde::Serialize;

use super::bdev::Bdev;
use super::{TICK_RATE, Target};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, encode};

const READ_LATENCY_TICKS: u64 = 50_000;
const WRITE_LATENCY_TICKS: u64 = 120_000;
/// A pretended load has three reads for each write, all of this size.
const LOAD_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Reads {
    count: u64,
    bytes: u64,
    /// Both the minimum and the maximum, since all reads take equally long.
    extreme_latency: u64,
    load: Load,
}

#[derive(Clone, Copy, Default)]
struct Load {
    iops: u32,
    /// The tick from which it counts.
    since: u64,
}

impl Load {
    fn operations(self, ticks: u64) -> u64 {
        (ticks.saturating_sub(self.since) as f64 / TICK_RATE as f64 * f64::from(self.iops)) as u64
    }
}

impl Target {
    pub fn pretend_load(&mut self, bdev: &str, iops: u32) -> Result<(), Errno> {
        self.bdevs.get_mut(bdev)?.reads.load = Load { iops, since: self.ticks() };
        Ok(())
    }

    pub(super) fn pretended_operations(&self, ticks: u64) -> u64 {
        self.bdevs.iter().map(|bdev| bdev.reads.load.operations(ticks)).sum()
    }
}

impl Reads {
    /// SPDK searches a new bdev for a RAID superblock, a blobstore and a partition table.
    pub fn after_examine(block_size: u32) -> Self {
        Self {
            count: 3,
            bytes: u64::from(block_size) + 4096 + 32 * 1024,
            extreme_latency: READ_LATENCY_TICKS,
            load: Load::default(),
        }
    }
}

pub fn list(target: &mut Target, mut params: Members) -> Answer {
    let name: Option<String> = params.optional("name")?;
    params.ignore::<bool>(&["per_channel"])?;
    params.finish()?;

    let (ticks, bdevs) = (target.ticks(), target.bdevs.one_or_all(name.as_deref())?);
    encode(Listing {
        tick_rate: TICK_RATE,
        ticks,
        bdevs: bdevs.into_iter().map(|bdev| Entry::new(bdev, ticks)).collect(),
    })
}

pub fn reset(target: &mut Target, mut params: Members) -> Answer {
    let name: Option<String> = params.optional("name")?;
    let mode: Option<String> = params.optional("mode")?;
    let since = target.ticks();
    let reset: &dyn Fn(&mut Bdev) = match mode.as_deref() {
        None | Some("all") => &|bdev| {
            bdev.reads = Reads { load: Load { since, ..bdev.reads.load }, ..Reads::default() };
        },
        Some("maxmin") => &|bdev| bdev.reads.extreme_latency = 0,
        Some(_) => return Err(params.rejection()),
    };
    params.finish()?;

    match name {
        Some(name) => reset(target.bdevs.get_mut(&name)?),
        None => target.bdevs.iter_mut().for_each(reset),
    }
    encode(true)
}

#[derive(Serialize)]
struct Listing<'a> {
    tick_rate: u64,
    ticks: u64,
    bdevs: Vec<Entry<'a>>,
}

#[derive(Default, Serialize)]
struct Entry<'a> {
    name: &'a str,
    bytes_read: u64,
    num_read_ops: u64,
    bytes_written: u64,
    num_write_ops: u64,
    bytes_unmapped: u64,
    num_unmap_ops: u64,
    bytes_copied: u64,
    num_copy_ops: u64,
    read_latency_ticks: u64,
    max_read_latency_ticks: u64,
    min_read_latency_ticks: u64,
    write_latency_ticks: u64,
    max_write_latency_ticks: u64,
    min_write_latency_ticks: u64,
    unmap_latency_ticks: u64,
    max_unmap_latency_ticks: u64,
    min_unmap_latency_ticks: u64,
    copy_latency_ticks: u64,
    max_copy_latency_ticks: u64,
    min_copy_latency_ticks: u64,
    io_error: NoErrors,
}

#[derive(Default, Serialize)]
struct NoErrors {}

impl<'a> Entry<'a> {
    fn new(bdev: &'a Bdev, ticks: u64) -> Self {
        let writes = bdev.reads.load.operations(ticks) / 4;
        let reads = 3 * writes;
        Self {
            name: &bdev.name,
            bytes_read: bdev.reads.bytes + reads * LOAD_BYTES,
            num_read_ops: bdev.reads.count + reads,
            bytes_written: writes * LOAD_BYTES,
            num_write_ops: writes,
            write_latency_ticks: writes * WRITE_LATENCY_TICKS,
            read_latency_ticks: (bdev.reads.count + reads) * READ_LATENCY_TICKS,
            max_read_latency_ticks: bdev.reads.extreme_latency,
            min_read_latency_ticks: bdev.reads.extreme_latency,
            ..Self::default()
        }
    }
}
