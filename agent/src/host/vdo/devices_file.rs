//! Our volumes' lines in LVM's devices file.
//!
//! A line does not name its group. `lvmdevices --delnotfound` would also drop other people's absent disks.

use std::collections::HashMap;

use probes::{Host, Unreadable};

use super::stack::Stack;
use super::{Backing, VolumeId};

const DEVICES_FILE: &str = "/etc/lvm/devices/system.devices";
/// A copy of each group's metadata, by its name.
const BACKUPS: &str = "/etc/lvm/backup";
/// A note for each PV that was seen in this boot, by its id.
const ONLINE: &str = "/run/lvm/pvs_online";

pub struct Entry {
    pub volume: VolumeId,
    /// Where the device was last seen.
    pub device: String,
    pub(super) pv_id: String,
}

pub fn entries(host: &Host) -> Result<Vec<Entry>, Unreadable> {
    let Some(text) = host.read(DEVICES_FILE)? else { return Ok(Vec::new()) };
    let mut backups = Vec::new();
    for name in host.list(BACKUPS)?.unwrap_or_default() {
        let Some(volume) = VolumeId::of_group(&name) else { continue };
        backups.extend(
            host.read(format!("{BACKUPS}/{name}"))?.map(|it| (volume, it.replace('-', ""))),
        );
    }
    let stacks = Stack::all(host)?;
    let mut entries = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let fields: HashMap<_, _> =
            line.split_whitespace().filter_map(|it| it.split_once('=')).collect();
        let is_id = |id: &&str| id.len() == 32 && id.bytes().all(|it| it.is_ascii_alphanumeric());
        let (Some(device), Some(pv_id)) =
            (fields.get("DEVNAME"), fields.get("PVID").copied().filter(is_id))
        else {
            continue;
        };
        let note = host.read(format!("{ONLINE}/{pv_id}"))?.unwrap_or_default();
        let noted = note.lines().find_map(|line| VolumeId::of_group(line.strip_prefix("vg:")?));
        let backed_up =
            backups.iter().find(|(_, metadata)| metadata.contains(&format!("\"{pv_id}\"")));
        // A namespace's id has its volume's uuid.
        let id_name = fields.get("IDNAME").unwrap_or(&"");
        let named = stacks.iter().map(|it| it.volume).find(|it| id_name.contains(&it.to_string()));
        if let Some(volume) = noted.or(backed_up.map(|it| it.0)).or(named) {
            entries.push(Entry { volume, device: device.to_string(), pv_id: pv_id.into() });
        }
    }
    Ok(entries)
}

/// Those whose device is not there, unless their volume is up on another or may be again.
pub fn stale_entries(host: &Host) -> Result<Vec<Entry>, Unreadable> {
    let (stacks, mut stale) = (Stack::all(host)?, Vec::new());
    for entry in entries(host)? {
        let is_stale = match stacks.iter().find(|it| it.volume == entry.volume) {
            // The next device to come takes the lost one's name.
            Some(stack) => stack.backing == Backing::Gone,
            // LVM writes `.` for a name that it no longer knows.
            None => !entry.device.starts_with('/') || !host.exists(&entry.device)?,
        };
        if is_stale {
            stale.push(entry);
        }
    }
    Ok(stale)
}
