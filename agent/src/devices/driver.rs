//! Chooses the driver through which SPDK gets a drive. It changes nothing.

use anyhow::{bail, ensure};
use probes::nvme::{Controller, UIO_DRIVER, VFIO_DRIVER};
use probes::{Host, PciAddress, pci};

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

pub(super) struct Choice {
    pub driver: SpdkDriver,
    pub without_iommu: bool,
}

pub(super) fn choose(
    host: &Host,
    controller: &Controller,
    options: &BindOptions,
) -> anyhow::Result<Choice> {
    let address = controller.pci;
    ensure!(
        !address.is_behind_vmd(),
        "{address} is behind an Intel VMD, and cannot be bound directly: turn VMD off in the firmware"
    );
    let is_usable = |driver: SpdkDriver| -> anyhow::Result<bool> {
        let is_wanted = options.driver.is_none_or(|wanted| wanted == driver);
        Ok(is_wanted && pci::has_driver(host, driver.name())?)
    };
    let has_vfio = is_usable(SpdkDriver::Vfio)?;
    if has_vfio && let Some(group) = &controller.iommu_group {
        ensure_group_is_free(host, address, group, &options.companions)?;
        return Ok(Choice { driver: SpdkDriver::Vfio, without_iommu: false });
    }
    if is_usable(SpdkDriver::Uio)? {
        return Ok(Choice { driver: SpdkDriver::Uio, without_iommu: false });
    }
    if !has_vfio {
        let wanted = options.driver.map_or("vfio-pci or uio_pci_generic", SpdkDriver::name);
        bail!("{address} cannot be bound: load the module {wanted}");
    }
    ensure!(
        options.allow_no_iommu,
        "{address} has no IOMMU group, which vfio-pci needs: turn the IOMMU on, \
         use uio_pci_generic, or give --allow-no-iommu"
    );
    Ok(Choice { driver: SpdkDriver::Vfio, without_iommu: true })
}

/// The bind would work, but SPDK could not open a group in which the kernel drives a device.
fn ensure_group_is_free(
    host: &Host,
    address: PciAddress,
    group: &str,
    companions: &[PciAddress],
) -> anyhow::Result<()> {
    let peers = pci::group_peers(host, address)?;
    let others = peers.iter().filter(|it| !it.is_bridge() && !companions.contains(&it.address));
    let conflicts: Vec<_> = others
        .filter_map(|peer| Some((peer.address, peer.driver.as_deref()?)))
        .filter(|(_, driver)| ![VFIO_DRIVER, "pci-stub"].contains(driver))
        .map(|(peer, driver)| format!("{peer} (bound to {driver})"))
        .collect();
    ensure!(
        conflicts.is_empty(),
        "{address} shares IOMMU group {group} with {}, so SPDK could not use it",
        conflicts.join(" and ")
    );
    Ok(())
}
