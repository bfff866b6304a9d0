//! Whether anything uses a drive. An error means that we cannot tell.

mod kernel;
mod loops;
mod passthrough;

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub use kernel::KernelUsage;

use crate::block::{self, Access, Disk, Volume};
use crate::nodes::Node;
use crate::nvme::{self, Controller, VFIO_DRIVER};
use crate::partitions::{Entry, Table};
use crate::processes::{OpenNodes, Opened};
use crate::{Host, Unreadable};

/// Another look like ours holds a device for an instant, and must not count as a user.
const BUSY_RETRIES: u32 = 3;
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// Nor must a monitor that asks a drive for its health.
const READER_RETRIES: u32 = 50;
/// These keep idle drives open to read, and need nothing that is on them.
const SCANNERS: [&str; 5] = ["multipathd", "smartd", "udisksd", "systemd-udevd", "(udev-worker)"];

/// The reason why a drive is in use, such as `nvme0n1p2 is mounted on /`, or `None`.
pub type Verdict = Result<Option<String>, Unreadable>;

/// The host's users of drives at one moment.
#[derive(Debug)]
pub struct Usage<'a> {
    host: &'a Host,
    kernel: KernelUsage,
    open_nodes: OpenNodes,
    /// Listed once, or a look at each of many drives would take quadratic time.
    controllers: OnceLock<Vec<Controller>>,
}

/// Returns from the function with the first reason that is found.
macro_rules! unless_used {
    ($reason:expr) => {
        if let Some(reason) = $reason {
            return Ok(Some(reason));
        }
    };
}

impl<'a> Usage<'a> {
    /// Reads the mounts, the swap devices and the open files.
    pub fn read(host: &'a Host) -> Result<Self, Unreadable> {
        let (kernel, open_nodes) = (KernelUsage::read(host)?, OpenNodes::read(host)?);
        Ok(Self { host, kernel, open_nodes, controllers: OnceLock::new() })
    }

    /// Looks at every namespace and partition, and for a process that drives the controller.
    ///
    /// A use through another port of the same subsystem counts too.
    pub fn of_controller(&self, controller: &Controller) -> Verdict {
        let others = if controller.is_bound_to_kernel() { self.controllers()? } else { &[] };
        let others =
            others.iter().filter(|it| it.pci != controller.pci && it.is_same_drive(controller));
        for port in [controller].into_iter().chain(others) {
            unless_used!(self.user_of_port(port)?);
        }
        if controller.driver.as_deref() == Some(VFIO_DRIVER) && self.host.is_live() {
            return self.ask_vfio(controller);
        }
        self.nobody_unless_blind()
    }

    /// Looks at a disk with all its partitions, or at one partition and the disk around it.
    ///
    /// A use through another path to the same sectors counts too.
    pub fn of_block_device(&self, name: &str) -> Verdict {
        unless_used!(self.user_of_sectors(name)?);
        self.nobody_unless_blind()
    }

    /// The process that can write to the disk or partition `name`, as SPDK does in lblk mode.
    pub fn process_on(&self, name: &str) -> Verdict {
        for (disk, target) in self.paths_to(name)? {
            for volume in sharing_bytes(disk, &target.name) {
                let node = Node::of_volume(volume).with_its_file(self.host)?;
                unless_used!(self.writer_of(disk, volume, &node)?);
            }
            unless_used!(
                passthrough::of_disk(self.host, disk)?.iter().find_map(|it| self.holder_of(it))
            );
        }
        self.open_nodes.require_complete().map(|()| None)
    }

    fn controllers(&self) -> Result<&[Controller], Unreadable> {
        if let Some(listed) = self.controllers.get() {
            return Ok(listed);
        }
        let listed = nvme::controllers_of(self.host, &self.kernel.disks)?;
        Ok(self.controllers.get_or_init(|| listed))
    }

    /// The only way to a verdict of "unused" that does not come from the kernel itself.
    fn nobody_unless_blind(&self) -> Verdict {
        self.kernel.require_complete()?;
        self.open_nodes.require_complete().map(|()| None)
    }

    fn user_of_port(&self, controller: &Controller) -> Verdict {
        for namespace in &controller.namespaces {
            unless_used!(self.user_of_sectors(&namespace.name)?);
        }
        if controller.namespaces.len() < controller.hidden_paths {
            let cause = "a multipath entry leads to no block device";
            return Err(Unreadable::malformed(controller.pci.folder(), cause));
        }
        unless_used!(self.user_of_any(&passthrough::of_controller(self.host, controller)?));
        let is_known = controller.is_bound_to_kernel() || controller.is_bound_to_spdk();
        let driver = controller.driver.as_ref().filter(|it| !is_known && *it != "pci-stub");
        Ok(driver.map(|driver| format!("it is bound to {driver}")))
    }

    fn user_of_sectors(&self, name: &str) -> Verdict {
        for (disk, target) in self.paths_to(name)? {
            for volume in sharing_bytes(disk, &target.name) {
                unless_used!(self.user_of_volume(disk, volume)?);
            }
            unless_used!(self.user_of_any(&passthrough::of_disk(self.host, disk)?));
            unless_used!(self.ask_device(disk, target)?);
            for volume in sharing_bytes(disk, &target.name) {
                let node = Node::of_volume(volume).with_its_file(self.host)?;
                unless_used!(self.mount_elsewhere(&volume.name, &node));
            }
        }
        Ok(None)
    }

