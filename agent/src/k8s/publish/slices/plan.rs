//! Decides which records the worker has, and with which ports.

use std::collections::{BTreeMap, BTreeSet};

use super::DnsSettings;
use super::record::{DnsRecord, Name};
use crate::k8s::resources::{Ports, WorkloadNames};

pub type Records = BTreeMap<Name, DnsRecord>;

/// The records of the clusters that this worker serves.
pub fn for_memberships(
    settings: &DnsSettings,
    memberships: &BTreeMap<WorkloadNames, Ports>,
    instances: &BTreeSet<u16>,
    published: &Records,
) -> Records {
    let claimed: BTreeSet<u16> =
        memberships.values().flat_map(|ports| ports.known.iter().copied()).collect();
    let mut records = Records::new();
    for (names, ports) in memberships {
        let name = |service: &Option<String>, usual: &String| Name {
            service: service.as_ref().unwrap_or(usual).clone(),
            host: settings.host.clone() + names.host_suffix.as_deref().unwrap_or_default(),
        };
        let proxy = name(&names.proxy_service, &settings.proxy_service);
        let old = published.get(&proxy).cloned().unwrap_or_default();
        let record = records.entry(proxy).or_default();
        // An instance's port outlives it, since a start may follow a kill. Once a StorageNode
        // has the port, it goes when that does.
        record.instance_ports = &(&old.instance_ports | instances) - &claimed;
        record.rpc_ports.extend(&record.instance_ports | &ports.known);
        if ports.has_gaps {
            record.rpc_ports.extend(old.rpc_ports);
        }
        if !settings.node_api_ports.is_empty() {
            let node_api = name(&names.node_api_service, &settings.node_api_service);
            records.entry(node_api).or_default().api_ports.clone_from(&settings.node_api_ports);
        }
    }
    records
}

/// The records while the custom resources are unknown: all that there is stays, and only gains.
pub fn in_the_dark(instances: &BTreeSet<u16>, published: &Records) -> Records {
    let listed: BTreeSet<u16> =
        published.values().flat_map(|record| record.rpc_ports.iter().copied()).collect();
    let mut records = published.clone();
    for record in records.values_mut().filter(|record| record.api_ports.is_empty()) {
        record.instance_ports.extend(instances - &listed);
        record.rpc_ports.extend(instances - &listed);
    }
    records
}

/// Adds the records that are evidently missing, as far as their names are the usual ones.
pub fn with_usual_names(settings: &DnsSettings, published: &Records) -> Records {
    let mut records = published.clone();
    let (proxy, node_api) = (&settings.proxy_service, &settings.node_api_service);
    if !records.keys().any(|name| name.host.starts_with(&settings.host)) {
        let name = Name { service: proxy.clone(), host: settings.host.clone() };
        records.insert(name, DnsRecord::default());
    }
    for Name { service, host } in without_sibling(settings, &records) {
        if service == *proxy {
            let name = Name { service: node_api.clone(), host };
            records.entry(name).or_default().api_ports.clone_from(&settings.node_api_ports);
        } else if service == *node_api {
            records.entry(Name { service: proxy.clone(), host }).or_default();
        }
    }
    records
}

/// A host name has a record for the proxy, and one for the node API unless that is off.
pub fn without_sibling(settings: &DnsSettings, records: &Records) -> Vec<Name> {
    let is_alone = |name: &Name| records.keys().filter(|it| it.host == name.host).count() == 1;
    let lone = records.iter().filter(|(name, record)| {
        let needs_one = !settings.node_api_ports.is_empty() || !record.api_ports.is_empty();
        needs_one && name.host.starts_with(&settings.host) && is_alone(name)
    });
    lone.map(|(name, _)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings() -> DnsSettings {
        DnsSettings {
            host: "w1".into(),
            proxy_service: "proxy".into(),
            node_api_service: "api".into(),
            node_api_ports: Vec::new(),
        }
    }

    fn step(old: &Records, instances: &[u16], storage_nodes: &[Option<u16>]) -> Records {
        let known = storage_nodes.iter().flatten().copied().collect();
        let ports = Ports { known, has_gaps: storage_nodes.contains(&None) };
        let memberships = [(WorkloadNames::default(), ports)].into();
        for_memberships(&settings(), &memberships, &instances.iter().copied().collect(), old)
    }

    fn ports(records: &Records) -> Vec<u16> {
        records.values().flat_map(|record| record.rpc_ports.clone()).collect()
    }

    #[test]
    fn a_port_outlives_its_instance_but_not_its_storage_node() {
        let started = step(&Records::new(), &[4422], &[]);
        let killed = step(&started, &[], &[]);
        assert_eq!((ports(&killed), &killed), (vec![4422], &started));
        let claimed = step(&killed, &[], &[Some(4422), Some(4420)]);
        assert_eq!(ports(&step(&claimed, &[], &[None, Some(4420)])), [4420, 4422]);
        assert_eq!(ports(&step(&claimed, &[], &[Some(4420)])), [4420]);
    }

    #[test]
    fn unknown_resources_change_nothing_but_for_a_new_instance() {
        let old = step(&Records::new(), &[4422], &[Some(4422), Some(4420)]);
        assert_eq!(in_the_dark(&[4422].into(), &old), old);
        assert_eq!(ports(&in_the_dark(&[4424].into(), &old)), [4420, 4422, 4424]);
        let first = with_usual_names(&settings(), &Records::new());
        assert_eq!(ports(&in_the_dark(&[4424].into(), &first)), [4424]);
    }

    #[test]
    fn a_missing_sibling_is_added_if_its_name_is_the_usual_one() {
        let settings = DnsSettings { node_api_ports: vec![5000], ..settings() };
        let both = with_usual_names(&settings, &Records::new());
        assert_eq!(Vec::from_iter(both.keys().map(Name::to_string)), ["w1.api", "w1.proxy"]);
        for one in both.clone() {
            assert_eq!(with_usual_names(&settings, &[one].into()), both);
        }
        assert_eq!(without_sibling(&settings, &both), []);

        let name = Name { service: "sb-two-spdk-proxy".into(), host: "w1-c2".into() };
        let unusual = Records::from([(name.clone(), DnsRecord::default())]);
        assert_eq!(with_usual_names(&settings, &unusual), unusual);
        assert_eq!(without_sibling(&settings, &unusual), [name]);
    }
}
