//! The nodes, other than its block devices, through which a drive takes commands.

use std::path::{Path, PathBuf};

use crate::block::Disk;
use crate::nodes::Node;
use crate::nvme::Controller;
use crate::{Host, Unreadable};

/// A namespace's generic node and its controllers' nodes, or a SCSI disk's `sg` and `bsg` nodes.
pub(super) fn of_disk(host: &Host, disk: &Disk) -> Result<Vec<Node>, Unreadable> {
    let mut nodes = Vec::new();
    for folder in disk.controller_folders(host)? {
        nodes.push(Node::character(host, in_dev("", &folder), &folder)?);
    }
    let device = disk.device_folder(host)?;
    if let Some((instance, index)) =
        disk.name.strip_prefix("nvme").and_then(|it| it.split_once('n'))
    {
        // Its first number may be its controller's where the disk's is its subsystem's.
        let siblings = device.as_ref().map(|it| host.names(it)).transpose()?.unwrap_or_default();
        let is_its = |name: &String| name.starts_with("ng") && name.ends_with(&format!("n{index}"));
        let folder = match device.as_ref().zip(siblings.into_iter().find(is_its)) {
            Some((device, name)) => device.join(name),
            None => format!("/sys/class/nvme-generic/ng{instance}n{index}").into(),
        };
        nodes.push(Node::character(host, in_dev("", &folder), &folder)?);
    } else if let Some(device) = device {
        nodes.extend(listed_in(host, &device.join("scsi_generic"), "")?);
        nodes.extend(listed_in(host, &device.join("bsg"), "bsg")?);
    }
    Ok(nodes)
}

/// The kernel's node for a controller, and those of vfio and uio.
pub(super) fn of_controller(host: &Host, controller: &Controller) -> Result<Vec<Node>, Unreadable> {
    let folder = controller.pci.folder();
    let mut nodes = Vec::new();
    if let Some(name) = &controller.name {
        let class = Path::new("/sys/class/nvme").join(name);
        nodes.push(Node::character(host, in_dev("", &class), &class)?);
    }
    if controller.is_bound_to_spdk() {
        for group in vfio_groups(controller) {
            let class = Path::new("/sys/class/vfio").join(group.file_name().unwrap_or_default());
            nodes.push(Node::character(host, group, &class)?);
        }
        nodes.extend(listed_in(host, &folder.join("vfio-dev"), "vfio/devices")?);
        nodes.extend(listed_in(host, &folder.join("uio"), "")?);
    }
    let registers = Path::new(&controller.pci.to_string()).join("resource0");
    nodes.push(Node::at(registers));
    Ok(nodes)
}

/// The two names that the node of a controller's IOMMU group may have.
pub(super) fn vfio_groups(controller: &Controller) -> impl Iterator<Item = PathBuf> {
    let names = controller.iommu_group.iter().flat_map(|it| [it.clone(), format!("noiommu-{it}")]);
    names.map(|name| Path::new("/dev/vfio").join(name))
}

/// The devices in a folder of sysfs, whose nodes are in `/dev/<subfolder>`.
fn listed_in(host: &Host, parent: &Path, subfolder: &str) -> Result<Vec<Node>, Unreadable> {
    let folders = host.names(parent)?.into_iter().map(|name| parent.join(name));
    folders.map(|folder| Node::character(host, in_dev(subfolder, &folder), &folder)).collect()
}

fn in_dev(subfolder: &str, sysfs_folder: &Path) -> PathBuf {
    Path::new("/dev").join(subfolder).join(sysfs_folder.file_name().unwrap_or_default())
}
