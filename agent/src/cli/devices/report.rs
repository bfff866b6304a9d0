//! The read-only report of `spdk-agent devices`.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use indicatif::{DecimalBytes, HumanBytes};
use probes::block::{self, BlockDevice};
use probes::cpu::{self, Cpus};
use probes::memory::{Hugepages, Memory};
use probes::net::{self, Interface};
use probes::nvme::{self, Controller, Namespace};
use probes::usage::{Usage, Verdict};
use probes::{Host, PciAddress, Unreadable, machine};
use serde::Serialize;

use super::health;
use super::ownership::Ownership;
use crate::base::folders::HostSettings;
use crate::cli::output::table;
use crate::drive_health::DriveHealth;
use crate::host::drives::{Claim, Drives, Identity, Target};
use crate::host::slots::cpus::ranges;

/// A part is null if the host does not show it, or if `unknown` says why it could not be read.
#[derive(Serialize)]
pub struct Inventory {
    devices: Vec<Drive>,
    pub health: Vec<DriveHealth>,
    block_devices: Option<Vec<Block>>,
    hostname: Option<String>,
    system_uuid: Option<String>,
    cpus: Option<CpuListing>,
    memory: Option<Memory>,
    hugepages: Option<Vec<Hugepages>>,
    interfaces: Option<Vec<Port>>,
    pub unknown: Vec<String>,
}

#[derive(Serialize)]
struct Drive {
    pci: PciAddress,
    driver: Option<String>,
    numa_node: Option<u32>,
    iommu_group: Option<String>,
    name: Option<String>,
    #[serde(flatten)]
    identity: Identity,
    namespaces: Vec<Namespace>,
    #[serde(flatten)]
    standing: Standing,
}

#[derive(Serialize)]
struct Block {
    #[serde(flatten)]
    device: BlockDevice,
    #[serde(flatten)]
    standing: Standing,
}

#[derive(Serialize)]
struct Standing {
    in_use: Option<String>,
    configured: bool,
    /// None where we did not, or could not, look.
    foreign: Option<Vec<String>>,
    /// That it is not blank, although nothing on it is known, or why we could not look.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize)]
struct CpuListing {
    online: Vec<u32>,
    nodes: BTreeMap<u32, Vec<u32>>,
    smt: bool,
    hz: Option<u64>,
}

#[derive(Serialize)]
struct Port {
    #[serde(flatten)]
    interface: Interface,
    roce: bool,
}

impl Inventory {
    pub fn read(settings: &HostSettings) -> anyhow::Result<Self> {
        let (host, drives) = (&settings.host, Drives::new(settings));
        let (ownership, usage) = (Ownership::read(&settings.state_dir), Usage::read(host));
        let standing = |target: Option<Target>, configured, ask: &dyn Fn(&Usage) -> Verdict| {
            let verdict = usage.as_ref().map_err(ToString::to_string);
            let verdict = verdict.and_then(|usage| ask(usage).map_err(|error| error.to_string()));
            let in_use = verdict.unwrap_or_else(|cause| Some(format!("cannot tell: {cause}")));
            // A drive that is in use is not read: it may be the one that hangs.
            let target = target.filter(|_| in_use.is_none());
            let (foreign, warning) = match target.map(|target| drives.content(&target)) {
                Some(Ok(content)) if configured => (Some(content.foreign(Claim::Added)), None),
                Some(Ok(content)) => (Some(content.foreign(Claim::Chosen)), content.warning()),
                Some(Err(unknown)) => (None, Some(unknown.to_string())),
                None => (None, None),
            };
            Standing { in_use, configured, foreign, warning }
        };

        let controllers = nvme::controllers(host)?;
        let drive = |controller: &Controller| {
            let target =
                controller.is_bound_to_kernel().then_some(Target::Controller(controller.pci));
            let configured = ownership.of_controller(&drives, controller, &controllers).is_a_slot();
            let standing = standing(target, configured, &|usage| usage.of_controller(controller));
            let identity = drives.identity(controller);
            let Controller { pci, driver, numa_node, iommu_group, name, namespaces, .. } =
                controller.clone();
            Drive { pci, driver, numa_node, iommu_group, name, identity, namespaces, standing }
        };
        let blocks = |all: Vec<BlockDevice>| {
            let block = |device: &BlockDevice| {
                let configured =
                    ownership.of_block_device(&drives, device, &all, &controllers).is_a_slot();
                let target = Some(Target::Block(device.name.clone()));
                let standing = standing(target, configured, &|it| it.of_block_device(&device.name));
                Block { device: device.clone(), standing }
            };
            all.iter().filter(|device| !device.is_virtual()).map(block).collect()
        };

        let mut unknown = Vec::new();
        Ok(Self {
            devices: controllers.iter().map(drive).collect(),
            health: Vec::new(),
            block_devices: block::devices(host)
                .map(blocks)
                .map_err(|error| unknown.push(format!("no list of block devices: {error}")))
                .ok(),
            hostname: optional(machine::hostname(host), &mut unknown).flatten(),
            system_uuid: optional(machine::system_uuid(host), &mut unknown).flatten(),
            cpus: optional(topology(host), &mut unknown),
            memory: optional(Memory::read(host), &mut unknown),
            hugepages: optional(Hugepages::all(host), &mut unknown),
            interfaces: optional(ports(host), &mut unknown),
            unknown,
        })
    }

