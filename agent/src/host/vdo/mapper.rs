//! Asks device-mapper itself, so that the reports need no tool.
//!
//! In a folder that stands in for a host, `/dev/mapper/control` is a folder too, and its files
//! `<node>.status`, `<node>.stats` and `<node>.open` have the kernel's answers.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, ensure};
use probes::Host;

const CONTROL: &str = "/dev/mapper/control";
const REMOVE: u8 = 4;
const DEVICE_STATUS: u8 = 7;
const TABLE_STATUS: u8 = 12;
const MESSAGE: u8 = 14;
const BUFFER_FULL: u32 = 1 << 8;
const NO_FLUSH: u32 = 1 << 11;
const HAS_DATA: u32 = 1 << 16;
/// `struct dm_target_spec` comes before a target's status, and a sector's number before a message.
const TARGET_BYTES: usize = 40;
const SECTOR_BYTES: usize = 8;

/// `struct dm_ioctl`
#[repr(C)]
struct Header {
    version: [u32; 3],
    data_size: u32,
    data_start: u32,
    target_count: u32,
    open_count: u32,
    flags: u32,
    event: [u32; 2],
    device: u64,
    name: [u8; 128],
    uuid: [u8; 136],
}

#[repr(C)]
struct Exchange {
    header: Header,
    data: [u8; 16 << 10],
}

/// The status of the node's one target.
pub fn status(host: &Host, node: &str) -> anyhow::Result<String> {
    if !host.is_live() {
        return scripted(host, node, "status");
    }
    let reply = exchange(host, TABLE_STATUS, node, "")?;
    ensure!(reply.header.target_count == 1, "{node} has no table");
    text_of(&reply.data[TARGET_BYTES..])
}

/// What the node's target answers to the message `stats`.
pub fn stats(host: &Host, node: &str) -> anyhow::Result<String> {
    if !host.is_live() {
        return scripted(host, node, "stats");
    }
    let reply = exchange(host, MESSAGE, node, "stats")?;
    ensure!(reply.header.flags & HAS_DATA != 0, "{node} gives no statistics");
    text_of(&reply.data)
}

/// How often the node is open: by a mount, a process, or a node on top of it.
pub fn open_count(host: &Host, node: &str) -> anyhow::Result<usize> {
    if !host.is_live() {
        return Ok(scripted(host, node, "open")?.parse()?);
    }
    Ok(exchange(host, DEVICE_STATUS, node, "")?.header.open_count.try_into()?)
}

/// The kernel refuses it for a node that is open.
pub fn remove(host: &Host, node: &str) -> anyhow::Result<()> {
    ensure!(host.is_live(), "{node} cannot be removed: --host-root is only a folder");
    exchange(host, REMOVE, node, "").map(drop)
}

fn scripted(host: &Host, node: &str, question: &str) -> anyhow::Result<String> {
    let path = format!("{CONTROL}/{node}.{question}");
    host.read(&path)?.with_context(|| format!("{path} is missing"))
}

fn exchange(host: &Host, command: u8, node: &str, message: &str) -> anyhow::Result<Box<Exchange>> {
    let control =
        File::open(host.path(CONTROL)).with_context(|| format!("cannot open {CONTROL}"))?;
    let mut name = [0; 128];
    name[..127]
        .get_mut(..node.len())
        .context("the name is too long")?
        .copy_from_slice(node.as_bytes());
    let header = Header {
        version: [4, 0, 0],
        data_size: size_of::<Exchange>() as u32,
        data_start: size_of::<Header>() as u32,
        target_count: 0,
        open_count: 0,
        flags: if command == TABLE_STATUS { NO_FLUSH } else { 0 },
        event: [0; _],
        device: 0,
        name,
        uuid: [0; _],
    };
    let mut exchange = Box::new(Exchange { header, data: [0; _] });
    exchange.data[SECTOR_BYTES..][..message.len()].copy_from_slice(message.as_bytes());
    let request = nix::request_code_readwrite!(0xfd, command, size_of::<Header>());
    // SAFETY: it has the kernel's layout, and states its own size.
    let result = unsafe { nix::libc::ioctl(control.as_raw_fd(), request, &raw mut *exchange) };
    nix::errno::Errno::result(result).with_context(|| format!("device-mapper refuses {node}"))?;
    ensure!(exchange.header.flags & BUFFER_FULL == 0, "the answer for {node} is too long");
    Ok(exchange)
}

fn text_of(bytes: &[u8]) -> anyhow::Result<String> {
    Ok(CStr::from_bytes_until_nul(bytes)?.to_str()?.to_owned())
}
