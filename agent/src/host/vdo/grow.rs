//! Grows a stack into its device, while it is in use.

use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use probes::block;
use probes::mounts::Mounts;
use probes::signatures;

use super::lvm::{self, Lvm};
use super::names::{OWNER_TAG, POOL};
use super::statistics::Statistics;
use super::{Backing, Volume};
use crate::base::program;

const TIMEOUT: Duration = Duration::from_secs(300);

impl Volume<'_> {
    /// Returns the volume's size. Each layer is brought up to the one below, so a second run finishes a first.
    pub fn grow(&self) -> anyhow::Result<u64> {
        let id = self.id;
        let stack = self.stack()?.filter(|stack| stack.top().is_some());
        let stack = stack.with_context(|| format!("{id} is not up: run `vdo up` first"))?;
        ensure!(
            stack.backing == Backing::Present,
            "the device of {id} is {}",
            stack.backing.name()
        );
        let lvm = self.lvm(stack.device.as_deref().unwrap_or_default(), TIMEOUT);
        lvm::check_tools(self.host(), false)?;
        let tags = lvm.physical_volume("vg_tags")?.tags("vg_tags");
        ensure!(
            tags.iter().any(|tag| tag == OWNER_TAG),
            "{} lacks the tag {OWNER_TAG}",
            id.group()
        );
        self.resume(Some(&stack), &lvm)?;

        lvm.run("pvresize", &[&lvm.device])?;
        let group = lvm.physical_volume("vg_free,vg_extent_size")?;
        let (free, extent) = (group.number("vg_free")?, group.number("vg_extent_size")?);
        let slab = self.figure(&lvm, POOL, "vdo_slab_size")?;
        if free >= slab {
            (self.progress)("growing the pool");
            lvm.run("lvextend", &["--extents", "+100%FREE", &id.qualified(POOL)])?;
        }
        let size = self.grow_volume(&lvm, extent)?;
        self.grow_file_system(&stack.top().context("it has no top")?.kernel_name)?;
        let [shown, slab_shown] = [free, slab].map(HumanBytes);
        ensure!(
            free == 0 || free >= slab,
            "the device has {shown} to spare, and the pool grows by at least {slab_shown}"
        );
        Ok(size)
    }

    fn figure(&self, lvm: &Lvm<'_>, volume: &str, field: &str) -> anyhow::Result<u64> {
        let row = lvm.report("lvs", field, &self.id.qualified(volume))?.pop();
        row.with_context(|| format!("LVM does not show {volume}"))?.number(field)
    }

    /// Not to the pool's size: that would promise the room that its metadata takes.
    fn grow_volume(&self, lvm: &Lvm<'_>, extent: u64) -> anyhow::Result<u64> {
        let name = self.id.logical_volume();
        let pool = Statistics::read(self.host(), self.id)?;
        let fits = pool.sure_size().filter(|_| pool.mode == "normal");
        let fits = fits
            .with_context(|| format!("the pool, which is {}, does not tell its room", pool.mode))?;
        let (size, wanted) = (self.figure(lvm, &name, "lv_size")?, fits - fits % extent);
        if wanted > size {
            (self.progress)("growing the volume");
            lvm.run("lvextend", &["--size", &format!("{wanted}B"), &self.id.qualified(&name)])?;
        }
        Ok(wanted.max(size))
    }

    fn grow_file_system(&self, top: &str) -> anyhow::Result<()> {
        let host = self.host();
        let disk = block::disk_of(host, top)?.context("the volume has gone")?;
        let node =
            block::open(host, &disk, block::Access::Read)?.context("the volume has no node")?;
        let found = signatures::find(&node)?;
        let Some(format) = found.first().map(|signature| signature.format) else { return Ok(()) };
        let mounts = Mounts::read(host)?;
        let point = mounts.points_of(&disk).next();
        let (tool, package, subject) = match (format, point) {
            ("ext4", Some(_)) => ("resize2fs", "e2fsprogs", format!("/dev/{top}")),
            ("XFS", Some(point)) => ("xfs_growfs", "xfsprogs", point.to_owned()),
            _ => {
                (self.progress)(&format!(
                    "its {format} is left as it is: only a mounted ext4 or XFS is grown"
                ));
                return Ok(());
            }
        };
        program::finish(program::command(tool).arg(subject), TIMEOUT).with_context(|| {
            format!("the volume has grown, but not its {format} (package {package})")
        })?;
        Ok(())
    }
}
