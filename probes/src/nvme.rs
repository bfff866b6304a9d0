//! NVMe controllers on the PCI bus, whichever driver has them.
//!
//! Only links tie a namespace to its controller: `nvme1` may well serve `nvme4n1`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::block::{self, Disk};
use crate::pci::{self, Function};
use crate::{Host, PciAddress, Unreadable};

/// The kernel's own driver.
pub const KERNEL_DRIVER: &str = "nvme";
/// SPDK's driver where there is an IOMMU.
pub const VFIO_DRIVER: &str = "vfio-pci";
/// SPDK's driver where there is none.
pub const UIO_DRIVER: &str = "uio_pci_generic";

/// A controller. Only the kernel's driver tells its name, serial, model and namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Controller {
    /// Its address.
    pub pci: PciAddress,
    /// The driver that it is bound to.
    pub driver: Option<String>,
    /// Its NUMA node, if the firmware says.
    pub numa_node: Option<u32>,
    /// Its IOMMU group, such as `12`.
    pub iommu_group: Option<String>,
    /// Its kernel name, such as `nvme0`, which changes between boots.
    pub name: Option<String>,
    /// Such as `live` or `resetting`.
    pub state: Option<String>,
    /// Its serial number.
    pub serial: Option<String>,
    /// Its model.
    pub model: Option<String>,
    /// The name of its subsystem.
    pub nqn: Option<String>,
    /// Its namespaces, by id.
    pub namespaces: Vec<Namespace>,
    /// How many hidden multipath entries it has. Each stands for a namespace.
    #[serde(skip)]
    pub hidden_paths: usize,
}

/// A namespace, as the kernel's block layer shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    /// Its block device, such as `nvme0n1`.
    pub name: String,
    /// Its id within the controller.
    pub nsid: Option<u32>,
    /// In bytes.
    pub size: u64,
    /// In bytes.
    pub sector_size: u64,
}

impl Controller {
    /// Whether a driver has it that hands it to a process, as SPDK needs.
    pub fn is_bound_to_spdk(&self) -> bool {
        matches!(self.driver.as_deref(), Some(VFIO_DRIVER | UIO_DRIVER | "igb_uio"))
    }

    /// Whether the kernel's own driver has it.
    pub fn is_bound_to_kernel(&self) -> bool {
        self.driver.as_deref() == Some(KERNEL_DRIVER)
    }

    /// Whether `other` is this controller, or another port of the same subsystem.
    ///
    /// Only the kernel's driver shows that two ports belong together.
    pub fn is_same_drive(&self, other: &Self) -> bool {
        let is_shared = |own: &Namespace| other.namespaces.iter().any(|it| it.name == own.name);
        self.pci == other.pci
            || (self.nqn.is_some() && self.nqn == other.nqn)
            || self.namespaces.iter().any(is_shared)
    }

    /// The size of its first namespace.
    pub fn size(&self) -> Option<u64> {
        self.namespaces.first().map(|namespace| namespace.size)
    }
}

/// Every controller, by address.
pub fn controllers(host: &Host) -> Result<Vec<Controller>, Unreadable> {
    controllers_of(host, &block::disks(host)?)
}

/// Every controller, for a caller that has read the host's `disks`.
pub(crate) fn controllers_of(host: &Host, disks: &[Disk]) -> Result<Vec<Controller>, Unreadable> {
    let functions = pci::functions(host)?.into_iter().filter(Function::is_nvme);
    functions.map(|function| describe(host, function, disks)).collect()
}

/// The controller at `address`, if that is one.
pub fn controller(host: &Host, address: PciAddress) -> Result<Option<Controller>, Unreadable> {
    let function = Function::at(host, address)?.filter(Function::is_nvme);
    function.map(|function| describe(host, function, &block::disks(host)?)).transpose()
}

fn describe(host: &Host, function: Function, disks: &[Disk]) -> Result<Controller, Unreadable> {
    let Function { address, driver, .. } = function;
    let folder = kernel_folder(host, address)?;
    let label = |name| folder.as_ref().map_or(Ok(None), |folder| host.label(folder.join(name)));

    let (mut children, mut hidden_paths) = (Vec::new(), 0);
    if let Some(folder) = &folder {
        children = host.names(folder)?;
        for child in children.iter().filter(|child| child.starts_with("nvme")) {
            hidden_paths += usize::from(host.flag(folder.join(child).join("hidden"))?);
        }
    }
    let mut namespaces = Vec::new();
    for disk in disks.iter().filter(|it| it.pci.contains(&address) || children.contains(&it.name)) {
        namespaces.push(Namespace {
            name: disk.name.clone(),
            nsid: host.value(disk.folder.join("nsid"))?,
            size: disk.size,
            sector_size: disk.sector_size,
        });
    }
    namespaces.sort_by_key(|namespace| (namespace.nsid, namespace.name.len()));

    Ok(Controller {
        pci: address,
        driver,
        numa_node: host.numa_node(&address.folder())?,
        iommu_group: host.link_name(address.folder().join("iommu_group"))?,
        name: folder.as_ref().and_then(|it| Some(it.file_name()?.to_string_lossy().into_owned())),
        state: label("state")?,
        serial: label("serial")?,
        model: label("model")?,
        nqn: label("subsysnqn")?,
        namespaces,
        hidden_paths,
    })
}

/// The folder that the kernel's driver made for the controller at `address`.
fn kernel_folder(host: &Host, address: PciAddress) -> Result<Option<PathBuf>, Unreadable> {
    let below = address.folder().join("nvme");
    if let Some(name) = host.names(&below)?.first() {
        return Ok(Some(below.join(name)));
    }
    let class = Path::new("/sys/class/nvme");
    for name in host.names(class)? {
        if PciAddress::owning(host, &class.join(&name))? == Some(address) {
            return Ok(Some(class.join(name)));
        }
    }
    Ok(None)
}
