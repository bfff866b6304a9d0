//! The drives whose health counts, and who can ask each.

use probes::nvme::{self, Controller};
use probes::{PciAddress, Unreadable};

use crate::base::folders::HostSettings;
use crate::host::drives::Drives;
use crate::host::slots::{Store, is_dead};

#[derive(Debug, Clone)]
pub struct Drive {
    /// `None` if SPDK's driver hides it, and no record has it.
    pub serial: Option<String>,
    /// `None` for a drive that SPDK's driver has outside the config. It counts once it is read.
    pub slot: Option<usize>,
    /// Where it is, or else where the config has it.
    pub pci: Option<PciAddress>,
    pub physical_slot: Option<String>,
    pub(super) holder: Holder,
    /// Whether nothing but the config says which drive is at its address.
    pub(super) is_serial_unconfirmed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Kernel(PciAddress),
    Spdk(PciAddress),
    /// With the reason.
    Nobody(&'static str),
    /// A disk of lblk mode that has no NVMe health log.
    NotNvme,
}

impl Holder {
    fn of(controller: &Controller) -> Self {
        match controller.pci {
            _ if is_dead(controller) => Self::Nobody("the kernel has given it up for dead"),
            address if controller.is_bound_to_kernel() => Self::Kernel(address),
            address if controller.is_bound_to_spdk() => Self::Spdk(address),
            _ => Self::Nobody("neither the kernel's driver nor SPDK's has it"),
        }
    }

    pub fn address(self) -> Option<PciAddress> {
        match self {
            Self::Kernel(address) | Self::Spdk(address) => Some(address),
            Self::Nobody(_) | Self::NotNvme => None,
        }
    }
}

impl Drive {
    /// The slots' drives, and then the others that SPDK may have. It blocks.
    pub fn all(settings: &HostSettings) -> Result<Vec<Self>, Unreadable> {
        let (drives, controllers) = (Drives::new(settings), nvme::controllers(&settings.host)?);
        let present = Vec::from_iter(controllers.iter().map(|controller| {
            Self::new(
                drives.identity(controller).serial,
                Some(controller.pci),
                Holder::of(controller),
            )
        }));
        // An edit of the config does not make its drives matter less.
        let stored = Store::new(&settings.state_dir).last_valid();
        let mut all = Vec::new();
        if let Some(stored) = &stored {
            for (number, slot) in stored.config.slots.iter().enumerate() {
                let on_pci = slot.ssd_pcis.iter().map(|address| {
                    let serial = stored.identity(address).and_then(|it| it.serial.clone());
                    Self::among(&present, serial, address.parse().ok())
                });
                let of_lblk = slot.block_entries().iter().map(|entry| {
                    let serial = entry.parent_serial.as_ref().unwrap_or(&entry.serial);
                    let drive = Self::among(&present, Some(serial.clone()), None);
                    let is_nvme = drive.pci.is_some() || entry.name.starts_with("nvme");
                    if is_nvme { drive } else { Self { holder: Holder::NotNvme, ..drive } }
                });
                all.extend(on_pci.chain(of_lblk).map(|it| Self { slot: Some(number), ..it }));
            }
        }
        all.extend(present.into_iter().filter(|it| matches!(it.holder, Holder::Spdk(_))));

        let mut roster = Vec::<Self>::new();
        for mut drive in all {
            if !roster.iter().any(|known| known.is(&drive)) {
                drive.physical_slot = drive.pci.and_then(|it| drives.physical_slot(it).ok()?);
                roster.push(drive);
            }
        }
        Ok(roster)
    }

    fn new(serial: Option<String>, pci: Option<PciAddress>, holder: Holder) -> Self {
        let is_serial_unconfirmed = serial.is_none();
        Self { serial, slot: None, pci, physical_slot: None, holder, is_serial_unconfirmed }
    }

    /// The drive that was configured with `serial` at `pci`. The address counts where a serial lacks.
    fn among(present: &[Self], serial: Option<String>, pci: Option<PciAddress>) -> Self {
        let is_hidden = |it: &Self| it.serial.is_none() || serial.is_none();
        let in_place = present.iter().find(|it| it.pci == pci);
        let found = (in_place.filter(|it| is_hidden(it) || it.serial == serial))
            .or(present.iter().find(|it| !is_hidden(it) && it.serial == serial));
        match found {
            Some(found) => Self { serial: found.serial.clone().or(serial), ..found.clone() },
            None => Self::new(serial, pci, Holder::Nobody("it is missing")),
        }
    }

    /// Partitions and ports of one drive have one log.
    fn is(&self, other: &Self) -> bool {
        (self.serial.is_some() && self.serial == other.serial)
            || self.holder.address().is_some_and(|own| other.holder.address() == Some(own))
    }
}
