//! The marks that file systems, volume managers and the like leave on a device.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::block::{self, Access, Disk, Unfit, Volume};
use crate::partitions::{Entry, Scheme, Table};
use crate::{Host, Unreadable};

const KIB: u64 = 1 << 10;
const GIB: u64 = 1 << 30;
const MIB: u64 = 1 << 20;
/// How many places between a device's ends are looked at to tell whether it is blank.
const SAMPLES: u64 = 32;
const MD_MAGIC: &[u8] = &[0xfc, 0x4e, 0x2b, 0xa9];
const ZFS_LABEL: u64 = 256 * KIB;
const ZFS_UBERBLOCK: u64 = 0x00ba_b10c;

/// A format's name, its magic bytes, and the offsets at which they may be.
type Format<'a> = (&'static str, &'a [u8], &'a [u64]);

const AT_THE_START: &[Format] = &[
    ("LVM", b"LABELONE", &[0, 512, 1024, 1536]),
    ("md RAID", MD_MAGIC, &[0, 4 * KIB]),
    ("Ceph", b"bluestore block device", &[0, GIB, 10 * GIB, 100 * GIB, 1000 * GIB]),
    ("LUKS", b"LUKS\xba\xbe", &[0]),
    ("LUKS", b"SKUL\xba\xbe", &[1 << 14, 1 << 15, 1 << 16, 1 << 17, 1 << 18, 1 << 19, 1 << 20]),
    ("LUKS", b"SKUL\xba\xbe", &[1 << 21, 1 << 22]),
    ("swap", b"SWAPSPACE2", &[4086, 8182, 16374, 32758, 65526]),
    ("hibernation", b"S1SUSPEND", &[4086, 8182, 16374, 32758, 65526]),
    ("ext4", &[0x53, 0xef], &[1080]),
    ("XFS", b"XFSB", &[0]),
    ("btrfs", b"_BHRfS_M", &[64 * KIB + 64]),
    ("F2FS", &[0x10, 0x20, 0xf5, 0xf2], &[KIB]),
    ("EROFS", &[0xe2, 0xe1, 0xf5, 0xe0], &[KIB]),
    ("JFS", b"JFS1", &[32 * KIB]),
    ("ReiserFS", b"ReIsEr", &[8 * KIB + 52, 64 * KIB + 52]),
    ("FAT", b"FAT32   ", &[82]),
    ("FAT", b"FAT1", &[54]),
    ("exFAT", b"EXFAT   ", &[3]),
    ("NTFS", b"NTFS    ", &[3]),
    ("BitLocker", b"-FVE-FS-", &[3]),
    ("ISO 9660", b"CD001", &[32 * KIB + 1]),
    ("SquashFS", b"hsqs", &[0]),
    ("OCFS2", b"OCFSV2", &[KIB, 2 * KIB, 4 * KIB, 8 * KIB]),
    ("GFS2", &[0x01, 0x16, 0x19, 0x70], &[64 * KIB]),
    ("VMFS", &[0x0d, 0xd0, 0x01, 0xc0], &[1024 * KIB]),
    ("bcache", &[0xc6, 0x85, 0x73, 0xf6], &[4 * KIB + 24]),
    ("VDO", b"dmvdo001", &[0]),
    ("Stratis", b"!Stra0tis", &[516, 9 * 512 + 4]),
    ("Oracle ASM", b"ORCLDISK", &[32]),
];

/// What SPDK's own modules write. Its RAID has a superblock only on request.
const OF_SPDK: &[Format] = &[
    ("SPDK blobstore", b"SPDKBLOB", &[0]),
    ("SPDK RAID", b"SPDKRAID", &[0]),
    ("SPDK compressed volume", b"SPDKREDU", &[0]),
    ("SPDK FTL", &0x1410_1683_1920_1989_u64.to_le_bytes(), &[0]),
    // Before version 3 the four words of the magic number overlapped.
    ("SPDK FTL", &(0x1410_u64 << 24 | 0x1683 << 16 | 0x1920 << 8 | 0x1989).to_le_bytes(), &[0]),
    ("OCF cache", &0x187e_1ca6_u32.to_le_bytes(), &[4]),
];

/// The formats that claim a whole disk, even if what is built on them shows through as partitions.
const POOLS: &[&str] = &[
    "md RAID",
    "Intel RAID",
    "DDF RAID",
    "DRBD",
    "ZFS",
    "LVM",
    "Ceph",
    "bcache",
    "Stratis",
    "Oracle ASM",
];