    pub fn render(&self) -> String {
        let sections = [
            Some(self.drive_table()),
            health::render(&self.health),
            self.block_table(),
            self.node_table(),
            self.port_table(),
        ];
        let memory = self.memory.map(|Memory { total, available, .. }| {
            format!("Memory: {} available of {}", HumanBytes(available), HumanBytes(total))
        });
        sections.into_iter().chain([memory]).flatten().collect::<Vec<_>>().join("\n\n")
    }

    fn drive_table(&self) -> String {
        if self.devices.is_empty() {
            return "No NVMe drives.".into();
        }
        let rows = self.devices.iter().map(|drive| {
            let names: Vec<_> = drive.namespaces.iter().map(|it| it.name.as_str()).collect();
            [
                drive.pci.to_string(),
                cell(drive.numa_node),
                cell(drive.driver.as_ref()),
                cell(drive.identity.serial.as_ref()),
                cell(drive.identity.model.as_ref()),
                cell(drive.identity.size.map(DecimalBytes)),
                cell(drive.identity.sector_size),
                cell(Some(names.join(","))),
                drive.standing.render(),
            ]
        });
        table(
            ["PCI", "NUMA", "DRIVER", "SERIAL", "MODEL", "SIZE", "SECTOR", "NAMESPACES", "STATE"],
            rows,
        )
    }

    fn block_table(&self) -> Option<String> {
        let blocks = self.block_devices.as_ref().filter(|blocks| !blocks.is_empty())?;
        let rows = blocks.iter().map(|Block { device, standing }| {
            let (size, link) = (DecimalBytes(device.size), &device.by_id_path);
            [
                device.name.clone(),
                size.to_string(),
                cell(Some(&device.serial)),
                cell(Some(link)),
                standing.render(),
            ]
        });
        Some(table(["BLOCK DEVICE", "SIZE", "SERIAL", "PERSISTENT NAME", "STATE"], rows))
    }

    fn node_table(&self) -> Option<String> {
        let rows = self.cpus.as_ref()?.nodes.iter().map(|(node, cpus)| {
            let pool = self.hugepages.iter().flatten().find(|pool| pool.node == *node);
            let [total, free] = [pool.map(|it| it.total), pool.map(|it| it.free)].map(cell);
            [node.to_string(), cell(Some(ranges(cpus))), total, free]
        });
        Some(table(["NUMA", "CPUS", "HUGEPAGES", "FREE"], rows))
    }

    fn port_table(&self) -> Option<String> {
        let ports = self.interfaces.as_ref().filter(|ports| !ports.is_empty())?;
        let rows = ports.iter().map(|Port { interface, roce }| {
            let (address, roce) = (cell(interface.ipv4.first()), if *roce { "yes" } else { "no" });
            [
                interface.name.clone(),
                cell(interface.numa_node),
                interface.state.clone(),
                address,
                roce.into(),
            ]
        });
        Some(table(["INTERFACE", "NUMA", "STATE", "IPV4", "ROCE"], rows))
    }
}

impl Standing {
    fn render(&self) -> String {
        let foreign = self.foreign.as_ref().filter(|findings| !findings.is_empty());
        match (&self.in_use, self.configured, foreign) {
            (Some(reason), true, _) => format!("configured, in use: {reason}"),
            (Some(reason), false, _) => format!("in use: {reason}"),
            (None, true, _) => "configured".into(),
            (None, false, Some(findings)) => format!("foreign: {}", findings.join(", ")),
            (None, false, None) if self.foreign.is_none() => match &self.warning {
                Some(cause) => format!("idle, {cause}"),
                None => "idle, content not seen".into(),
            },
            (None, false, None) if self.warning.is_some() => "idle, not blank".into(),
            (None, false, None) => "free".into(),
        }
    }
}

fn topology(host: &Host) -> Result<CpuListing, Unreadable> {
    let cpus = Cpus::read(host)?;
    Ok(CpuListing {
        smt: cpus.has_smt(),
        hz: cpu::frequency(host)?,
        online: cpus.online,
        nodes: cpus.nodes,
    })
}

fn ports(host: &Host) -> Result<Vec<Port>, Unreadable> {
    let port = |interface: Interface| Ok(Port { roce: interface.is_roce(host)?, interface });
    net::interfaces(host)?.into_iter().map(port).collect()
}

fn optional<T>(read: Result<T, Unreadable>, unknown: &mut Vec<String>) -> Option<T> {
    let is_absent = |error: &&Unreadable| error.source.kind() == ErrorKind::NotFound;
    unknown.extend(read.as_ref().err().filter(|error| !is_absent(error)).map(ToString::to_string));
    read.ok()
}

/// A drive's own text may hold anything.
pub(super) fn cell(value: Option<impl ToString>) -> String {
    let text = value.map(|value| value.to_string().replace(char::is_control, "?"));
    text.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}
