//! PCI functions and their addresses.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Host, Unreadable};

const DEVICES: &str = "/sys/bus/pci/devices";
const NVME_CLASS: u32 = 0x0108;
const BRIDGE_CLASS: u32 = 0x0604;

/// The address of a PCI function. It prints as sysfs spells it: `0000:41:00.0`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PciAddress {
    domain: u32,
    bus: u32,
    device: u32,
    function: u32,
}

/// Text that is no PCI address.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a PCI address such as 0000:41:00.0")]
pub struct BadAddress;

impl PciAddress {
    /// Whether it lies in a domain that Intel's Volume Management Device made up.
    pub fn is_behind_vmd(self) -> bool {
        self.domain > 0xffff
    }

    /// Its folder in sysfs.
    pub fn folder(self) -> PathBuf {
        Path::new(DEVICES).join(self.to_string())
    }

    /// The function that the sysfs device in `folder` belongs to.
    pub(crate) fn owning(host: &Host, folder: &Path) -> Result<Option<Self>, Unreadable> {
        let innermost = |path: PathBuf| path.iter().rev().find_map(|it| it.to_str()?.parse().ok());
        for path in [folder.to_owned(), folder.join("device")] {
            if let Some(address) = host.resolve(path)?.and_then(innermost) {
                return Ok(Some(address));
            }
        }
        Ok(host.label(folder.join("address"))?.and_then(|text| text.parse().ok()))
    }
}

/// Takes either case, and an address without its domain or its leading zeros.
impl FromStr for PciAddress {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let hex = |digits: &str, width: usize, highest: u32| {
            let plain = digits.len() <= width && digits.bytes().all(|it| it.is_ascii_hexdigit());
            let value = u32::from_str_radix(digits, 16).ok();
            value.filter(|&value| plain && value <= highest).ok_or(BadAddress)
        };
        let (rest, function) = text.trim().rsplit_once('.').ok_or(BadAddress)?;
        let (rest, device) = rest.rsplit_once(':').ok_or(BadAddress)?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Ok(Self {
            domain: hex(domain, 8, u32::MAX)?,
            bus: hex(bus, 2, 0xff)?,
            device: hex(device, 2, 0x1f)?,
            function: hex(function, 1, 7)?,
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(formatter, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

impl fmt::Debug for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for PciAddress {
    type Error = BadAddress;

    fn try_from(text: String) -> Result<Self, BadAddress> {
        text.parse()
    }
}

/// A PCI function of any kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Function {
    /// Where it is.
    pub address: PciAddress,
    /// Its base class and subclass, such as 0x0108.
    pub class: Option<u32>,
    /// The driver that it is bound to.
    pub driver: Option<String>,
}

impl Function {
    /// The function at `address`, if there is one.
    pub fn at(host: &Host, address: PciAddress) -> Result<Option<Self>, Unreadable> {
        let folder = address.folder();
        if !host.exists(&folder)? {
            return Ok(None);
        }
        let class = host.read(folder.join("class"))?.map(|text| {
            u32::from_str_radix(text.trim_start_matches("0x"), 16)
                .map_err(|cause| Unreadable::malformed(folder.join("class"), cause))
        });
        let class = class.transpose()?.map(|class| class >> 8);
        Ok(Some(Self { address, class, driver: host.link_name(folder.join("driver"))? }))
    }

    /// Whether it is an NVMe controller.
    pub fn is_nvme(&self) -> bool {
        self.class.map_or(self.driver.as_deref() == Some("nvme"), |class| class == NVME_CLASS)
    }

    /// Whether it is a PCI bridge or a PCIe port.
    pub fn is_bridge(&self) -> bool {
        self.class == Some(BRIDGE_CLASS) || self.driver.as_deref() == Some("pcieport")
    }
}

/// Every function, by address.
pub fn functions(host: &Host) -> Result<Vec<Function>, Unreadable> {
    functions_named(host, host.names(DEVICES)?)
}

/// The other functions in the IOMMU group of `address`.
pub fn group_peers(host: &Host, address: PciAddress) -> Result<Vec<Function>, Unreadable> {
    let mut names = host.names(address.folder().join("iommu_group/devices"))?;
    names.retain(|name| name.parse() != Ok(address));
    functions_named(host, names)
}

/// Whether a PCI driver is loaded.
pub fn has_driver(host: &Host, driver: &str) -> Result<bool, Unreadable> {
    host.exists(driver_folder(driver))
}

/// A PCI driver's folder in sysfs.
pub fn driver_folder(driver: &str) -> PathBuf {
    Path::new("/sys/bus/pci/drivers").join(driver)
}

fn functions_named(host: &Host, names: Vec<String>) -> Result<Vec<Function>, Unreadable> {
    let mut addresses: Vec<_> = names.iter().filter_map(|name| name.parse().ok()).collect();
    addresses.sort();
    addresses.into_iter().filter_map(|address| Function::at(host, address).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them_and_in_full() {
        for (text, full) in [
            ("0000:4A:00.0", "0000:4a:00.0"),
            (" 4a:1f.7 ", "0000:4a:1f.7"),
            ("1:0.0", "0000:01:00.0"),
            ("10000:01:00.0", "10000:01:00.0"),
        ] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), full);
        }
        for text in [
            "",
            "01:00",
            "01:20.0",
            "01:00.8",
            "+1:00.0",
            "0:0:01:00.0",
            "0000:01:00.0/..",
            ":1:0.0",
        ] {
            assert_eq!(text.parse::<PciAddress>(), Err(BadAddress), "{text}");
        }
    }
}
