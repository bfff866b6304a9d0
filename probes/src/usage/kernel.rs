//! The kernel's own users of drives. Many of them leave no holder, and some no exclusive claim.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use super::sharing_bytes;
use crate::block::{self, Disk, Volume};
use crate::mounts::Mounts;
use crate::nodes::{Node, Reference};
use crate::{Host, Unreadable};

const CONFIGFS: &str = "/sys/kernel/config";

/// What the host's kernel has mounted, swaps to, exports or has built on. SPDK does none of these.
#[derive(Debug)]
pub struct KernelUsage {
    pub(super) disks: Vec<Disk>,
    host: Host,
    mounts: Mounts,
    uses: Vec<Use>,
    /// The first kind of user that could not be seen.
    unseen: Option<Unreadable>,
}

// The error that it keeps is only ever read.
impl UnwindSafe for KernelUsage {}
impl RefUnwindSafe for KernelUsage {}

#[derive(Debug)]
struct Use {
    device: Reference,
    /// Such as `is held by loop0`.
    how: String,
}

impl KernelUsage {
    /// Reads the mounts, the swap devices, the holders and the targets. It opens no device.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        let (disks, mounts) = (block::disks(host)?, Mounts::read(host)?);
        let mut search = Search { host, uses: Vec::new() };
        let searched = [
            search.backing_devices(&disks),
            search.file_systems(),
            search.nvme_targets(),
            search.scsi_targets(),
        ];
        let unseen = searched.into_iter().find_map(Result::err);
        Ok(Self { disks, host: host.clone(), mounts, uses: search.uses, unseen })
    }

    /// How the kernel is seen to use the disk or partition `name`.
    ///
    /// `None` is no leave to change it: [`Usage`](super::Usage) gives that.
    pub fn of(&self, name: &str) -> Option<String> {
        sharing_bytes(self.disk_of(name)?, name).find_map(|volume| {
            let node = Node::of_volume(volume);
            self.of_volume(volume, &node.clone().with_its_file(&self.host).unwrap_or(node))
        })
    }

    pub(super) fn disk_of(&self, name: &str) -> Option<&Disk> {
        self.disks.iter().find(|disk| disk.volumes().any(|it| it.name == name))
    }

    pub(super) fn of_volume(&self, volume: &Volume, node: &Node) -> Option<String> {
        let Volume { name, holders, .. } = volume;
        let held =
            (!holders.is_empty()).then(|| format!("{name} is held by {}", holders.join(", ")));
        self.of_node(name, node).or(held)
    }

    pub(super) fn of_node(&self, name: &str, node: &Node) -> Option<String> {
        if let Some(point) = self.mounts.table.points_of(node.clone()).next() {
            return Some(format!("{name} is mounted on {}", point.escape_debug()));
        }
        if self.mounts.swaps_to(node) {
            return Some(format!("{name} is swap"));
        }
        let found = self.uses.iter().find(|it| node.is(&it.device))?;
        Some(format!("{name} {}", found.how))
    }

    /// Fails unless every kind of user was seen.
    pub(super) fn require_complete(&self) -> Result<(), Unreadable> {
        self.unseen.as_ref().map_or(Ok(()), |error| Err(error.duplicate()))
    }
}

struct Search<'a> {
    host: &'a Host,
    uses: Vec<Use>,
}

