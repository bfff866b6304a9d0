//! Whether anything uses a drive. An error means that we cannot tell.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::block::{self, Access, Disk, Volume};
use crate::mounts::{Mounts, kernel_name};
use crate::nvme::{Controller, VFIO_DRIVER};
use crate::partitions::{Entry, Table};
use crate::processes::OpenNodes;
use crate::{Host, Unreadable};

/// Another look like ours holds a device for an instant, and must not count as a user.
const BUSY_RETRIES: u32 = 3;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// The reason why a drive is in use, such as `nvme0n1p2 is mounted on /`, or `None`.
pub type Verdict = Result<Option<String>, Unreadable>;

/// What the host's kernel has mounted, swaps to or has built on. SPDK does none of these.
#[derive(Debug)]
pub struct KernelUsage {
    disks: Vec<Disk>,
    mounts: Mounts,
}

/// The host's users of drives at one moment.
#[derive(Debug)]
pub struct Usage<'a> {
    host: &'a Host,
    kernel: KernelUsage,
    open_nodes: OpenNodes,
}

impl KernelUsage {
    /// Reads the mounts, the swap devices and the holders. It opens no device.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        Ok(Self { disks: block::disks(host)?, mounts: Mounts::read(host)? })
    }

    /// How the kernel uses the disk or partition `name`, if it does.
    pub fn of(&self, name: &str) -> Option<String> {
        sharing_bytes(self.disk_of(name)?, name).find_map(|volume| self.of_volume(volume))
    }

    fn disk_of(&self, name: &str) -> Option<&Disk> {
        self.disks.iter().find(|disk| disk.volumes().any(|it| it.name == name))
    }

    fn of_volume(&self, volume: &Volume) -> Option<String> {
        let Volume { name, holders, .. } = volume;
        if let Some(point) = self.mounts.points_of(volume).next() {
            return Some(format!("{name} is mounted on {}", point.escape_debug()));
        }
        if self.mounts.is_swap(volume) {
            return Some(format!("{name} is swap"));
        }
        (!holders.is_empty()).then(|| format!("{name} is held by {}", holders.join(", ")))
    }
}

impl<'a> Usage<'a> {
    /// Reads the mounts, the swap devices and the open files.
    pub fn read(host: &'a Host) -> Result<Self, Unreadable> {
        Ok(Self { host, kernel: KernelUsage::read(host)?, open_nodes: OpenNodes::read(host)? })
    }

    /// Looks at every namespace and partition, and for a process that drives the controller.
    pub fn of_controller(&self, controller: &Controller) -> Verdict {
        for namespace in &controller.namespaces {
            if let Some(reason) = self.of_block_device(&namespace.name)? {
                return Ok(Some(reason));
            }
        }
        if controller.namespaces.len() < controller.hidden_paths {
            let cause = "a multipath entry leads to no block device";
            return Err(Unreadable::malformed(controller.pci.folder(), cause));
        }
        match controller.driver.as_deref() {
            Some(driver) if driver == VFIO_DRIVER => self.through_vfio(controller),
            Some(_) if controller.is_bound_to_spdk() => self.through_uio(controller),
            Some(driver) if !controller.is_bound_to_kernel() && driver != "pci-stub" => {
                Ok(Some(format!("it is bound to {driver}")))
            }
            _ => Ok(None),
        }
    }

    /// Looks at a disk with all its partitions, or at one partition and the disk around it.
    pub fn of_block_device(&self, name: &str) -> Verdict {
        let gone = || Unreadable {
            path: Path::new("/sys/class/block").join(name),
            source: ErrorKind::NotFound.into(),
        };
        let disk = self.kernel.disk_of(name).ok_or_else(gone)?;
        let target = disk.partition(name).map_or(&disk.volume, |partition| &partition.volume);
        for volume in sharing_bytes(disk, name) {
            if let Some(reason) = self.known_user(volume)? {
                return Ok(Some(reason));
            }
        }
        // Its first sector is the table of the logical partitions, and no claim on them covers it.
        if let Some(index) = disk.partition(name).and_then(|partition| partition.index)
            && let Some(table) = Table::of(self.host, disk)?
            && table.entry(index).is_some_and(Entry::is_extended)
        {
            return Ok(Some(format!("{name} is an extended partition, which holds others")));
        }
        // A claim on a partition also bars one on its disk, and the other way round.
        let claimed = target.size > 0
            && stays_busy(|| block::open(self.host, target, Access::Exclusive).map(drop))?;
        Ok(claimed.then(|| format!("{name} refuses an exclusive open")))
    }

