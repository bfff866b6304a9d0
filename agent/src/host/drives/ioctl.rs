//! The system calls that sysfs has no file for: NVMe admin commands, and partition updates.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::stat::{major, minor};
use probes::Host;
use probes::nvme::Controller;

const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const FORMAT: u8 = 0x80;
const HEALTH_LOG: u32 = 0x02;
const ALL_NAMESPACES: u32 = u32::MAX;
const FORMAT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const ADD_PARTITION: i32 = 1;
const RESIZE_PARTITION: i32 = 3;

/// What an Identify command returns.
pub type Page = [u8; 4096];
/// The log page "SMART / Health Information".
pub type HealthLog = [u8; 512];

/// `struct nvme_passthru_cmd`
#[repr(C)]
#[derive(Default)]
struct AdminCommand {
    opcode: u8,
    flags: [u8; 3],
    nsid: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    word_10: u32,
    words_11_to_15: [u32; 5],
    timeout_ms: u32,
    result: u32,
}

/// `struct blkpg_partition`
#[repr(C)]
struct Extent {
    start: u64,
    length: u64,
    index: u32,
    names: [u8; 128],
}

/// `struct blkpg_ioctl_arg`
#[repr(C)]
struct PartitionChange {
    operation: i32,
    flags: i32,
    extent_length: i32,
    extent: *const Extent,
}

mod calls {
    use nix::request_code_none;

    nix::ioctl_readwrite!(admin, b'N', 0x41, super::AdminCommand);
    nix::ioctl_none!(reread, 0x12, 95);
    nix::ioctl_write_ptr_bad!(change, request_code_none!(0x12, 105), super::PartitionChange);
}

/// A controller's admin queue.
pub struct Admin(File);

impl Admin {
    pub fn open(host: &Host, controller: &Controller) -> anyhow::Result<Self> {
        let address = controller.pci;
        ensure!(host.is_live(), "{address} takes no commands: --host-root is only a folder");
        let name = controller.name.as_ref().with_context(|| format!("{address} has no node"))?;
        let path = format!("/dev/{name}");
        let node = File::open(host.path(&path)).with_context(|| format!("cannot open {path}"))?;
        let number = node.metadata()?.rdev();
        let expected = host.read(address.folder().join(format!("nvme/{name}/dev")))?;
        ensure!(
            expected == Some(format!("{}:{}", major(number), minor(number))),
            "{path} is stale: is the host's /dev mounted?"
        );
        Ok(Self(node))
    }

    pub fn identify_namespace(&self, nsid: u32) -> anyhow::Result<Page> {
        self.identify(0, nsid)
    }

    pub fn identify_controller(&self) -> anyhow::Result<Page> {
        self.identify(1, 0)
    }

    /// How many namespaces are active. A drive from before NVMe 1.1 cannot list them, and has one.
    pub fn active_namespaces(&self) -> anyhow::Result<usize> {
        let version = &self.identify_controller()?[80..84];
        if version[2] <= 1 && version[1] == 0 {
            return Ok(1);
        }
        Ok(self.identify(2, 0)?.chunks(4).filter(|nsid| *nsid != [0; 4]).count())
    }

    /// It has the kernel's own timeout, since the kernel resets a drive whose command outlasts one.
    pub fn health_log(&self) -> anyhow::Result<HealthLog> {
        let mut log: HealthLog = [0; _];
        let word_10 = HEALTH_LOG | (log.len() as u32 / 4 - 1) << 16;
        let (opcode, nsid) = (GET_LOG_PAGE, ALL_NAMESPACES);
        let command = AdminCommand { opcode, nsid, word_10, ..Default::default() };
        self.send(command, &mut log).context("its health log cannot be read")?;
        Ok(log)
    }

    /// Formats one namespace, with no secure erase and no protection information.
    pub fn format(&self, nsid: u32, lba_format: u8) -> anyhow::Result<()> {
        let word_10 = u32::from(lba_format & 0xf) | u32::from(lba_format >> 4) << 12;
        let timeout_ms = FORMAT_TIMEOUT.as_millis() as u32;
        self.send(
            AdminCommand { opcode: FORMAT, nsid, word_10, timeout_ms, ..Default::default() },
            &mut [],
        )
    }

    fn identify(&self, word_10: u32, nsid: u32) -> anyhow::Result<Page> {
        let mut page = [0; _];
        let command = AdminCommand { opcode: IDENTIFY, nsid, word_10, ..Default::default() };
        self.send(command, &mut page).context("the Identify command failed")?;
        Ok(page)
    }

    fn send(&self, mut command: AdminCommand, data: &mut [u8]) -> anyhow::Result<()> {
        if !data.is_empty() {
            (command.data, command.data_length) = (data.as_mut_ptr() as u64, data.len() as u32);
        }
        // SAFETY: the command has the kernel's layout, and its only buffer is `data`.
        let status = unsafe { calls::admin(self.0.as_raw_fd(), &mut command) }?;
        ensure!(status == 0, "the drive answered with NVMe status {status:#x}");
        Ok(())
    }
}

/// Has the kernel read a disk's partition table again. No partition may be open.
pub fn reread_partitions(disk: &File) -> nix::Result<()> {
    // SAFETY: the call takes no argument.
    unsafe { calls::reread(disk.as_raw_fd()) }.map(drop)
}

/// Tells the kernel of one new partition, which works while others are mounted.
pub fn add_partition(disk: &File, index: u32, bytes: Range<u64>) -> nix::Result<()> {
    change_partition(disk, ADD_PARTITION, index, bytes)
}

/// Tells the kernel of one partition's new end.
pub fn resize_partition(disk: &File, index: u32, bytes: Range<u64>) -> nix::Result<()> {
    change_partition(disk, RESIZE_PARTITION, index, bytes)
}

fn change_partition(disk: &File, operation: i32, index: u32, bytes: Range<u64>) -> nix::Result<()> {
    let extent =
        Extent { start: bytes.start, length: bytes.end - bytes.start, index, names: [0; _] };
    let extent_length = size_of::<Extent>() as i32;
    let change = PartitionChange { operation, flags: 0, extent_length, extent: &extent };
    // SAFETY: both structures have the kernel's layout, and outlive the call.
    unsafe { calls::change(disk.as_raw_fd(), &change) }.map(drop)
}
