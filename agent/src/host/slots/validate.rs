//! What makes a config valid, beyond the types of its fields.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};

use super::config::{Config, Slot};
use super::cpus::{self, Cpu, MAX_CPUS};

pub const MIN_BLOCK_DEVICES: usize = 2;

/// What every stored config must pass. Slots may overlap: they are resized one call at a time.
pub fn check_shape(config: &Config) -> anyhow::Result<()> {
    ensure!(!config.slots.is_empty(), "it has no slots");
    each_slot(config, check_slot_shape)
}

/// What must hold before SPDK is started from `config`, where it can have the `allowed` CPUs.
pub fn check_applicable(config: &Config, allowed: &[Cpu]) -> anyhow::Result<()> {
    check_shape(config)?;
    each_slot(config, |slot| check_slot_cpus(slot, allowed))?;
    check_unshared(config, |slot| slot.isolated.iter().map(|cpu| format!("CPU {cpu}")).collect())?;
    check_unshared(config, |slot| {
        let addresses = slot.ssd_pcis.iter().map(|address| address.to_lowercase());
        let serials = slot.block_entries().iter().map(|entry| entry.serial.clone());
        addresses.chain(serials).map(|drive| format!("drive {}", drive.escape_debug())).collect()
    })
}

fn each_slot(config: &Config, check: impl Fn(&Slot) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut slots = config.slots.iter().enumerate();
    slots.try_for_each(|(number, slot)| check(slot).with_context(|| format!("slot {number}")))
}

fn check_slot_shape(slot: &Slot) -> anyhow::Result<()> {
    ensure!(!slot.isolated.is_empty(), "isolated is empty");
    ensure!(!slot.l_cores.is_empty(), "l-cores is empty");
    if let Some(cpu) = slot.isolated.iter().find(|cpu| **cpu >= MAX_CPUS) {
        bail!("no host has a CPU {cpu}");
    }
    let entries = slot.block_entries();
    ensure!(
        slot.ssd_pcis.is_empty() != entries.is_empty(),
        "exactly one of ssd_pcis and lblk_devices must list drives"
    );
    if let Some(address) = slot.ssd_pcis.iter().find(|address| !is_pci_address(address)) {
        bail!("{address:?} in ssd_pcis is not a PCI address, such as 0000:01:00.0");
    }
    ensure!(
        entries.is_empty() || entries.len() >= MIN_BLOCK_DEVICES,
        "lblk mode needs at least {MIN_BLOCK_DEVICES} devices in each slot"
    );
    ensure!(
        entries.iter().all(|it| !it.name.is_empty() && !it.serial.is_empty() && it.size > 0),
        "each of lblk_devices needs a name, a serial and a size above 0"
    );
    let journals = entries.iter().filter(|entry| entry.journal == Some(true)).count();
    ensure!(journals <= 1, "{journals} of lblk_devices are marked as the journal");
    Ok(())
}

fn is_pci_address(text: &str) -> bool {
    const PATTERN: &str = "xxxx:xx:xx.x";
    let fits = |(wanted, found): (char, char)| match wanted {
        'x' => found.is_ascii_hexdigit(),
        _ => found == wanted,
    };
    text.len() == PATTERN.len() && PATTERN.chars().zip(text.chars()).all(fits)
}

pub fn check_slot_cpus(slot: &Slot, allowed: &[Cpu]) -> anyhow::Result<()> {
    let (indexes, mapped): (Vec<_>, Vec<_>) =
        cpus::parse_l_cores(&slot.l_cores)?.into_iter().unzip();
    ensure!(BTreeSet::from_iter(&mapped).len() == mapped.len(), "l-cores lists a CPU twice");
    for (place, listed) in [("cpu_mask", cpus::parse_mask(&slot.cpu_mask)?), ("l-cores", mapped)] {
        if let Some(cpu) = slot.isolated.iter().find(|cpu| !listed.contains(cpu)) {
            bail!("CPU {cpu} is in isolated, but not in {place}");
        }
    }
    if let Some((role, index)) = slot.distribution.indexes().find(|(_, at)| !indexes.contains(at)) {
        bail!("{role} has index {index}, which is not in l-cores");
    }
    cpus::check_cores_allowed(&slot.isolated, allowed)
}

fn check_unshared(config: &Config, items: impl Fn(&Slot) -> Vec<String>) -> anyhow::Result<()> {
    let mut holders = BTreeMap::new();
    for (number, slot) in config.slots.iter().enumerate() {
        for item in items(slot) {
            match holders.insert(item.clone(), number) {
                Some(first) if first == number => bail!("{item} is twice in slot {number}"),
                Some(first) => bail!("{item} is in slots {first} and {number}"),
                None => {}
            }
        }
    }
    Ok(())
}
