//! What SPDK says of the NVMe drives that it has attached.

use serde::Deserialize;

/// An entry of `bdev_nvme_get_controllers`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct NvmeController {
    /// The name that it was attached under.
    pub name: String,
    /// A call that names the controller goes to the first of these.
    #[serde(rename = "ctrlrs")]
    paths: Vec<ControllerPath>,
}

#[derive(Debug, Clone, Deserialize)]
struct ControllerPath {
    state: Option<String>,
    trid: TransportId,
}

#[derive(Debug, Clone, Deserialize)]
struct TransportId {
    trtype: Option<String>,
    traddr: Option<String>,
}

impl NvmeController {
    /// Its PCI address, unless it is reached over a fabric.
    pub fn pci_address(&self) -> Option<&str> {
        let TransportId { trtype, traddr } = &self.paths.first()?.trid;
        traddr.as_deref().filter(|_| trtype.as_ref().is_some_and(|it| it == "PCIe"))
    }

    /// `enabled`, or such as `resetting` or `failed`.
    pub fn state(&self) -> Option<&str> {
        self.paths.first()?.state.as_deref()
    }
}

/// The result of `bdev_nvme_get_controller_health_info`, from SPDK 24.01 on.
///
/// Do not take it through a `serde_json::Value`, which rounds a number above 64 bits.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct ControllerHealth {
    /// Without its padding.
    pub serial_number: String,
    /// The bits of the NVMe health log's first byte.
    pub critical_warning: u8,
    temperature_celsius: u64,
    /// What is left of the spare.
    pub available_spare_percentage: u8,
    /// The spare below which the drive warns.
    pub available_spare_threshold_percentage: u8,
    /// Of the rated endurance. It can pass 100.
    pub percentage_used: u8,
    /// In thousands of 512 bytes.
    pub data_units_written: u128,
    /// Over the drive's life, as are all its counters.
    pub power_on_hours: u128,
    /// Power losses that it was not told of.
    pub unsafe_shutdowns: u128,
    /// Errors that it could not recover from.
    pub media_errors: u128,
}

impl ControllerHealth {
    /// The temperature as the drive gave it, which is 0 if it has no sensor.
    ///
    /// SPDK subtracts 273 and writes the result unsigned, so frost comes as a number near 2⁶⁴.
    pub fn kelvin(&self) -> u16 {
        self.temperature_celsius.wrapping_add(273) as u16
    }
}
