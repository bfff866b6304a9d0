//! Releases a stack, or what a lost device has left of one. Nothing on a device is ever removed.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, ensure};
use probes::Host;

use super::devices_file::{self, Entry};
use super::lvm::{self, TIMEOUT};
use super::stack::Stack;
use super::{Backing, Volume, VolumeId, mapper};
use crate::host::drives::patiently;

/// udevd opens a node for a moment after each change.
const PATIENCE: Duration = Duration::from_secs(2);

/// What is left of a volume whose device is gone.
#[derive(Default)]
pub struct Leftover {
    pub nodes: Vec<String>,
    /// Its lines in LVM's devices file.
    pub entries: Vec<Entry>,
    /// Why it has to stay.
    pub obstacle: Option<String>,
}

pub fn leftovers(host: &Host) -> anyhow::Result<BTreeMap<VolumeId, Leftover>> {
    let mut found = BTreeMap::<_, Leftover>::new();
    for stack in Stack::all(host)?.into_iter().filter(|stack| stack.backing == Backing::Gone) {
        let obstacle = stack.require_closed(host).err().map(|error| format!("{error:#}"));
        let nodes = stack.nodes.into_iter().map(|node| node.name).collect();
        found.insert(stack.volume, Leftover { nodes, obstacle, entries: Vec::new() });
    }
    for entry in devices_file::stale_entries(host)? {
        found.entry(entry.volume).or_default().entries.push(entry);
    }
    Ok(found)
}

impl Volume<'_> {
    /// Returns whether anything was up.
    pub fn down(&self) -> anyhow::Result<bool> {
        let (stack, entries) = (self.stack()?, devices_file::entries(self.host())?);
        if let Some(stack) = &stack {
            patiently(PATIENCE, || stack.require_closed(self.host()))?;
            if let (Backing::Present, Some(device)) = (stack.backing, &stack.device) {
                self.deactivate(device)?;
            }
        }
        if let Some(rest) = self.stack()? {
            // Removing a node waits for the I/O that the kernel holds.
            ensure!(
                rest.backing != Backing::Reconnecting,
                "the device of {} is reconnecting: wait until it is back or gone",
                self.id
            );
            self.remove_nodes(&rest)?;
        }
        self.forget(entries)?;
        Ok(stack.is_some())
    }

    fn deactivate(&self, device: &str) -> anyhow::Result<()> {
        let lvm = self.lvm(device, TIMEOUT);
        lvm::check_tools(self.host(), false)?;
        // LVM has to read the device for that, and a path can fail before it goes.
        if let Err(error) = lvm.run("vgchange", &["--activate", "n", &self.id.group()]) {
            (self.progress)(&format!("removing the nodes without LVM: {error:#}"));
        }
        Ok(())
    }

    /// Removes its [`Leftover`], after a fresh look.
    pub fn prune(&self) -> anyhow::Result<()> {
        // While the stack is there, a line can be told by its volume's uuid too.
        let entries = devices_file::stale_entries(self.host())?;
        if let Some(stack) = self.stack()? {
            ensure!(stack.backing == Backing::Gone, "its device is {}", stack.backing.name());
            self.remove_nodes(&stack)?;
        }
        self.forget(entries)
    }

    pub(super) fn remove_nodes(&self, stack: &Stack) -> anyhow::Result<()> {
        let host = self.host();
        patiently(PATIENCE, || stack.require_closed(host))?;
        for node in &stack.nodes {
            patiently(PATIENCE, || mapper::remove(host, &node.name))?;
            // Without udevd nobody else removes these. A later node gets the same number.
            let _ = fs::remove_file(host.path("/dev/mapper").join(&node.name));
        }
        let links = host.path("/dev").join(self.id.group());
        let _ = fs::remove_file(links.join(self.id.logical_volume()));
        let _ = fs::remove_dir(links);
        Ok(())
    }

    fn forget(&self, entries: Vec<Entry>) -> anyhow::Result<()> {
        for entry in entries.iter().filter(|entry| entry.volume == self.id) {
            // A device's name may be another's by now, but LVM refuses an id that has two lines.
            let [flag, value] = match entries.iter().filter(|it| it.pv_id == entry.pv_id).count() {
                1 => ["--delpvid", &entry.pv_id],
                _ => ["--deldev", &entry.device],
            };
            lvm::check_tools(self.host(), false)
                .and_then(|_| lvm::run(&["lvmdevices", flag, value]))
                .with_context(|| format!("{} stays in LVM's devices file", entry.device))?;
        }
        Ok(())
    }
}
