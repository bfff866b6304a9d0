//! The routes that describe the worker.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::PermissionDenied;
use std::time::Duration;

use nix::unistd::geteuid;
use probes::cpu::{self, Cpus};
use probes::memory::Memory;
use probes::nvme::{self, Controller};
use probes::{Host, PciAddress, block, machine, net};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::answer::{Answer, Error, result};
use super::arguments::NoArguments;
use super::state::{Machine, RouteState};
use crate::base::names::first_segment;
use crate::base::program;
use crate::host::slots::{KnownDrive, ReadError};

const CLUSTER_ID: &str = "/etc/foundationdb/sbcli_cluster_id";
/// What the control plane stores for a frequency that is not known.
const UNKNOWN_HZ: u64 = 1;
const LSBLK_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, JsonSchema)]
pub struct Info {
    hostname: String,
    system_id: String,
    cluster_id: String,
    #[schemars(extend("const" = {}))]
    cloud_instance: Map<String, Value>,
    cpu_count: usize,
    cpu_hz: u64,
    cpu_topology: BTreeMap<u32, Vec<u32>>,
    memory: u64,
    hugepages: u64,
    memory_details: MemoryDetails,
    #[serde(serialize_with = "by_name")]
    #[schemars(with = "BTreeMap<String, Interface>")]
    network_interface: Vec<Interface>,
    /// The content of sn_config_file, or {} if that is not valid
    #[schemars(with = "Map<String, Value>")]
    nodes_config: Value,
    #[serde(flatten)]
    devices: Devices,
    /// Under Docker: what `lsblk --json` prints, unless that fails
    #[serde(skip_serializing_if = "Option::is_none")]
    lsblk: Option<Map<String, Value>>,
}

#[derive(Serialize, JsonSchema)]
struct MemoryDetails {
    total: u64,
    free: u64,
    huge_total: u64,
    huge_free: u64,
}

#[derive(Serialize, JsonSchema)]
struct Interface {
    name: String,
    ip: String,
    status: String,
    net_type: String,
}

#[derive(Serialize, JsonSchema)]
struct KernelDevice {
    nqn: String,
    size: u64,
    sector_size: u64,
    device_name: String,
    device_path: String,
    controller_name: String,
    address: String,
    transport: &'static str,
    model_id: String,
    serial_number: String,
}

pub async fn describe(state: &RouteState, _: NoArguments) -> Answer<Info> {
    let mut described = state.blocking(info).await?;
    if described.system_id.is_empty() {
        // A host without DMI has its id in /etc.
        state.require_view().await?;
        described = state.blocking(info).await?;
    }
    if state.is_docker {
        // Without the key, the control plane looks for no new drives.
        let listed = state.blocking(|machine| lsblk(&machine.host).map_err(Error::fault)).await;
        described.lsblk = listed.inspect_err(|error| tracing::warn!("{error}")).ok();
    }
    Ok(described)
}

fn lsblk(host: &Host) -> anyhow::Result<Map<String, Value>> {
    let mut command = program::command("lsblk");
    command.arg("--json").arg("--sysroot").arg(host.root());
    Ok(serde_json::from_str(&program::finish(&mut command, LSBLK_PATIENCE)?)?)
}

pub async fn scan_devices(state: &RouteState, _: NoArguments) -> Answer<Devices> {
    state.blocking(Devices::read).await
}

/// A failure raises, since the control plane removes a device that a listing lacks.
pub async fn block_devices(state: &RouteState, _: NoArguments) -> Answer<Vec<block::BlockDevice>> {
    state.require_view().await?;
    let list = |machine: &Machine| {
        let (mut devices, tenants) = (block::devices(&machine.host)?, machine.tenants());
        devices.retain(|it| !tenants.hides(&tenants.known_device(it), machine.caller()));
        Ok(devices)
    };
    state.blocking(list).await
}

