//! Disks and partitions as simplyblock's lblk mode identifies them.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;
use sha1::{Digest, Sha1};

use super::{Disk, Partition, Volume, disks};
use crate::mounts::Mounts;
use crate::partitions::Table;
use crate::sysfs::{field, is_lacking, without_padding};
use crate::{Host, Unreadable, machine};

/// Kernel names of devices that are no drives.
const VIRTUAL: [&str; 9] = ["ram", "loop", "sr", "fd", "zram", "nbd", "md", "dm-", "drbd"];
const BY_PARTUUID: &str = "/dev/disk/by-partuuid/";
const BY_ID: &str = "/dev/disk/by-id/";
/// A SCSI serial number page has a header of this length.
const VPD_HEADER: usize = 4;

/// Whether a block device is whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A whole disk.
    Disk,
    /// A partition.
    Part,
}

/// A disk or partition, in the JSON shape that the control plane reads. Unknown text is empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct BlockDevice {
    /// Its kernel name.
    pub name: String,
    /// Its node in `/dev`.
    pub device_path: String,
    /// Disk or partition.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// In bytes.
    pub size: u64,
    /// Its identity: the hardware's serial, else its WWN, else a made-up one.
    pub serial: String,
    /// Whether the serial is made up, wholly or in part.
    pub serial_synthetic: bool,
    /// The disk's world-wide name.
    pub wwn: String,
    /// The disk's model.
    pub model: String,
    /// The disk's vendor.
    pub vendor: String,
    /// Whether the disk spins.
    pub rota: bool,
    /// Whether it is read-only.
    pub ro: bool,
    /// Whether it has partitions.
    pub has_partitions: bool,
    /// Whether it, or anything on it, is mounted on the host or is swap.
    pub mounted_in_subtree: bool,
    /// The devices built on it or on its partitions.
    pub holders: Vec<String>,
    /// Whether the host's `/` lies on it.
    pub is_root_disk: bool,
    /// The first of `by_id_paths`.
    pub by_id_path: String,
    /// Its persistent links, best first.
    pub by_id_paths: Vec<String>,
    /// Its NUMA node, or -1.
    pub numa_node: i64,
    /// A partition's id in its table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partuuid: Option<String>,
    /// The kernel name of a partition's disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_name: Option<String>,
    /// The serial of a partition's disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_serial: Option<String>,
}

impl BlockDevice {
    /// Whether it is a loop, RAM, RAID, mapper or other device that is no drive.
    pub fn is_virtual(&self) -> bool {
        VIRTUAL.iter().any(|prefix| self.name.starts_with(prefix))
    }
}

/// Every disk, each followed by its partitions. It fails rather than leave one out.
pub fn devices(host: &Host) -> Result<Vec<BlockDevice>, Unreadable> {
    let disks = disks(host)?;
    let lister = Lister {
        host,
        hostname: machine::hostname(host)?.unwrap_or_default(),
        mounts: Mounts::read(host)?,
        links: persistent_links(host)?,
        disks: &disks,
    };
    let mut devices = Vec::new();
    for disk in &disks {
        let whole = lister.disk(disk)?;
        devices.push(whole.clone());
        for partition in &disk.partitions {
            devices.push(lister.partition(disk, &whole, partition)?);
        }
    }
    Ok(devices)
}

struct Lister<'a> {
    host: &'a Host,
    hostname: String,
    mounts: Mounts,
    links: HashMap<String, Vec<String>>,
    disks: &'a [Disk],
}

