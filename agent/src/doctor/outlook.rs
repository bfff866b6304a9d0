//! What a bind, a reservation, a start or the control plane would refuse of a config, seen now.

use std::collections::BTreeSet;

use probes::nvme::{self, Controller};
use probes::usage::{KernelUsage, Usage};
use probes::{Host, PciAddress, Unreadable, block, net};

use super::finding::{Check, Finding, SEE_THE_HOST};
use super::hardware::{DRIVES, IOMMU, MODULES};
use super::memory;
use crate::base::folders::HostSettings;
use crate::host::drives::{BindOptions, Obstacle, bind_obstacle};
use crate::host::slots::{Config, Inputs, Remedy, Slot};

const SLOTS: Check = Check("slots");
const CONTROL_PLANE_CPU_LIMIT: usize = 64;

/// Nothing, if all is well. `inputs` are those that `config` was planned with.
pub fn foresee(settings: &HostSettings, config: &Config, inputs: Option<&Inputs>) -> Vec<Finding> {
    let or_unknown = |check: Check, found: Result<Vec<Finding>, Unreadable>| {
        found.unwrap_or_else(|error| vec![check.unknown(error, SEE_THE_HOST)])
    };
    let mut findings = memory::foresee(settings, config);
    for (number, slot) in config.slots.iter().enumerate() {
        let outlook = Outlook { settings, inputs, number, slot };
        findings.extend(outlook.cpus());
        findings.extend(or_unknown(DRIVES, outlook.drives()));
        findings.extend(or_unknown(SLOTS, outlook.interfaces()));
    }
    // For all slots at once, since it walks every process.
    findings.extend(or_unknown(DRIVES, users(&settings.host, config)));
    // Every drive lacks the same module, and every slot the same file.
    let mut said = BTreeSet::new();
    findings.retain(|it| {
        said.insert((it.fix.clone(), (!it.is_of_modules()).then(|| it.summary.clone())))
    });
    findings
}

/// What would make the guard refuse a bind, beyond the host's own use, which is a problem today.
fn users(host: &Host, config: &Config) -> Result<Vec<Finding>, Unreadable> {
    let mut controllers = nvme::controllers(host)?;
    let is_own = |it: &Controller| config.drives().any(|own| own.parse() == Ok(it.pci));
    controllers.retain(|it| is_own(it) && it.is_bound_to_kernel());
    if controllers.is_empty() {
        return Ok(Vec::new());
    }
    let (usage, by_kernel) = (Usage::read(host)?, KernelUsage::read(host)?);
    controllers.retain(|it| it.namespaces.iter().all(|it| by_kernel.of(&it.name).is_none()));
    let mut findings = Vec::new();
    for controller in &controllers {
        findings.extend(usage.of_controller(controller)?.map(|user| {
            let summary = format!("{} cannot be bound while it is in use: {user}", controller.pci);
            DRIVES.warning(summary, "stop what uses it")
        }));
    }
    Ok(findings)
}

struct Outlook<'a> {
    settings: &'a HostSettings,
    inputs: Option<&'a Inputs>,
    number: usize,
    slot: &'a Slot,
}

impl Outlook<'_> {
    fn cpus(&self) -> Option<Finding> {
        (self.slot.isolated.len() >= CONTROL_PLANE_CPU_LIMIT).then(|| {
            SLOTS.warning(
                format!("the control plane refuses a slot of {CONTROL_PLANE_CPU_LIMIT} or more CPUs, as slot {} is", self.number),
                "configure --nodes-per-socket 2, or set a vCPU count for the cluster",
            )
        })
    }

    fn interfaces(&self) -> Result<Vec<Finding>, Unreadable> {
        let present = net::interfaces(&self.settings.host)?;
        let gone =
            self.slot.nic_ports.iter().filter(|name| present.iter().all(|it| it.name != **name));
        let summary = |name| format!("interface {name:?} of slot {} is missing", self.number);
        Ok(gone
            .map(|name| SLOTS.warning(summary(name), Remedy::Replan.advice(self.settings)))
            .collect())
    }

    fn drives(&self) -> Result<Vec<Finding>, Unreadable> {
        let host = &self.settings.host;
        // Two SPDK processes cannot share an IOMMU group, so only this slot's drives may.
        let companions = Vec::from_iter(self.slot.ssd_pcis.iter().filter_map(|it| it.parse().ok()));
        let options = BindOptions { companions, ..BindOptions::default() };
        let (mut findings, mut names) = (Vec::new(), Vec::new());
        for controller in
            nvme::controllers(host)?.iter().filter(|it| options.companions.contains(&it.pci))
        {
            let obstacle = bind_obstacle(host, controller, &options)?;
            findings.extend(obstacle.map(|obstacle| self.obstructed(controller, &obstacle)));
            names.extend(controller.namespaces.iter().map(|namespace| namespace.name.clone()));
        }
        if !self.slot.block_entries().is_empty() {
            let own =
                |it: &block::BlockDevice| self.slot.drives().any(|serial| serial == it.serial);
            names.extend(block::devices(host)?.into_iter().filter(own).map(|device| device.name));
        }
        for disk in
            block::disks(host)?.iter().filter(|it| it.volumes().any(|it| names.contains(&it.name)))
        {
            findings.extend(disk.unfitness(host)?.map(|unfit| {
                DRIVES.failure(
                    format!(
                        "simplyblock cannot use {} of slot {}: {unfit}",
                        disk.name, self.number
                    ),
                    format!(
                        "mend or replace it; to go on without it, {}",
                        Remedy::Replan.advice(self.settings)
                    ),
                )
            }));
        }
        Ok(findings)
    }

    fn obstructed(&self, controller: &Controller, obstacle: &Obstacle) -> Finding {
        let or_without = self.without(controller.pci).unwrap_or_default();
        match obstacle {
            Obstacle::BehindVmd { .. } => {
                DRIVES.failure(obstacle, format!("turn VMD off in the firmware{or_without}"))
            }
            Obstacle::SharedGroup { .. } => IOMMU.failure(
                obstacle,
                format!("move it to another PCIe slot, or turn ACS on in the firmware{or_without}"),
            ),
            _ if controller.iommu_group.is_some() => {
                MODULES.failure(obstacle, "`modprobe vfio-pci`")
            }
            _ => MODULES.failure(obstacle, "`modprobe uio_pci_generic`"),
        }
    }

    /// The advice to leave a drive out, if its slot has another.
    fn without(&self, address: PciAddress) -> Option<String> {
        let mut inputs = self.inputs.filter(|_| self.slot.ssd_pcis.len() > 1)?.clone();
        if inputs.filters.pci_allowed.is_empty() {
            inputs.filters.pci_blocked.insert(address.to_string());
        } else if !inputs.filters.pci_allowed.remove(&address.to_string()) {
            return None;
        }
        let command = self.settings.command(&format!("configure --replan {}", inputs.flags()));
        Some(format!("; or leave it out with `{command}`, and keep those settings"))
    }
}