/// A format's mark on a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature {
    /// The format, such as `ZFS`. ext2 and ext3 count as `ext4`.
    pub format: &'static str,
    /// Where its magic bytes are.
    pub offset: u64,
    /// How many they are.
    pub length: usize,
}

impl Signature {
    fn is_spdks(&self) -> bool {
        OF_SPDK.iter().any(|(format, ..)| *format == self.format)
    }
}

/// Every signature on an open device, partition tables aside.
pub fn find(device: &File) -> io::Result<Vec<Signature>> {
    let size = block::size_of(device)?;
    let before_end = |alignment: u64, distance| (size - size % alignment).saturating_sub(distance);
    let at_the_end: &[Format] = &[
        ("md RAID", MD_MAGIC, &[before_end(4 * KIB, 8 * KIB), before_end(64 * KIB, 64 * KIB)]),
        ("Intel RAID", b"Intel Raid ISM Cfg Sig. ", &[before_end(1, KIB), before_end(1, 8 * KIB)]),
        ("DDF RAID", &[0xde, 0x11, 0xde, 0x11], &[before_end(1, 512)]),
        ("DRBD", &[0x83, 0x74, 0x02], &[before_end(4 * KIB, 4 * KIB - 60)]),
    ];
    let mut found = Vec::new();
    for &(format, magic, offsets) in AT_THE_START.iter().chain(OF_SPDK).chain(at_the_end) {
        for &offset in offsets {
            if read_at(device, offset, magic.len())? == magic {
                found.push(Signature { format, offset, length: magic.len() });
            }
        }
    }
    let last_label = before_end(ZFS_LABEL, ZFS_LABEL);
    for label in [0, ZFS_LABEL, last_label.saturating_sub(ZFS_LABEL), last_label] {
        found.extend(zfs_uberblocks(device, label)?);
    }
    Ok(found)
}

/// The second half of a ZFS label is a ring of uberblocks, in either byte order.
fn zfs_uberblocks(device: &File, label: u64) -> io::Result<Vec<Signature>> {
    let start = label + ZFS_LABEL / 2;
    let ring = read_at(device, start, ZFS_LABEL as usize / 2)?;
    let magics = [ZFS_UBERBLOCK.to_le_bytes(), ZFS_UBERBLOCK.to_be_bytes()];
    let slots = (start..).step_by(KIB as usize).zip(ring.chunks(KIB as usize));
    let used = slots.filter(|(_, slot)| magics.iter().any(|magic| slot.starts_with(magic)));
    Ok(used.map(|(offset, _)| Signature { format: "ZFS", offset, length: 8 }).collect())
}

/// What someone other than simplyblock left on `volume`, which is `disk` or a partition of it.
///
/// Each finding is a phrase, such as `a signature of ZFS on nvme0n1`.
pub fn foreign(host: &Host, disk: &Disk, volume: &Volume) -> Result<Vec<String>, Unreadable> {
    Ok([left_by_others(host, disk, volume)?, left_by_spdk(host, disk, volume, |_| true)?].concat())
}

/// The signatures and partitions on `volume` that an SPDK may have made, ours or another.
///
/// simplyblock's partitions have SPDK's own type, so `is_ours` must tell them by their PARTUUID.
pub fn left_by_spdk(
    host: &Host,
    disk: &Disk,
    volume: &Volume,
    is_ours: impl Fn(&str) -> bool,
) -> Result<Vec<String>, Unreadable> {
    let mut findings = Vec::new();
    for part in disk.volumes().filter(|it| volume.name == disk.name || it.name == volume.name) {
        let mut found = read(host, part, find)?;
        found.retain(Signature::is_spdks);
        findings.extend(describe(&found, part));
    }
    let mut add = |entries: Vec<Entry>, on: &Volume| {
        let unclaimed = entries.iter().filter(|it| it.is_simplyblocks() && !is_ours(&it.id));
        findings.extend(unclaimed.map(|it| format!("SPDK partition {} on {}", it.index, on.name)));
    };
    let entries = |volume| Ok(read(host, volume, Table::read)?.map_or(Vec::new(), |it| it.entries));
    add(entries(volume)?, volume);
    if let Some(partition) = disk.partition(&volume.name) {
        let own = entries(disk)?.into_iter().filter(|it| Some(it.index) == partition.index);
        add(own.collect(), disk);
    }
    Ok(findings)
}

