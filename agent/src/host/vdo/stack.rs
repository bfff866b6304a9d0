//! The stacks that the kernel has, and what they lie on. It reads only sysfs, which never hangs.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use probes::{Host, Unreadable};
use serde::{Deserialize, Serialize};

use super::device::{folder, has_live_path, names};
use super::names::POOL;
use super::{VolumeId, mapper};

/// How a stack's device stands. Of several, the first in this order counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backing {
    Present,
    /// The kernel still hopes for it, and holds its I/O.
    Reconnecting,
    /// Nothing lies under it yet, as while it is being set up.
    Unknown,
    Gone,
}

impl Backing {
    pub const ALL: [Self; 4] = [Self::Present, Self::Reconnecting, Self::Unknown, Self::Gone];

    /// Of a device that the kernel has.
    pub(super) fn of(host: &Host, device: &str) -> Result<Self, Unreadable> {
        match Node::read(host, device)? {
            // Whoever owns the layer in between is changing its paths.
            Some(layer) if layer.is_suspended && VolumeId::of_node(&layer.name).is_none() => {
                Ok(Self::Reconnecting)
            }
            Some(layer) => layer.backing(host),
            None if has_live_path(host, device)? => Ok(Self::Present),
            None => Ok(Self::Reconnecting),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Reconnecting => "reconnecting",
            Self::Unknown => "unknown",
            Self::Gone => "gone",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Node {
    /// Such as `dm-3`.
    pub kernel_name: String,
    pub name: String,
    /// `LVM-`, and then those of its group and its logical volume.
    pub uuid: String,
    pub is_suspended: bool,
    below: Vec<String>,
}

/// All nodes of one volume's group.
#[derive(Debug, Clone)]
pub struct Stack {
    pub volume: VolumeId,
    /// From the top.
    pub nodes: Vec<Node>,
    /// The kernel's name of what it lies on.
    pub device: Option<String>,
    pub backing: Backing,
}

impl Node {
    /// `None` if the device is not device-mapper's, or has just gone.
    fn read(host: &Host, kernel_name: &str) -> Result<Option<Self>, Unreadable> {
        let read = |file| host.read(folder(kernel_name).join("dm").join(file));
        let Some(name) = read("name")? else { return Ok(None) };
        Ok(Some(Self {
            kernel_name: kernel_name.to_owned(),
            name,
            uuid: read("uuid")?.unwrap_or_default(),
            is_suspended: read("suspended")?.is_some_and(|flag| flag != "0"),
            below: names(host, folder(kernel_name).join("slaves"))?,
        }))
    }

    /// The best that can be said of any device under it.
    fn backing(&self, host: &Host) -> Result<Backing, Unreadable> {
        let all = self.below.iter().map(|device| self.backing_through(host, device));
        Ok(all.collect::<Result<Vec<_>, _>>()?.into_iter().min().unwrap_or(Backing::Unknown))
    }

    fn backing_through(&self, host: &Host, device: &str) -> Result<Backing, Unreadable> {
        // The link to a lost device stays. A new device of that name does not have us as a holder.
        if !names(host, folder(device).join("holders"))?.contains(&self.kernel_name) {
            return Ok(Backing::Gone);
        }
        Backing::of(host, device)
    }
}

impl Stack {
    /// By their volumes. A group of our name without a VDO pool is none.
    pub fn all(host: &Host) -> Result<Vec<Self>, Unreadable> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for name in names(host, folder(""))?.iter().filter(|name| name.starts_with("dm-")) {
            if let Some(node) = Node::read(host, name)?.filter(|it| it.uuid.starts_with("LVM-"))
                && let Some((volume, _)) = VolumeId::of_node(&node.name)
            {
                groups.entry(volume).or_default().push(node);
            }
        }
        let is_of_pool =
            |it: &Node| VolumeId::of_node(&it.name).is_some_and(|it| it.1.starts_with(POOL));
        groups.retain(|_, nodes| nodes.iter().any(is_of_pool));
        groups.into_iter().map(|(volume, nodes)| Self::assemble(host, volume, nodes)).collect()
    }

    pub fn of(host: &Host, volume: VolumeId) -> Result<Option<Self>, Unreadable> {
        Ok(Self::all(host)?.into_iter().find(|stack| stack.volume == volume))
    }

    fn assemble(host: &Host, volume: VolumeId, mut rest: Vec<Node>) -> Result<Self, Unreadable> {
        let mut nodes = Vec::new();
        let is_free =
            |node: &Node, all: &[Node]| all.iter().all(|it| !it.below.contains(&node.kernel_name));
        while !rest.is_empty() {
            nodes.push(rest.remove(rest.iter().position(|it| is_free(it, &rest)).unwrap_or(0)));
        }
        let is_outside = |name: &&String| nodes.iter().all(|node| node.kernel_name != **name);
        let mut devices = Vec::new();
        for node in &nodes {
            for device in node.below.iter().filter(is_outside) {
                devices.push((node.backing_through(host, device)?, device.clone()));
            }
        }
        let (backing, device) = devices.into_iter().min().unzip();
        Ok(Self { volume, nodes, device, backing: backing.unwrap_or(Backing::Unknown) })
    }

    pub fn top(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == self.volume.top_node())
    }

    /// Fails if anything but the stack itself has one of its nodes open.
    pub fn require_closed(&self, host: &Host) -> anyhow::Result<()> {
        for Node { name, kernel_name, .. } in &self.nodes {
            let own = self.nodes.iter().filter(|it| it.below.contains(kernel_name)).count();
            let count = mapper::open_count(host, name).context("cannot tell whether it is open")?;
            ensure!(count <= own, "/dev/mapper/{name} is open: unmount it, and stop what uses it");
        }
        Ok(())
    }
}
