//! What kind of device a disk is: where it lies, and whether it is a plain array of sectors.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Disk;
use crate::{Host, Unreadable};

/// How the folders above a disk in sysfs begin, if it is no hardware of this machine's own.
const REMOTE_PARENTS: [(&str, &str); 9] = [
    ("session", "it is attached over iSCSI"),
    ("rport-", "it is attached over Fibre Channel"),
    ("nvme-fabrics", "it is attached over NVMe-oF"),
    ("rbd", "it is a Ceph RBD image"),
    ("usb", "it is attached over USB"),
    ("tcm_loop", VIRTUAL),
    ("pseudo_", VIRTUAL),
    ("rnbd-client", "it is attached over RDMA"),
    ("ublk-char", VIRTUAL),
];
const VIRTUAL: &str = "it is a virtual device";

/// Why a disk cannot serve as a plain block device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unfit {
    /// Its size is 0, as when the kernel cannot use a namespace's format.
    NoSize,
    /// The kernel refuses writes to it.
    ReadOnly,
    /// It must be written zone by zone.
    Zoned,
    /// Each sector has this many bytes of metadata.
    Metadata(u64),
    /// Its sectors have this size, which is neither 512 bytes nor 4 KiB.
    SectorSize(u64),
}

impl Unfit {
    /// Whether an NVMe format to plain 4 KiB sectors would mend it.
    pub fn is_cured_by_format(self) -> bool {
        matches!(self, Self::NoSize | Self::Metadata(_) | Self::SectorSize(_))
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSize => write!(formatter, "its size is 0, so its content is unknown"),
            Self::ReadOnly => write!(formatter, "it is read-only"),
            Self::Zoned => write!(formatter, "it is zoned"),
            Self::Metadata(bytes) => {
                write!(formatter, "its sectors have {bytes} bytes of metadata")
            }
            Self::SectorSize(bytes) => {
                write!(formatter, "its sectors have {bytes} bytes, not 512 or 4096")
            }
        }
    }
}

impl Disk {
    /// Why it is not local hardware, such as `it is attached over NVMe/TCP`, or `None`.
    pub fn remoteness(&self, host: &Host) -> Result<Option<String>, Unreadable> {
        let device = self.device_folder(host)?;
        for folder in self.controller_folders(host)?.iter().chain(&device) {
            if let Some(transport) = host.label(folder.join("transport"))?
                && ["tcp", "rdma", "fc", "loop"].contains(&transport.as_str())
            {
                return Ok(Some(format!("it is attached over NVMe/{}", transport.to_uppercase())));
            }
        }
        let mut places = self.controller_folders(host)?;
        places.push(device.clone().unwrap_or_else(|| self.folder.clone()));
        for parent in places.iter().flatten().filter_map(|name| name.to_str()) {
            if let Some((_, how)) = REMOTE_PARENTS.iter().find(|it| parent.starts_with(it.0)) {
                return Ok(Some((*how).into()));
            }
            if parent.starts_with("host")
                && host.exists(Path::new("/sys/class/srp_host").join(parent))?
            {
                return Ok(Some("it is attached over SRP".into()));
            }
        }
        let is_made_up = self.folder.starts_with("/sys/devices/virtual") && self.pci.is_empty();
        Ok(is_made_up.then(|| VIRTUAL.into()))
    }

    /// Why it cannot serve as a plain block device, or `None`.
    pub fn unfitness(&self, host: &Host) -> Result<Option<Unfit>, Unreadable> {
        let zoned = host.label(self.folder.join("queue/zoned"))?;
        let metadata = host.value(self.folder.join("metadata_bytes"))?;
        let reasons = [
            self.hides_content(host)?.then_some(Unfit::NoSize),
            self.read_only.then_some(Unfit::ReadOnly),
            zoned.filter(|model| model != "none").map(|_| Unfit::Zoned),
            metadata.filter(|bytes| *bytes > 0).map(Unfit::Metadata),
            Some(self.sector_size).filter(|it| ![512, 4096].contains(it)).map(Unfit::SectorSize),
        ];
        Ok(reasons.into_iter().flatten().next())
    }

    /// Whether `other` leads to the same sectors, as another path to one namespace or LUN does.
    pub fn is_same_drive(&self, host: &Host, other: &Self) -> Result<bool, Unreadable> {
        if self.name == other.name {
            return Ok(true);
        }
        let agree = |name: &str| -> Result<Option<bool>, Unreadable> {
            let Some(own) = host.label(self.folder.join(name))? else { return Ok(None) };
            Ok(host.label(other.folder.join(name))?.map(|others| own == others))
        };
        if agree("device/subsysnqn")? == Some(true) {
            return Ok(agree("nsid")? == Some(true));
        }
        // Cheap drives of one make may all have the same WWID.
        Ok(self.size == other.size
            && agree("wwid")?.or(agree("device/wwid")?) == Some(true)
            && agree("device/serial")? != Some(false))
    }

    /// Whether the kernel gives its size as 0. A copy of sysfs may just leave the size out.
    pub(crate) fn hides_content(&self, host: &Host) -> Result<bool, Unreadable> {
        Ok(self.size == 0 && host.value::<u64>(self.folder.join("size"))?.is_some())
    }

    /// The folder of its SCSI device, or of its NVMe controller or subsystem.
    pub(crate) fn device_folder(&self, host: &Host) -> Result<Option<PathBuf>, Unreadable> {
        host.resolve(self.folder.join("device"))
    }

    /// The folders of the NVMe controllers that serve it, over any transport.
    pub(crate) fn controller_folders(&self, host: &Host) -> Result<Vec<PathBuf>, Unreadable> {
        let is_controller = |name: &str| {
            name.strip_prefix("nvme").is_some_and(|number| number.parse::<u32>().is_ok())
        };
        if !self.name.starts_with("nvme") {
            return Ok(Vec::new());
        }
        let parent = self.device_folder(host)?.or(self.folder.parent().map(Path::to_owned));
        let Some(parent) = parent else { return Ok(Vec::new()) };
        if parent.file_name().is_some_and(|name| is_controller(&name.to_string_lossy())) {
            return Ok(vec![parent]);
        }
        let names = host.names(&parent)?.into_iter().filter(|name| is_controller(name));
        names.filter_map(|name| host.resolve(parent.join(name)).transpose()).collect()
    }
}
