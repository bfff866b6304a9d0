//! Partition tables, as they are on the disk.
//!
//! Checksums are ignored: a damaged table still shows that someone used the disk.

use std::fs::File;
use std::io;

use crate::block::{self, Access, Disk};
use crate::signatures::read_at;
use crate::{Host, Unreadable};

/// The GPT type of simplyblock's partitions.
pub const SIMPLYBLOCK_TYPE: &str = "6527994e-2c5a-4eec-9613-8f5944074e8b";

/// A table of 128 entries takes 16 KiB. No header makes us read more than this.
const LARGEST_TABLE: usize = 1 << 20;
const GPT_ENTRY: usize = 128;
const MBR_ENTRIES: std::ops::Range<usize> = 446..510;
const MBR_PROTECTIVE: u8 = 0xee;

/// The kind of a partition table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    /// A GUID partition table.
    Gpt,
    /// A master boot record.
    Mbr,
}

/// A partition table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    /// Its kind.
    pub scheme: Scheme,
    /// The entries in use.
    pub entries: Vec<Entry>,
}

/// A partition in a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its place in the table, from 1.
    pub index: u32,
    /// Its type: a GUID, or an MBR code such as `83`.
    pub kind: String,
    /// Its PARTUUID.
    pub id: String,
}

impl Entry {
    /// Whether simplyblock made it.
    pub fn is_simplyblocks(&self) -> bool {
        self.kind == SIMPLYBLOCK_TYPE
    }

    /// Whether it is an MBR's container of logical partitions.
    pub fn is_extended(&self) -> bool {
        ["05", "0f", "85"].contains(&self.kind.as_str())
    }
}

impl Table {
    /// The table on `disk`, if it has one.
    pub fn of(host: &Host, disk: &Disk) -> Result<Option<Self>, Unreadable> {
        let Some(device) = block::open(host, disk, Access::Read)? else { return Ok(None) };
        Self::read(&device).map_err(|source| Unreadable { path: disk.device_path(), source })
    }

    /// The table on an open device. A GPT counts for either sector size, and by its backup too.
    pub fn read(device: &File) -> io::Result<Option<Self>> {
        // An MBR with partitions of its own overrules a GPT that was left behind.
        if let Some(table) = mbr(&read_at(device, 0, 512)?) {
            return Ok(Some(table));
        }
        let size = block::size_of(device)?;
        let backup = |sector| (size.saturating_sub(sector), sector);
        for (offset, sector) in [(512, 512), (4096, 4096), backup(512), backup(4096)] {
            if let Some(table) = gpt(device, &read_at(device, offset, 92)?, sector)? {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    /// The entry at `index`.
    pub fn entry(&self, index: u32) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.index == index)
    }
}

fn gpt(device: &File, header: &[u8], sector: u64) -> io::Result<Option<Table>> {
    if header.len() < 88 || !header.starts_with(b"EFI PART") {
        return Ok(None);
    }
    let start = little_endian(&header[72..80]).saturating_mul(sector);
    let count = little_endian(&header[80..84]) as usize;
    let width = (little_endian(&header[84..88]) as usize).max(GPT_ENTRY);
    let table = read_at(device, start, count.saturating_mul(width).min(LARGEST_TABLE))?;
    let entries = (1..).zip(table.chunks_exact(width)).filter(|(_, entry)| entry[..16] != [0; 16]);
    let entries = entries.map(|(index, entry)| Entry {
        index,
        kind: guid(&entry[..16]),
        id: guid(&entry[16..32]),
    });
    Ok(Some(Table { scheme: Scheme::Gpt, entries: entries.collect() }))
}

fn mbr(sector: &[u8]) -> Option<Table> {
    if sector.get(510..512)? != [0x55, 0xaa] {
        return None;
    }
    let records = || sector[MBR_ENTRIES].chunks_exact(16);
    // Any other boot flag means that this is a file system's boot code.
    if records().any(|record| record[0] & 0x7f != 0 || record[4] == MBR_PROTECTIVE) {
        return None;
    }
    let disk = little_endian(&sector[440..444]);
    let entries =
        (1..).zip(records()).filter(|(_, record)| record[4] != 0).map(|(index, record)| Entry {
            index,
            kind: format!("{:02x}", record[4]),
            id: format!("{disk:08x}-{index:02x}"),
        });
    Some(Table { scheme: Scheme::Mbr, entries: entries.collect() })
        .filter(|table| !table.entries.is_empty())
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// A GPT stores the first three groups of a GUID backwards.
fn guid(bytes: &[u8]) -> String {
    let hex = |order: &[usize]| order.iter().map(|&at| format!("{:02x}", bytes[at])).collect();
    let groups: [String; 5] =
        [&[3, 2, 1, 0][..], &[5, 4], &[7, 6], &[8, 9], &[10, 11, 12, 13, 14, 15]].map(hex);
    groups.join("-")
}
