//! Network interfaces.

mod altnames;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{Host, Unreadable};

const INTERFACES: &str = "/sys/class/net";
const RDMA_DEVICES: &str = "/sys/class/infiniband";

/// An interface. A folder that stands in for a host shows no addresses or other names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Its other names.
    pub altnames: Vec<String>,
    /// Its IPv4 addresses, the primary one first.
    pub ipv4: Vec<Ipv4Addr>,
    /// Its operational state, such as `up` or `unknown`.
    pub state: String,
    /// Its link type as `ip` names it, such as `ether`.
    pub link_type: String,
    /// Whether it has a link.
    pub carrier: bool,
    /// The NUMA node of its device.
    pub numa_node: Option<u32>,
}

impl Interface {
    /// Whether `name` is one of its names.
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.altnames.iter().any(|altname| altname == name)
    }

    /// Whether it, or a port below it in a bridge, bond or VLAN, belongs to an RDMA device.
    pub fn is_roce(&self, host: &Host) -> Result<bool, Unreadable> {
        let mut capable = BTreeSet::new();
        for device in host.names(RDMA_DEVICES)? {
            capable.extend(host.names(format!("{RDMA_DEVICES}/{device}/device/net"))?);
        }
        let (mut pending, mut seen) = (vec![self.name.clone()], BTreeSet::new());
        while let Some(name) = pending.pop() {
            if seen.insert(name.clone()) {
                pending.extend(ports_below(host, &name)?);
            }
        }
        Ok(!seen.is_disjoint(&capable))
    }
}

/// Every interface, by name.
pub fn interfaces(host: &Host) -> Result<Vec<Interface>, Unreadable> {
    let (mut addresses, mut altnames) = (HashMap::new(), HashMap::new());
    if host.is_live() {
        let unreadable = |source| Unreadable { path: INTERFACES.into(), source };
        addresses = ipv4_addresses().map_err(unreadable)?;
        altnames = altnames::by_interface().map_err(unreadable)?;
    }
    let mut interfaces = Vec::new();
    for name in host.names(INTERFACES)? {
        let folder = folder_of(&name);
        // The bonding driver keeps a plain file here.
        if !host.path(&folder).is_dir() {
            continue;
        }
        interfaces.push(Interface {
            altnames: altnames.remove(&name).unwrap_or_default(),
            ipv4: addresses.remove(&name).unwrap_or_default(),
            state: host.label(folder.join("operstate"))?.unwrap_or_else(|| "unknown".into()),
            link_type: link_type(host.label(folder.join("type"))?.as_deref()),
            carrier: host.label(folder.join("carrier"))?.as_deref() == Some("1"),
            numa_node: host.numa_node(&folder.join("device"))?,
            name,
        });
    }
    Ok(interfaces)
}

fn folder_of(name: &str) -> PathBuf {
    Path::new(INTERFACES).join(name)
}

fn ports_below(host: &Host, name: &str) -> Result<Vec<String>, Unreadable> {
    let folder = folder_of(name);
    let mut ports = host.names(folder.join("brif"))?;
    let bonded = host.read(folder.join("bonding/slaves"))?.unwrap_or_default();
    ports.extend(bonded.split_whitespace().map(str::to_owned));
    let entries = host.names(&folder)?;
    ports.extend(entries.iter().filter_map(|it| it.strip_prefix("lower_")).map(str::to_owned));
    Ok(ports)
}

fn ipv4_addresses() -> io::Result<HashMap<String, Vec<Ipv4Addr>>> {
    let mut addresses = HashMap::<_, Vec<_>>::new();
    for entry in nix::ifaddrs::getifaddrs()? {
        if let Some(address) = entry.address.as_ref().and_then(|it| it.as_sockaddr_in()) {
            // An address may have a label of its own, such as `eth0:1`.
            let name = entry.interface_name.split(':').next().unwrap_or_default();
            addresses.entry(name.to_owned()).or_default().push(address.ip());
        }
    }
    Ok(addresses)
}

fn link_type(code: Option<&str>) -> String {
    match code {
        Some("1") => "ether".into(),
        Some("32") => "infiniband".into(),
        Some("768") => "ipip".into(),
        Some("769") => "tunnel6".into(),
        Some("772") => "loopback".into(),
        Some("776") => "sit".into(),
        Some("778") => "gre".into(),
        Some("65534") | None => "none".into(),
        Some(code) => format!("[{code}]"),
    }
}
