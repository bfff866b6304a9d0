//! Opens device nodes.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};

use nix::fcntl::OFlag;
use nix::sys::stat::{major, minor};

use super::Volume;
use crate::{Host, Unreadable};

/// What a node is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Reading, beside whoever else has it.
    Read,
    /// Reading. It fails as busy if the kernel has a claim, and bars new claims while open.
    Exclusive,
    /// Like `Exclusive`, for writing too.
    Write,
    /// Writing with no claim, for a caller that holds one on the disk around it or a partition in it.
    WriteUnclaimed,
}

/// Opens the node of `volume`, having made sure that it is that very device.
///
/// In a folder that stands in for a host, a plain file is the device's content.
/// A real node there, or none, gives `None`, so this machine's devices are never reached.
pub fn open(host: &Host, volume: &Volume, access: Access) -> Result<Option<File>, Unreadable> {
    let path = volume.device_path();
    open_checked(host, volume, access).map_err(|source| Unreadable { path, source })
}

fn open_checked(host: &Host, volume: &Volume, access: Access) -> io::Result<Option<File>> {
    let path = host.path(volume.device_path());
    let mut options = OpenOptions::new();
    options.read(true).write(matches!(access, Access::Write | Access::WriteUnclaimed));
    if !host.is_live() {
        return match path.metadata() {
            Ok(node) if node.is_file() => options.open(path).map(Some),
            Ok(node) if node.is_dir() => Err(ErrorKind::IsADirectory.into()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(None),
        };
    }
    if matches!(access, Access::Exclusive | Access::Write) {
        options.custom_flags(OFlag::O_EXCL.bits());
    }
    // A container's /dev is a copy from its start, and numbers are reused.
    let file = options.open(path)?;
    let node = file.metadata()?;
    let number = format!("{}:{}", major(node.rdev()), minor(node.rdev()));
    if !node.file_type().is_block_device() || volume.number.as_ref() != Some(&number) {
        return Err(io::Error::other("the node is stale: is the host's /dev mounted?"));
    }
    Ok(Some(file))
}

/// The length of an open device, which its metadata does not tell.
pub fn size_of(mut device: &File) -> io::Result<u64> {
    device.seek(SeekFrom::End(0))
}
