//! The kernel's disks and partitions.

mod listing;
mod node;
mod traits;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};

pub use listing::{BlockDevice, Kind, devices};
pub use node::{Access, open, size_of};
pub use traits::Unfit;

use crate::{Host, PciAddress, Unreadable};

/// sysfs counts in these, whatever the sector size.
const SYSFS_SECTOR: u64 = 512;

/// What a disk and a partition have in common.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    /// Its kernel name, such as `nvme0n1p2`.
    pub name: String,
    /// Its folder in sysfs.
    pub folder: PathBuf,
    /// Its device number, such as `259:2`.
    pub number: Option<String>,
    /// In bytes.
    pub size: u64,
    /// Whether the kernel refuses writes to it.
    pub read_only: bool,
    /// The devices built on it, such as `dm-0` or `md0`.
    pub holders: Vec<String>,
}

/// A whole block device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disk {
    /// The disk itself.
    pub volume: Volume,
    /// Its logical sector, in bytes.
    pub sector_size: u64,
    /// The functions that it is reached through: several for a dual-ported drive.
    pub pci: Vec<PciAddress>,
    /// Its partitions, by number.
    pub partitions: Vec<Partition>,
}

/// A partition that the kernel knows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    /// The partition itself.
    pub volume: Volume,
    /// Its place in the table, from 1.
    pub index: Option<u32>,
    /// Its offset on the disk, in bytes.
    pub start: Option<u64>,
}

impl Deref for Disk {
    type Target = Volume;

    fn deref(&self) -> &Volume {
        &self.volume
    }
}

impl Deref for Partition {
    type Target = Volume;

    fn deref(&self) -> &Volume {
        &self.volume
    }
}

impl Volume {
    /// Its device node. sysfs spells a slash in a name as `!`.
    pub fn device_path(&self) -> PathBuf {
        Path::new("/dev").join(self.name.replace('!', "/"))
    }

    fn read(host: &Host, name: String, folder: PathBuf) -> Result<Self, Unreadable> {
        Ok(Self {
            name,
            number: host.value(folder.join("dev"))?,
            size: bytes(host, folder.join("size"))?.unwrap_or(0),
            read_only: host.flag(folder.join("ro"))?,
            holders: host.names(folder.join("holders"))?,
            folder,
        })
    }
}

impl Partition {
    /// Whether the byte at `offset` of its disk lies in it.
    pub fn covers(&self, offset: u64) -> bool {
        self.start.is_some_and(|start| offset >= start && offset - start < self.size)
    }
}

impl Disk {
    /// Its partitions, and then itself.
    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.partitions.iter().map(|partition| &partition.volume).chain([&self.volume])
    }

    /// Its partition of that name.
    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }

    fn read(host: &Host, name: String, folder: PathBuf) -> Result<Self, Unreadable> {
        let mut partitions = Vec::new();
        for child in host.names(&folder)?.into_iter().filter(|child| child.starts_with(&name)) {
            let folder = folder.join(&child);
            partitions.push(Partition {
                index: host.value(folder.join("partition"))?,
                start: bytes(host, folder.join("start"))?,
                volume: Volume::read(host, child, folder)?,
            });
        }
        partitions.sort_by_key(|partition| partition.index);
        let sector_size = host.value(folder.join("queue/logical_block_size"))?;
        Ok(Self {
            sector_size: sector_size.filter(|&size| size > 0).unwrap_or(SYSFS_SECTOR),
            pci: functions_behind(host, &folder)?,
            partitions,
            volume: Volume::read(host, name, folder)?,
        })
    }
}

/// Every disk by name, virtual ones included, but no hidden multipath entry.
pub fn disks(host: &Host) -> Result<Vec<Disk>, Unreadable> {
    // A copy of sysfs may have only one of the two views.
    let mut folders = BTreeMap::new();
    for view in ["/sys/class/block", "/sys/block"].map(Path::new) {
        for name in host.names(view)? {
            if let Some(folder) = host.resolve(view.join(&name))? {
                folders.insert(name, folder);
            }
        }
    }
    let mut disks = Vec::new();
    for (name, folder) in folders {
        if !host.flag(folder.join("hidden"))? && !host.exists(folder.join("partition"))? {
            disks.push(Disk::read(host, name, folder)?);
        }
    }
    let partitions: Vec<_> =
        disks.iter().flat_map(|disk| &disk.partitions).map(|it| it.name.clone()).collect();
    disks.retain(|disk| !partitions.contains(&disk.name));
    Ok(disks)
}

/// The disk that has this kernel name, or has a partition with it.
pub fn disk_of(host: &Host, name: &str) -> Result<Option<Disk>, Unreadable> {
    Ok(disks(host)?.into_iter().find(|disk| disk.volumes().any(|volume| volume.name == name)))
}

fn bytes(host: &Host, path: PathBuf) -> Result<Option<u64>, Unreadable> {
    Ok(host.value::<u64>(path)?.map(|sectors| sectors.saturating_mul(SYSFS_SECTOR)))
}

fn functions_behind(host: &Host, folder: &Path) -> Result<Vec<PciAddress>, Unreadable> {
    let parent = host.resolve(folder.join("device"))?.unwrap_or_else(|| folder.join(".."));
    for candidate in [folder, &parent] {
        if let Some(address) = PciAddress::owning(host, candidate)? {
            return Ok(vec![address]);
        }
    }
    // With native multipath the parent is a subsystem, which links to its controllers.
    let mut addresses = Vec::new();
    for name in host.names(&parent)?.iter().filter(|name| name.starts_with("nvme")) {
        if !host.exists(parent.join(name).join("size"))? {
            addresses.extend(PciAddress::owning(host, &parent.join(name))?);
        }
    }
    Ok(addresses)
}
