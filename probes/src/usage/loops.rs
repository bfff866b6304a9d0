//! Asks loop devices what backs them. The path in sysfs may be another namespace's, or gone.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

use nix::errno::Errno;

use crate::block::{self, Access, Disk};
use crate::nodes::{FileId, Reference};
use crate::{Host, Unreadable};

/// `struct loop_info64`, in words of 64 bits.
type LoopInfo = [u64; 29];
/// `lo_rdevice`, which is 0 for a plain file.
const BACKING_NUMBER: usize = 2;

nix::ioctl_read_bad!(
    /// `LOOP_GET_STATUS64`
    get_status,
    0x4c05,
    LoopInfo
);

/// The block device behind `disk`, if that is a loop device of the running kernel's.
pub(super) fn backing_device(host: &Host, disk: &Disk) -> Result<Option<Reference>, Unreadable> {
    if !disk.name.starts_with("loop")
        || !host.is_live()
        || !host.exists(disk.folder.join("loop"))?
    {
        return Ok(None);
    }
    let node = match block::open(host, disk, Access::Read) {
        // It is being detached.
        Err(error) if error.source.raw_os_error() == Some(Errno::ENXIO as i32) => None,
        node => node?,
    };
    let Some(node) = node else { return Ok(None) };
    let mut info: LoopInfo = [0; _];
    // SAFETY: the kernel writes one `loop_info64`, whose size and alignment `info` has.
    match unsafe { get_status(node.as_raw_fd(), &mut info) } {
        Ok(_) => Ok(Some(info[BACKING_NUMBER])
            .filter(|it| *it != 0)
            .map(FileId::Block)
            .map(Reference::by_id)),
        Err(Errno::ENXIO) => Ok(None),
        Err(errno) => Err(Unreadable { path: disk.device_path(), source: errno.into() }),
    }
}
