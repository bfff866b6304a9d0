//! The routes that describe the worker.

use std::collections::BTreeSet;

use probes::cpu::{self, Cpus};
use probes::memory::Memory;
use probes::nvme::{self, Controller};
use probes::{Host, PciAddress, block, machine, net};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::answer::{Answer, Error, result};
use super::routes::Ignored;
use super::worker::{Machine, Worker};
use crate::k8s::node::first_segment;

const CLUSTER_ID: &str = "/etc/foundationdb/sbcli_cluster_id";
/// What the control plane stores for a frequency that is not known.
const UNKNOWN_HZ: u64 = 1;

pub async fn describe(worker: &Worker, _: Ignored) -> Answer {
    worker.blocking(info).await
}

pub async fn scan_devices(worker: &Worker, _: Ignored) -> Answer {
    worker.blocking(|machine| result(Devices::read(&machine.host)?)).await
}

/// A failure raises, since the control plane removes a device that a listing lacks.
pub async fn block_devices(worker: &Worker, _: Ignored) -> Answer {
    worker.blocking(|machine| result(block::devices(&machine.host)?)).await
}

fn info(machine: &Machine) -> Answer {
    let host = &machine.host;
    let (cpus, memory, devices) = (Cpus::read(host)?, Memory::read(host)?, Devices::read(host)?);
    let cpu_hz = || cpu::frequency(host).ok().flatten().unwrap_or(UNKNOWN_HZ);
    // The config's watcher logs what is wrong with it.
    let config = machine.store.read().map_or_else(|_| Ok(json!({})), |it| result(it.config))?;
    Ok(json!({
        "hostname": hostname(machine)?,
        "system_id": system_id(host),
        "cluster_id": host.read(CLUSTER_ID).ok().flatten().unwrap_or_default(),
        "cloud_instance": {},
        "cpu_count": cpus.online.len(),
        "cpu_hz": machine.cpu_hz.get_or_init(cpu_hz),
        "cpu_topology": cpus.nodes,
        "memory": memory.total,
        "hugepages": memory.huge_total,
        "memory_details": {
            "total": memory.total,
            "free": memory.available,
            "huge_total": memory.huge_total,
            "huge_free": memory.huge_free,
        },
        "network_interface": interfaces(host)?,
        "nodes_config": config,
        "nvme_devices": devices.nvme_devices,
        "nvme_pcie_list": devices.nvme_pcie_list,
        "spdk_devices": devices.spdk_devices,
        "spdk_pcie_list": devices.spdk_pcie_list,
    }))
}

fn hostname(machine: &Machine) -> Result<String, Error> {
    if let Some(hostname) = &machine.hostname {
        return Ok(hostname.clone());
    }
    Ok(first_segment(&machine::hostname(&machine.host)?.unwrap_or_default()).to_owned())
}

/// Not every machine has DMI, and only root may read it.
fn system_id(host: &Host) -> String {
    let of_firmware = machine::system_uuid(host).ok().flatten();
    of_firmware.or_else(|| host.read("/etc/machine-id").ok().flatten()).unwrap_or_default()
}

fn interfaces(host: &Host) -> Result<Map<String, Value>, Error> {
    let mut by_name = Map::new();
    for interface in net::interfaces(host)? {
        for name in std::iter::once(&interface.name).chain(&interface.altnames) {
            let entry = json!({
                "name": name,
                "ip": interface.ipv4.first().map(ToString::to_string).unwrap_or_default(),
                "status": interface.state.to_uppercase(),
                "net_type": interface.link_type,
            });
            by_name.insert(name.clone(), entry);
        }
    }
    Ok(by_name)
}

#[derive(Serialize)]
struct Devices {
    nvme_devices: Vec<Value>,
    nvme_pcie_list: Vec<PciAddress>,
    spdk_devices: [Value; 0],
    /// A restart attaches only these, so it has the drives of every driver that SPDK can use.
    spdk_pcie_list: Vec<PciAddress>,
}

impl Devices {
    fn read(host: &Host) -> Result<Self, Error> {
        let controllers = nvme::controllers(host)?;
        let addresses = |is_wanted: fn(&Controller) -> bool| {
            controllers.iter().filter(|it| is_wanted(it)).map(|it| it.pci).collect()
        };
        let mut subsystems = BTreeSet::new();
        let first_of_each = (controllers.iter().filter(|it| !it.namespaces.is_empty()))
            .filter(|it| it.nqn.as_ref().is_none_or(|nqn| subsystems.insert(nqn.clone())));
        Ok(Self {
            nvme_devices: first_of_each.filter_map(kernel_device).collect(),
            nvme_pcie_list: addresses(Controller::is_bound_to_kernel),
            spdk_devices: [],
            spdk_pcie_list: addresses(Controller::is_bound_to_spdk),
        })
    }
}

fn kernel_device(controller: &Controller) -> Option<Value> {
    let namespace = controller.namespaces.first()?;
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    Some(json!({
        "nqn": text(&controller.nqn),
        "size": namespace.size,
        "sector_size": namespace.sector_size,
        "device_name": namespace.name,
        "device_path": format!("/dev/{}", namespace.name),
        "controller_name": text(&controller.name),
        "address": controller.pci,
        "transport": "pcie",
        "model_id": text(&controller.model),
        "serial_number": text(&controller.serial),
    }))
}
