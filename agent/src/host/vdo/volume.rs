//! A volume under its lock, and the devices that a user names.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::stat::{major, minor};
use probes::Host;

use super::VolumeId;
use super::lvm::Lvm;
use super::stack::Stack;
use crate::base::folders::HostSettings;
use crate::host::drives::Progress;

pub struct Volume<'a> {
    pub(super) id: VolumeId,
    pub(super) settings: &'a HostSettings,
    pub(super) progress: Progress<'a>,
    lock: File,
}

impl<'a> Volume<'a> {
    /// Waits until nobody else is changing the volume.
    pub fn lock(
        settings: &'a HostSettings,
        id: VolumeId,
        progress: Progress<'a>,
    ) -> anyhow::Result<Self> {
        ensure!(settings.host.is_live(), "nothing can be changed: --host-root is only a folder");
        let folder = settings.run_dir.join("vdo");
        let open = || {
            fs::create_dir_all(&folder)
                .and_then(|()| File::create(folder.join(format!("{id}.lock"))))
        };
        let lock = open().with_context(|| format!("cannot make a lock in {}", folder.display()))?;
        if lock.try_lock().is_err() {
            progress("waiting for another change of this volume");
            lock.lock()?;
        }
        Ok(Self { id, settings, progress, lock })
    }

    pub(super) fn host(&self) -> &Host {
        &self.settings.host
    }

    pub(super) fn stack(&self) -> anyhow::Result<Option<Stack>> {
        Ok(Stack::of(self.host(), self.id)?)
    }

    /// LVM, confined to the device with this kernel name.
    pub(super) fn lvm(&self, device: &str, timeout: Duration) -> Lvm<'_> {
        Lvm { device: format!("/dev/{device}"), lock: &self.lock, timeout }
    }
}

/// The kernel's name of the block device at `path`.
pub fn device_named(host: &Host, path: &Path) -> anyhow::Result<String> {
    let shown = path.display();
    let node = host
        .path(std::path::absolute(path)?)
        .metadata()
        .with_context(|| format!("cannot find {shown}"))?;
    ensure!(node.file_type().is_block_device(), "{shown} is no block device");
    let link = format!("/sys/dev/block/{}:{}", major(node.rdev()), minor(node.rdev()));
    host.link_name(link)?
        .with_context(|| format!("{shown} is a stale node: the kernel has no such device"))
}

/// The volume whose stack lies on the `device` with this kernel name, or is it.
pub fn volume_on(host: &Host, device: &str) -> anyhow::Result<Option<VolumeId>> {
    let has_it = |stack: &Stack| {
        stack.device.as_deref() == Some(device)
            || stack.nodes.iter().any(|it| it.kernel_name == device)
    };
    Ok(Stack::all(host)?.into_iter().find(has_it).map(|stack| stack.volume))
}