fn info(machine: &Machine) -> Answer<Info> {
    let host = &machine.host;
    let (mut cpus, memory) = (Cpus::read(host)?, Memory::read(host)?);
    let devices = Devices::read(machine)?;
    let config = match machine.store.read() {
        Ok(stored) => {
            // From these the control plane picks, if its cluster sets a number of CPUs.
            let theirs = machine.cpus_of_other_tenants();
            cpus.nodes.values_mut().for_each(|node| node.retain(|cpu| !theirs.contains(cpu)));
            let config = stored.config.within(&machine.reach);
            if config.slots.is_empty() { json!({}) } else { result(config)? }
        }
        Err(error @ ReadError::Unreadable { .. }) => return Err(Error::fault(error)),
        // There is no valid one, and the config's watcher logs why.
        Err(_) => json!({}),
    };
    Ok(Info {
        hostname: hostname(machine)?,
        system_id: system_id(host)?,
        cluster_id: host.read(CLUSTER_ID)?.unwrap_or_default(),
        cloud_instance: Map::new(),
        lsblk: None,
        cpu_count: cpus.online.len(),
        cpu_hz: cpu_hz(machine),
        cpu_topology: cpus.nodes,
        memory: memory.total,
        hugepages: memory.huge_total,
        memory_details: MemoryDetails {
            total: memory.total,
            free: memory.available,
            huge_total: memory.huge_total,
            huge_free: memory.huge_free,
        },
        network_interface: net::interfaces(host)?.iter().flat_map(under_each_name).collect(),
        nodes_config: config,
        devices,
    })
}

fn hostname(machine: &Machine) -> Result<String, Error> {
    if let Some(hostname) = &machine.hostname {
        return Ok(hostname.clone());
    }
    Ok(first_segment(&machine::hostname(&machine.host)?.unwrap_or_default()).to_owned())
}

/// A failure is not kept, so the next call tries again.
fn cpu_hz(machine: &Machine) -> u64 {
    let read = || {
        let hertz = cpu::frequency(&machine.host).ok()?.unwrap_or(UNKNOWN_HZ);
        Some(*machine.cpu_hz.get_or_init(|| hertz))
    };
    machine.cpu_hz.get().copied().or_else(read).unwrap_or(UNKNOWN_HZ)
}

/// Not every machine has DMI, and only root may read it. No other failure may change a worker's id.
fn system_id(host: &Host) -> Result<String, Error> {
    let of_firmware = match machine::system_uuid(host) {
        Err(error) if error.source.kind() == PermissionDenied && !geteuid().is_root() => None,
        read => read?,
    };
    match of_firmware {
        Some(id) => Ok(id),
        None => Ok(host.read("/etc/machine-id")?.unwrap_or_default()),
    }
}

fn under_each_name(interface: &net::Interface) -> impl Iterator<Item = Interface> {
    std::iter::once(&interface.name).chain(&interface.altnames).map(|name| Interface {
        name: name.clone(),
        ip: interface.ipv4.first().map(ToString::to_string).unwrap_or_default(),
        status: interface.state.to_uppercase(),
        net_type: interface.link_type.clone(),
    })
}

fn by_name<S: Serializer>(interfaces: &[Interface], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(interfaces.iter().map(|interface| (&interface.name, interface)))
}

#[derive(Serialize, JsonSchema)]
pub struct Devices {
    nvme_devices: Vec<KernelDevice>,
    #[schemars(with = "Vec<String>")]
    nvme_pcie_list: Vec<PciAddress>,
    spdk_devices: [Value; 0],
    /// A restart attaches only these, so it has the drives of every driver that SPDK can use.
    #[schemars(with = "Vec<String>")]
    spdk_pcie_list: Vec<PciAddress>,
}

impl Devices {
    fn read(machine: &Machine) -> Result<Self, Error> {
        let (mut controllers, tenants) = (nvme::controllers(&machine.host)?, machine.tenants());
        controllers.retain(|it| {
            !tenants.hides(&KnownDrive::new(it.pci, it.serial.clone()), machine.caller())
        });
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

fn kernel_device(controller: &Controller) -> Option<KernelDevice> {
    let namespace = controller.namespaces.first()?;
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    Some(KernelDevice {
        nqn: text(&controller.nqn),
        size: namespace.size,
        sector_size: namespace.sector_size,
        device_name: namespace.name.clone(),
        device_path: format!("/dev/{}", namespace.name),
        controller_name: text(&controller.name),
        address: controller.pci.to_string(),
        transport: "pcie",
        model_id: text(&controller.model),
        serial_number: text(&controller.serial),
    })
}
