//! Where in the chassis a drive is, and the LED that shows it.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use probes::{PciAddress, Unreadable, block};

use super::{Drives, Target};
use crate::host::prepare::set;

const SLOTS: &str = "/sys/bus/pci/slots";

/// A file in sysfs, and what it takes.
pub struct Led {
    path: PathBuf,
    on: u8,
    off: u8,
}

impl Drives {
    /// The firmware's name of the slot that has `address`. It outlasts the drive.
    pub fn physical_slot(&self, address: PciAddress) -> Result<Option<String>, Unreadable> {
        let address = address.to_string();
        for name in self.host.list(SLOTS)?.unwrap_or_default() {
            // A slot's address has no function, and one for a whole bus no device either.
            let own = self.host.read(Path::new(SLOTS).join(&name).join("address"))?;
            if own.and_then(|own| address.strip_prefix(&own)?.chars().next()).is_some_and(is_mark) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The LED by which the bay of `drive` is found, if the kernel offers one.
    pub fn led(&self, drive: &Target) -> Result<Option<Led>, Unreadable> {
        let candidates = match drive {
            Target::Controller(address) => self.leds_on_pci(*address)?,
            Target::Block(name) => self.leds_in_enclosure(name)?,
        };
        for led in candidates {
            if self.host.exists(&led.path)? {
                return Ok(Some(led));
            }
        }
        Ok(None)
    }

    pub fn switch(&self, led: &Led, is_on: bool) -> anyhow::Result<()> {
        let value = if is_on { led.on } else { led.off };
        set(&self.host, &led.path, value)?;
        let is_kept = self.host.value(&led.path)? == Some(value);
        ensure!(is_kept, "{} did not keep the value {value}", led.path.display());
        Ok(())
    }

    /// Enclosure management, of the drive or of its port, and then the slot's attention indicator.
    fn leds_on_pci(&self, address: PciAddress) -> Result<Vec<Led>, Unreadable> {
        let folder = self.host.resolve(address.folder())?;
        let port = folder.and_then(|it| it.parent()?.file_name()?.to_str()?.parse().ok());
        let managed = [address].into_iter().chain(port).map(|function: PciAddress| Led {
            path: function.folder().join(format!("leds/{function}:enclosure:locate/brightness")),
            on: 1,
            off: 0,
        });
        // 2 blinks, which means "this one". Behind a VMD the file takes both indicators' raw bits.
        let (on, off) = if address.is_behind_vmd() { (0b0111, 0b1111) } else { (2, 0) };
        let slot = self.physical_slot(address)?;
        let attention = slot.map(|slot| Path::new(SLOTS).join(slot).join("attention"));
        Ok(managed.chain(attention.map(|path| Led { path, on, off })).collect())
    }

    fn leds_in_enclosure(&self, name: &str) -> Result<Vec<Led>, Unreadable> {
        let Some(disk) = block::disk_of(&self.host, name)? else { return Ok(Vec::new()) };
        let device = disk.folder.join("device");
        let names = self.host.list(&device)?.unwrap_or_default();
        let bays = names.iter().filter(|name| name.starts_with("enclosure_device:"));
        Ok(bays.map(|bay| Led { path: device.join(bay).join("locate"), on: 1, off: 0 }).collect())
    }
}

fn is_mark(letter: char) -> bool {
    matches!(letter, '.' | ':')
}
