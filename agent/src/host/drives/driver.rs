//! Chooses the driver through which SPDK gets a drive. It changes nothing.

use probes::nvme::{Controller, UIO_DRIVER, VFIO_DRIVER};
use probes::pci::{self, Function};
use probes::{Host, PciAddress, Unreadable};

/// A driver that hands a drive to a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpdkDriver {
    Vfio,
    Uio,
}

crate::parse_words!(SpdkDriver { "vfio-pci" => Self::Vfio, "uio_pci_generic" => Self::Uio });

impl SpdkDriver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vfio => VFIO_DRIVER,
            Self::Uio => UIO_DRIVER,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct BindOptions {
    /// The one driver that will do. Without it, the safest that is loaded.
    pub driver: Option<SpdkDriver>,
    /// Whether vfio's unsafe no-IOMMU mode may be used, and turned on.
    pub allow_no_iommu: bool,
    /// Drives that go to SPDK too, and so may share an IOMMU group with this one.
    pub companions: Vec<PciAddress>,
}

impl BindOptions {
    pub(super) fn are_met_by(&self, controller: &Controller) -> bool {
        match self.driver {
            Some(driver) => controller.driver.as_deref() == Some(driver.name()),
            None => controller.is_bound_to_spdk(),
        }
    }
}

/// Why SPDK could not be given a drive.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "{address} is behind an Intel VMD, and cannot be bound directly: turn VMD off in the firmware"
    )]
    BehindVmd { address: PciAddress },
    /// The bind would work, but SPDK cannot open a group in which the kernel drives a device.
    #[error(
        "{address} shares IOMMU group {group} with {}, so SPDK could not use it",
        peers.join(" and ")
    )]
    SharedGroup { address: PciAddress, group: String, peers: Vec<String> },
    #[error("{address} cannot be bound: load the module {wanted}")]
    NoModule { address: PciAddress, wanted: &'static str },
    #[error(
        "{address} has no IOMMU group, which vfio-pci needs: turn the IOMMU on, \
         use uio_pci_generic, or give --allow-no-iommu"
    )]
    NoIommu { address: PciAddress },
    /// Under uio SPDK gives the drive physical addresses, which a translating IOMMU blocks.
    #[error(
        "{address} is behind an IOMMU that translates ({domain}), and uio_pci_generic needs the \
         IOMMU off or in passthrough: load and use vfio-pci, or boot with iommu=pt"
    )]
    UioBehindIommu { address: PciAddress, domain: String },
}

#[derive(Debug, PartialEq)]
pub(super) struct Choice {
    pub driver: SpdkDriver,
    pub without_iommu: bool,
}

/// All that the choice depends on.
struct BindFacts {
    address: PciAddress,
    loaded: Vec<SpdkDriver>,
    group: Option<Group>,
}

struct Group {
    name: String,
    /// Such as `identity` or `DMA-FQ`. Old kernels do not tell.
    domain: Option<String>,
    peers: Vec<Function>,
}

/// What would keep a bind from giving SPDK a drive that it can use. It opens no device.
pub fn bind_obstacle(
    host: &Host,
    controller: &Controller,
    options: &BindOptions,
) -> Result<Option<Obstacle>, Unreadable> {
    if options.are_met_by(controller) {
        return Ok(None);
    }
    Ok(BindFacts::read(host, controller)?.choose(options).err())
}

pub(super) fn choose(
    host: &Host,
    controller: &Controller,
    options: &BindOptions,
) -> anyhow::Result<Choice> {
    Ok(BindFacts::read(host, controller)?.choose(options)?)
}

impl BindFacts {
    fn read(host: &Host, controller: &Controller) -> Result<Self, Unreadable> {
        let (address, mut loaded) = (controller.pci, Vec::new());
        for driver in [SpdkDriver::Vfio, SpdkDriver::Uio] {
            loaded.extend(pci::has_driver(host, driver.name())?.then_some(driver));
        }
        let group = controller.iommu_group.clone().map(|name| {
            let domain = host.value(address.folder().join("iommu_group/type"))?;
            Ok(Group { name, domain, peers: pci::group_peers(host, address)? })
        });
        Ok(Self { address, loaded, group: group.transpose()? })
    }

    fn choose(&self, options: &BindOptions) -> Result<Choice, Obstacle> {
        let address = self.address;
        if address.is_behind_vmd() {
            return Err(Obstacle::BehindVmd { address });
        }
        let is_wanted = |driver| options.driver.is_none_or(|wanted| wanted == driver);
        let is_usable = |driver| is_wanted(driver) && self.loaded.contains(&driver);
        let (has_vfio, has_uio) = (is_usable(SpdkDriver::Vfio), is_usable(SpdkDriver::Uio));
        if let Some(group) = &self.group {
            let translating = group.domain.clone().filter(|it| it.starts_with("DMA"));
            let uio_serves = !has_vfio && has_uio && translating.is_none();
            let peers = group.kernels_devices(&options.companions);
            if is_wanted(SpdkDriver::Vfio) && !uio_serves && !peers.is_empty() {
                return Err(Obstacle::SharedGroup { address, group: group.name.clone(), peers });
            }
            if has_vfio {
                return Ok(Choice { driver: SpdkDriver::Vfio, without_iommu: false });
            }
            if let Some(domain) = translating.filter(|_| has_uio) {
                return Err(Obstacle::UioBehindIommu { address, domain });
            }
        }
        if has_uio {
            return Ok(Choice { driver: SpdkDriver::Uio, without_iommu: false });
        }
        if !has_vfio {
            let wanted = options.driver.map_or("vfio-pci or uio_pci_generic", SpdkDriver::name);
            return Err(Obstacle::NoModule { address, wanted });
        }
        if !options.allow_no_iommu {
            return Err(Obstacle::NoIommu { address });
        }
        Ok(Choice { driver: SpdkDriver::Vfio, without_iommu: true })
    }
}

impl Group {
    /// The peers that the kernel would go on driving.
    fn kernels_devices(&self, companions: &[PciAddress]) -> Vec<String> {
        let others = self.peers.iter().filter(|it| !it.is_bridge());
        others
            .filter(|peer| !companions.contains(&peer.address))
            .filter_map(|peer| Some((peer.address, peer.driver.as_deref()?)))
            .filter(|(_, driver)| ![VFIO_DRIVER, "pci-stub"].contains(driver))
            .map(|(peer, driver)| format!("{peer} (bound to {driver})"))
            .collect()
    }
}