impl Search<'_> {
    fn backing_devices(&mut self, disks: &[Disk]) -> Result<(), Unreadable> {
        for disk in disks {
            let attribute = match &disk.name {
                name if name.starts_with("loop") => Some("loop/backing_file"),
                name if name.starts_with("zram") => Some("backing_dev"),
                _ => None,
            };
            // A file elsewhere may hang. `Usage` asks the loop device itself.
            let is_safe = |path: &String| path.starts_with("/dev/") || !self.host.is_live();
            let path = attribute.map(|it| self.host.label(disk.folder.join(it))).transpose()?;
            if let Some(path) = path.flatten().filter(|it| it.starts_with('/') && is_safe(it)) {
                let device = Reference::on_host(self.host, &path)?;
                self.uses.push(Use { device, how: format!("is held by {}", disk.name) });
            }
            for volume in disk.volumes().filter(|it| !it.name.starts_with("bcache")) {
                if volume.holders.is_empty() && self.host.exists(volume.folder.join("bcache"))? {
                    self.add_by_name(&volume.name, "belongs to bcache");
                }
            }
        }
        Ok(())
    }

    /// A mount names only one of a file system's devices.
    fn file_systems(&mut self) -> Result<(), Unreadable> {
        for folder in entries(self.host, Path::new("/sys/fs/btrfs"))? {
            for name in self.host.names(folder.join("devices"))? {
                self.add_by_name(&name, "is part of a mounted btrfs");
            }
        }
        // A journal inside its file system is called `<device>-<inode>`.
        for name in self.host.names("/proc/fs/jbd2")? {
            self.add_by_name(&name, "is the journal of a mounted file system");
        }
        Ok(())
    }

    fn nvme_targets(&mut self) -> Result<(), Unreadable> {
        let Some((host, root)) = self.configuration("nvmet", "nvmet")? else { return Ok(()) };
        let mut unseen = Ok(());
        for subsystem in entries(&host, &root.join("subsystems"))? {
            let mut exports = entries(&host, &subsystem.join("namespaces"))?;
            exports.push(subsystem.join("passthru"));
            for export in exports {
                let path = host.label(export.join("device_path"))?.filter(|it| it != "(null)");
                if let Some(path) = path
                    && host.value::<u32>(export.join("enable"))? != Some(0)
                {
                    let how = format!("is exported by the NVMe target {}", last_part(&subsystem));
                    unseen = unseen.and(self.add_export(&export, &path, how));
                }
            }
        }
        unseen
    }

    fn scsi_targets(&mut self) -> Result<(), Unreadable> {
        let Some((host, root)) = self.configuration("target_core_mod", "target")? else {
            return Ok(());
        };
        let mut unseen = Ok(());
        for adapter in entries(&host, &root.join("core"))? {
            for store in entries(&host, &adapter)? {
                let how = format!("is exported by the SCSI target {}", last_part(&store));
                let info = host.label(store.join("info"))?.unwrap_or_default();
                let after = |label| Some(info.split_once(label)?.1.split("  ").next()?.trim());
                if let Some(name) = after("iBlock device: ") {
                    self.add_by_name(name, &how);
                }
                if let Some(path) = after("File: ").filter(|path| path.starts_with('/')) {
                    unseen = unseen.and(self.add_export(&store, path, how.clone()));
                }
                // Only a hint, which whoever set the store up may have left.
                if let Some(path) = host.label(store.join("udev_path"))? {
                    self.uses.push(Use { device: Reference::on_host(self.host, &path)?, how });
                }
            }
        }
        unseen
    }

    /// Where a target's settings are, unless its module is not loaded.
    fn configuration(
        &self,
        module: &str,
        name: &str,
    ) -> Result<Option<(Host, PathBuf)>, Unreadable> {
        let folder = Path::new(CONFIGFS).join(name);
        if self.host.exists(&folder)? {
            return Ok(Some((self.host.clone(), folder)));
        }
        if !self.host.exists(Path::new("/sys/module").join(module))? {
            return Ok(None);
        }
        // A container's /sys lacks what the host has mounted below its own.
        let init = self.host.as_seen_by(1);
        if self.host.is_live() && init.exists(&folder)? {
            return Ok(Some((init, folder)));
        }
        Err(Unreadable::malformed(
            folder,
            format!("{module} is loaded, but configfs is not mounted"),
        ))
    }

    /// The kernel keeps just the path that it was given. If that is gone, any drive may be meant.
    fn add_export(&mut self, export: &Path, path: &str, how: String) -> Result<(), Unreadable> {
        let device = Reference::on_host(self.host, path)?;
        let is_kernel_name = Path::new(path).parent() == Some(Path::new("/dev"));
        let is_lost = device.id.is_none() && !is_kernel_name && self.host.is_live();
        self.uses.push(Use { device, how });
        if is_lost {
            let cause = format!("it exports {}, which is gone", path.escape_debug());
            return Err(Unreadable::malformed(export, cause));
        }
        Ok(())
    }

    fn add_by_name(&mut self, kernel_name: &str, how: &str) {
        let device = Reference::by_path(format!("/dev/{}", kernel_name.replace('!', "/")));
        self.uses.push(Use { device, how: how.to_owned() });
    }
}

fn entries(host: &Host, folder: &Path) -> Result<Vec<PathBuf>, Unreadable> {
    Ok(host.names(folder)?.iter().map(|name| folder.join(name)).collect())
}

fn last_part(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string()
}