    fn known_user(&self, volume: &Volume) -> Verdict {
        let name = &volume.name;
        if let Some(reason) = self.kernel.of_volume(volume) {
            return Ok(Some(reason));
        }
        // Neither a loop device nor SPDK's AIO nor a virtual machine claims what it writes to.
        for disk in self.kernel.disks.iter().filter(|disk| disk.name.starts_with("loop")) {
            let backing = self.host.label(disk.folder.join("loop/backing_file"))?;
            if backing.and_then(|path| kernel_name(self.host, &path)).as_ref() == Some(name) {
                return Ok(Some(format!("{name} is held by {}", disk.name)));
            }
        }
        // The server of an nbd device, which is SPDK, always has it open.
        let node = volume.device_path();
        let writer = self.open_nodes.openers_of(&node).find(|opener| opener.writes);
        let writer = writer.filter(|_| !name.starts_with("nbd"));
        Ok(writer.map(|writer| format!("{writer} has {name} open for writing")))
    }

    fn through_vfio(&self, controller: &Controller) -> Verdict {
        let (folder, vfio) = (controller.pci.folder(), Path::new("/dev/vfio"));
        let groups = controller.iommu_group.iter();
        let groups: Vec<_> =
            groups.flat_map(|it| [vfio.join(it), vfio.join(format!("noiommu-{it}"))]).collect();
        let devices = self.host.names(folder.join("vfio-dev"))?;
        let devices = devices.iter().map(|name| vfio.join("devices").join(name));
        if let Some(reason) = self.holder_of(groups.iter().cloned().chain(devices)) {
            return Ok(Some(reason));
        }
        if !self.host.is_live() {
            return self.nobody_unless_blind();
        }
        // vfio enables a device only while it is open, even by a process that we cannot see.
        if self.host.value::<u32>(folder.join("enable"))? == Some(0) {
            return Ok(None);
        }
        for group in groups {
            if self.host.exists(&group)? {
                let unreadable = |source| Unreadable { path: group.clone(), source };
                let open = || File::open(self.host.path(&group)).map(drop).map_err(unreadable);
                return Ok(
                    stays_busy(open)?.then(|| format!("a process holds {}", group.display()))
                );
            }
        }
        Ok(Some("a process holds it through vfio".into()))
    }

    fn through_uio(&self, controller: &Controller) -> Verdict {
        let names = self.host.names(controller.pci.folder().join("uio"))?;
        match self.holder_of(names.iter().map(|name| Path::new("/dev").join(name))) {
            None => self.nobody_unless_blind(),
            reason => Ok(reason),
        }
    }

    fn holder_of(&self, mut nodes: impl Iterator<Item = PathBuf>) -> Option<String> {
        nodes.find_map(|node| {
            let opener = self.open_nodes.openers_of(&node).next()?;
            Some(format!("{opener} holds {}", node.display()))
        })
    }

    fn nobody_unless_blind(&self) -> Verdict {
        let blind = |cause| Unreadable { path: "/proc".into(), source: io::Error::other(cause) };
        self.open_nodes.blind_spot().map_or(Ok(None), |cause| Err(blind(cause)))
    }
}

/// A disk with all its partitions, or the partition `name` with the disk around it.
fn sharing_bytes<'a>(disk: &'a Disk, name: &str) -> impl Iterator<Item = &'a Volume> {
    disk.volumes().filter(move |it| disk.name == name || it.name == name || it.name == disk.name)
}

fn stays_busy(open: impl Fn() -> Result<(), Unreadable>) -> Result<bool, Unreadable> {
    for _ in 0..BUSY_RETRIES {
        match open() {
            Err(error) if error.source.kind() == ErrorKind::ResourceBusy => {
                std::thread::sleep(BUSY_PAUSE);
            }
            opened => return opened.map(|()| false),
        }
    }
    Ok(true)
}