/// Whether `volume` has data outside any partition table, by its ends and samples in between.
///
/// An erased drive reads as all zeros or all ones.
pub fn has_raw_data(host: &Host, volume: &Volume) -> Result<bool, Unreadable> {
    read(host, volume, |device| {
        let size = block::size_of(device)?;
        let ends = match Table::read(device)? {
            Some(table) if !table.entries.is_empty() => return Ok(false),
            Some(_) => Vec::new(),
            None => vec![(0, MIB), (size.saturating_sub(MIB), MIB)],
        };
        let samples = (1..SAMPLES).map(|step| size / SAMPLES * step / MIB * MIB);
        let samples = samples.filter(|&offset| offset > 0 && offset + MIB < size);
        for (offset, length) in ends.into_iter().chain(samples.map(|it| (it, 64 * KIB))) {
            let bytes = read_at(device, offset, length as usize)?;
            let is_erased =
                |sector: &[u8]| [[0; 512], [0xff; 512]].iter().any(|it| it.starts_with(sector));
            if !bytes.chunks(512).all(is_erased) {
                return Ok(true);
            }
        }
        Ok(false)
    })
}

/// The rest of what is [`foreign`]: all that no SPDK of today writes.
pub fn left_by_others(
    host: &Host,
    disk: &Disk,
    volume: &Volume,
) -> Result<Vec<String>, Unreadable> {
    if volume.name != disk.name {
        return foreign_to_partition(host, disk, volume);
    }
    if disk.hides_content(host)? {
        return Err(Unreadable::malformed(disk.device_path(), Unfit::NoSize));
    }
    let mut findings = Vec::new();
    for volume in disk.volumes() {
        findings.extend(signatures_on(host, volume)?);
    }
    let table = Table::of(host, disk)?;
    let entry = |index: Option<u32>| table.as_ref()?.entry(index?);
    for partition in &disk.partitions {
        if !entry(partition.index).is_some_and(|entry| entry.is_simplyblocks()) {
            findings.push(format!("partition {}", partition.name));
        }
    }
    // The kernel shows no partitions of a table that is damaged, or for another sector size.
    if let Some(Table { scheme, entries }) = &table {
        let scheme = if *scheme == Scheme::Gpt { "GPT" } else { "MBR" };
        let is_shown = |index| disk.partitions.iter().any(|it| it.index == Some(index));
        let unseen = entries.iter().filter(|it| !it.is_simplyblocks() && !is_shown(it.index));
        findings
            .extend(unseen.map(|it| format!("{scheme} partition {} on {}", it.index, disk.name)));
    }
    Ok(findings)
}

fn foreign_to_partition(
    host: &Host,
    disk: &Disk,
    partition: &Volume,
) -> Result<Vec<String>, Unreadable> {
    let mut findings = signatures_on(host, partition)?;
    let inner = read(host, partition, Table::read)?;
    if inner.is_some_and(|table| !table.entries.iter().all(Entry::is_simplyblocks)) {
        findings.push(format!("a partition table inside {}", partition.name));
    }
    // A neighbour's mark may lie just where the whole disk's would.
    let is_a_neighbours = |offset: u64| {
        let mut neighbours = disk.partitions.iter().filter(|it| it.name != partition.name);
        neighbours.any(|it| it.covers(offset))
    };
    let mut around = read(host, disk, find)?;
    around.retain(|it| POOLS.contains(&it.format) && !is_a_neighbours(it.offset));
    findings.extend(describe(&around, disk));
    Ok(findings)
}

fn signatures_on(host: &Host, volume: &Volume) -> Result<Vec<String>, Unreadable> {
    let mut found = read(host, volume, find)?;
    found.retain(|signature| !signature.is_spdks());
    Ok(describe(&found, volume))
}

fn describe(found: &[Signature], volume: &Volume) -> Vec<String> {
    let formats = BTreeSet::from_iter(found.iter().map(|signature| signature.format));
    formats.iter().map(|format| format!("a signature of {format} on {}", volume.name)).collect()
}

/// What `look` finds on `volume`. A folder that stands in for a host may have no node for it.
fn read<T: Default>(
    host: &Host,
    volume: &Volume,
    look: fn(&File) -> io::Result<T>,
) -> Result<T, Unreadable> {
    let Some(device) = block::open(host, volume, Access::Read)? else { return Ok(T::default()) };
    look(&device).map_err(|source| Unreadable { path: volume.device_path(), source })
}

/// Up to `length` bytes: fewer where the device ends.
pub(crate) fn read_at(device: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let left = block::size_of(device)?.saturating_sub(offset);
    let mut bytes = vec![0; length.min(left.try_into().unwrap_or(usize::MAX))];
    device.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