impl Lister<'_> {
    fn disk(&self, disk: &Disk) -> Result<BlockDevice, Unreadable> {
        let label = |name| self.host.label(disk.folder.join(name));
        let wwn = label("wwid")?.or(label("device/wwid")?);
        let serial = self.hardware_serial(disk)?.or(wwn.clone());
        let numa_node = match disk.pci.first() {
            Some(address) => self.host.numa_node(&address.folder())?,
            None => self.host.numa_node(&disk.folder.join("device"))?,
        };
        let common = self.common(disk, disk.volumes().collect());
        let known_as = common.by_id_paths.first().unwrap_or(&disk.name);
        Ok(BlockDevice {
            serial_synthetic: serial.is_none(),
            serial: serial.unwrap_or_else(|| synthetic(&self.hostname, known_as, disk.size)),
            wwn: wwn.unwrap_or_default(),
            model: label("device/model")?.unwrap_or_default(),
            vendor: label("device/vendor")?.unwrap_or_default(),
            rota: self.host.flag(disk.folder.join("queue/rotational"))?,
            has_partitions: !disk.partitions.is_empty(),
            numa_node: numa_node.map_or(-1, i64::from),
            ..common
        })
    }

    fn partition(
        &self,
        disk: &Disk,
        whole: &BlockDevice,
        partition: &Partition,
    ) -> Result<BlockDevice, Unreadable> {
        let partuuid = self.partuuid(disk, partition)?;
        let serial = match &partuuid {
            Some(partuuid) => format!("{}-part-{partuuid}", whole.serial),
            None => {
                let known_as = format!("{}|{}", whole.serial, partition.name);
                synthetic(&self.hostname, &known_as, partition.size)
            }
        };
        Ok(BlockDevice {
            kind: Kind::Part,
            serial,
            serial_synthetic: whole.serial_synthetic || partuuid.is_none(),
            wwn: whole.wwn.clone(),
            model: whole.model.clone(),
            vendor: whole.vendor.clone(),
            rota: whole.rota,
            ro: whole.ro || partition.read_only,
            numa_node: whole.numa_node,
            partuuid: Some(partuuid.unwrap_or_default()),
            parent_name: Some(whole.name.clone()),
            parent_serial: Some(whole.serial.clone()),
            ..self.common(partition, vec![partition])
        })
    }

    /// The fields that need no hardware. `parts` is `volume` with all that it contains.
    fn common(&self, volume: &Volume, parts: Vec<&Volume>) -> BlockDevice {
        let mut holders: Vec<_> = parts.iter().flat_map(|part| part.holders.clone()).collect();
        holders.sort();
        holders.dedup();
        let subtree = self.with_all_built_on(parts);
        let mount_points = || subtree.iter().flat_map(|part| self.mounts.points_of(part));
        let by_id_paths = self.links.get(&volume.name).cloned().unwrap_or_default();
        BlockDevice {
            name: volume.name.clone(),
            device_path: volume.device_path().display().to_string(),
            kind: Kind::Disk,
            size: volume.size,
            serial: String::new(),
            serial_synthetic: false,
            wwn: String::new(),
            model: String::new(),
            vendor: String::new(),
            rota: false,
            ro: volume.read_only,
            has_partitions: false,
            mounted_in_subtree: mount_points().next().is_some()
                || subtree.iter().any(|part| self.mounts.is_swap(part)),
            holders,
            is_root_disk: mount_points().any(|point| point == "/"),
            by_id_path: by_id_paths.first().cloned().unwrap_or_default(),
            by_id_paths,
            numa_node: -1,
            partuuid: None,
            parent_name: None,
            parent_serial: None,
        }
    }

    fn with_all_built_on<'a>(&'a self, mut volumes: Vec<&'a Volume>) -> Vec<&'a Volume> {
        let mut visited = 0;
        while let Some(&volume) = volumes.get(visited) {
            let holders = self.disks.iter().filter(|disk| volume.holders.contains(&disk.name));
            let above = holders.flat_map(Disk::volumes).filter(|it| !volumes.contains(it));
            volumes.extend(above.collect::<Vec<_>>());
            visited += 1;
        }
        volumes
    }

    fn hardware_serial(&self, disk: &Disk) -> Result<Option<String>, Unreadable> {
        for name in ["device/serial", "serial"] {
            if let Some(serial) = self.host.label(disk.folder.join(name))? {
                return Ok(Some(serial));
            }
        }
        // The kernel fails this read for a SCSI disk that has no such page.
        let page = match self.host.read_bytes(disk.folder.join("device/vpd_pg80")) {
            Err(error) if is_lacking(&error) => None,
            page => page?,
        };
        Ok(page.and_then(|page| without_padding(&String::from_utf8_lossy(page.get(VPD_HEADER..)?))))
    }

    /// From the kernel, else udev, else the disk: a listing should not wait for a failing drive.
    fn partuuid(&self, disk: &Disk, partition: &Partition) -> Result<Option<String>, Unreadable> {
        let uevent = self.host.read(partition.folder.join("uevent"))?.unwrap_or_default();
        if let Some(partuuid) = field(&uevent, "PARTUUID", '=') {
            return Ok(Some(partuuid.to_lowercase()));
        }
        let mut links = self.links.get(&partition.name).into_iter().flatten();
        if let Some(partuuid) = links.find_map(|link| link.strip_prefix(BY_PARTUUID)) {
            return Ok(Some(partuuid.to_lowercase()));
        }
        match Table::of(self.host, disk) {
            Err(error) if error.source.kind() == ErrorKind::PermissionDenied => Ok(None),
            table => Ok(table?.and_then(|it| Some(it.entry(partition.index?)?.id.clone()))),
        }
    }
}

fn synthetic(hostname: &str, known_as: &str, size: u64) -> String {
    let digest = Sha1::digest(format!("{hostname}|{known_as}|{size}"));
    digest.iter().take(8).fold("SYN-".into(), |serial, byte| format!("{serial}{byte:02x}"))
}

/// Each kernel name's links in `/dev/disk`, best first.
fn persistent_links(host: &Host) -> Result<HashMap<String, Vec<String>>, Unreadable> {
    let mut links = HashMap::<_, Vec<_>>::new();
    for folder in [BY_PARTUUID, BY_ID] {
        let mut names = host.names(folder)?;
        // These come from the device itself, and the rest from the order of discovery.
        let is_own =
            |name: &str| ["wwn-", "nvme-eui.", "nvme-uuid."].iter().any(|it| name.starts_with(it));
        names.sort_by_key(|name| !is_own(name));
        for name in names {
            if let Some(target) = host.link_name(Path::new(folder).join(&name))? {
                links.entry(target).or_default().push(format!("{folder}{name}"));
            }
        }
    }
    Ok(links)
}
