//! I/O statistics. The only I/O ever counted is the examination of a new bdev.

use serde::Serialize;

use super::bdev::Bdev;
use super::{TICK_RATE, Target};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, encode};

const READ_LATENCY_TICKS: u64 = 50_000;

#[derive(Default)]
pub struct Reads {
    count: u64,
    bytes: u64,
    /// Both the minimum and the maximum, since all reads take equally long.
    extreme_latency: u64,
}

impl Reads {
    /// SPDK searches a new bdev for a RAID superblock, a blobstore and a partition table.
    pub fn after_examine(block_size: u32) -> Self {
        Self {
            count: 3,
            bytes: u64::from(block_size) + 4096 + 32 * 1024,
            extreme_latency: READ_LATENCY_TICKS,
        }
    }
}

pub fn list(target: &mut Target, mut params: Members) -> Answer {
    let name: Option<String> = params.optional("name")?;
    params.ignore::<bool>(&["per_channel"])?;
    params.finish()?;

    let bdevs = target.bdevs.one_or_all(name.as_deref())?;
    encode(Listing {
        tick_rate: TICK_RATE,
        ticks: target.ticks(),
        bdevs: bdevs.into_iter().map(Entry::new).collect(),
    })
}

pub fn reset(target: &mut Target, mut params: Members) -> Answer {
    let name: Option<String> = params.optional("name")?;
    let mode: Option<String> = params.optional("mode")?;
    let reset: fn(&mut Bdev) = match mode.as_deref() {
        None | Some("all") => |bdev| bdev.reads = Reads::default(),
        Some("maxmin") => |bdev| bdev.reads.extreme_latency = 0,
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
    fn new(bdev: &'a Bdev) -> Self {
        Self {
            name: &bdev.name,
            bytes_read: bdev.reads.bytes,
            num_read_ops: bdev.reads.count,
            read_latency_ticks: bdev.reads.count * READ_LATENCY_TICKS,
            max_read_latency_ticks: bdev.reads.extreme_latency,
            min_read_latency_ticks: bdev.reads.extreme_latency,
            ..Self::default()
        }
    }
}