    /// The disk or partition `name`, and the same sectors as each other path shows them.
    fn paths_to(&self, name: &str) -> Result<Vec<(&Disk, &Volume)>, Unreadable> {
        let gone = || Unreadable {
            path: Path::new("/sys/class/block").join(name),
            source: ErrorKind::NotFound.into(),
        };
        let disk = self.kernel.disk_of(name).ok_or_else(gone)?;
        let partition = disk.partition(name);
        let mut paths = vec![(disk, partition.map_or(&disk.volume, |it| &it.volume))];
        for other in
            self.kernel.disks.iter().filter(|it| it.name != disk.name && it.size == disk.size)
        {
            if disk.is_same_drive(self.host, other)? {
                let twin = partition
                    .and_then(|own| other.partitions.iter().find(|it| it.index == own.index));
                paths.push((other, twin.map_or(&other.volume, |it| &it.volume)));
            }
        }
        Ok(paths)
    }

    fn user_of_volume(&self, disk: &Disk, volume: &Volume) -> Verdict {
        let (name, node) = (&volume.name, Node::of_volume(volume).with_its_file(self.host)?);
        unless_used!(self.kernel.of_volume(volume, &node));
        // Neither SPDK's AIO nor a virtual machine nor a loop device claims what it writes to.
        unless_used!(self.writer_of(disk, volume, &node)?);
        for other in &self.kernel.disks {
            let backing = loops::backing_device(self.host, other)?.filter(|it| node.is(it));
            unless_used!(backing.map(|_| format!("{name} is held by {}", other.name)));
        }
        self.reader_of(disk, volume, &node)
    }

    /// A backup, or a virtual machine with a read-only disk, needs the data as much as a writer.
    fn reader_of(&self, disk: &Disk, volume: &Volume, node: &Node) -> Verdict {
        for Opened { opener, link, .. } in self.open_nodes.opened(node) {
            let is_scanner = SCANNERS.contains(&opener.command.as_str());
            if !is_scanner && !self.serves(opener.pid, disk)? && self.stays_open(link) {
                return Ok(Some(format!("{opener} has {} open for reading", volume.name)));
            }
        }
        Ok(None)
    }

    fn writer_of(&self, disk: &Disk, volume: &Volume, node: &Node) -> Verdict {
        for Opened { opener, .. } in self.open_nodes.opened(node).filter(|it| it.opener.writes) {
            if !self.serves(opener.pid, disk)? {
                return Ok(Some(format!("{opener} has {} open for writing", volume.name)));
            }
        }
        Ok(None)
    }

    /// The server of an nbd device, which is SPDK, always has it open.
    fn serves(&self, pid: u32, disk: &Disk) -> Result<bool, Unreadable> {
        if !disk.name.starts_with("nbd") {
            return Ok(false);
        }
        match self.host.value::<u32>(disk.folder.join("pid"))? {
            Some(thread) if thread != pid => self.host.exists(format!("/proc/{pid}/task/{thread}")),
            _ => Ok(true),
        }
    }

    fn user_of_any(&self, nodes: &[Node]) -> Option<String> {
        nodes.iter().find_map(|node| {
            let name = node.path.to_string_lossy();
            let of_kernel = || self.kernel.of_node(&name, node);
            self.holder_of(node).or_else(of_kernel).or_else(|| self.mount_elsewhere(&name, node))
        })
    }

    /// These nodes pass commands that write even from a process that has opened them to read.
    fn holder_of(&self, node: &Node) -> Option<String> {
        let mut opened = self.open_nodes.opened(node);
        let holder = opened.find(|it| it.opener.writes || self.stays_open(&it.link))?;
        Some(format!("{} holds {}", holder.opener, node.path.display()))
    }

    /// Whether the file behind a `link` in `/proc` is open for longer than a look takes.
    fn stays_open(&self, link: &Path) -> bool {
        let is_open = |_| {
            std::thread::sleep(BUSY_PAUSE);
            // A busy process soon gives the number to a socket, whose link is no path.
            link.read_link()
                .map_or_else(|it| it.kind() != ErrorKind::NotFound, |it| it.is_absolute())
        };
        !self.host.is_live() || (0..READER_RETRIES).all(is_open)
    }

    fn mount_elsewhere(&self, name: &str, node: &Node) -> Option<String> {
        let (pid, point) = self.open_nodes.mount_of(node)?;
        Some(format!("{name} is mounted on {} for process {pid}", point.escape_debug()))
    }

    fn ask_device(&self, disk: &Disk, target: &Volume) -> Verdict {
        let name = &target.name;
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

    /// vfio enables a device only while it is open, even by a process that we cannot see.
    fn ask_vfio(&self, controller: &Controller) -> Verdict {
        if self.host.value::<u32>(controller.pci.folder().join("enable"))? == Some(0) {
            return Ok(None);
        }
        for group in passthrough::vfio_groups(controller) {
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
