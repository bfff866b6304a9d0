//! The writes that put a Node in its pool, and in no other.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::objects::{Goal, Kind, Objects, STORAGE_PREFIX, hostname, name_of};
use crate::host::prepare::{Obstacle, isolation};
use crate::k8s::client::node::HOSTNAME_LABEL;

/// An empty list would degrade every pool of the cluster. No host has this name.
const NOBODY: &str = "retired-empty-storage-pool";

/// The cluster as it was read, and what it should have.
pub struct View {
    pub node: Node,
    pub pools: Vec<Value>,
    pub machine_config: Option<Value>,
    pub kubelet_config: Option<Value>,
    pub wanted: Objects,
}

pub struct Write {
    pub kind: Kind,
    pub name: String,
    /// A merge patch that holds only for the version that was read, or else a new object.
    pub is_patch: bool,
    pub body: Value,
    /// What is amiss without it.
    pub reason: String,
}

impl Write {
    fn create(kind: Kind, object: &Value) -> Self {
        let name = name_of(object).to_owned();
        let reason = format!("there is no {kind:?} {name}");
        Self { kind, name, is_patch: false, body: object.clone(), reason }
    }

    fn patch(kind: Kind, object: &Value, spec: Value, fault: &str) -> Self {
        let (name, version) = (name_of(object).to_owned(), &object["metadata"]["resourceVersion"]);
        let body = json!({"metadata": {"resourceVersion": version}, "spec": spec});
        Self { kind, reason: format!("{kind:?} {name} {fault}"), name, is_patch: true, body }
    }

    fn set_hosts(pool: &Value, list: usize, hosts: Vec<&str>, fault: &str) -> Self {
        let mut selector = pool["spec"]["nodeSelector"].clone();
        let hosts = if hosts.is_empty() { vec![NOBODY] } else { hosts };
        selector["matchExpressions"][list]["values"] = json!(hosts);
        Self::patch(Kind::MachineConfigPool, pool, json!({"nodeSelector": selector}), fault)
    }
}

impl View {
    pub fn name(&self) -> &str {
        name_of(&self.wanted.pool)
    }

    pub fn pool(&self) -> Option<&Value> {
        self.pools.iter().find(|pool| name_of(pool) == self.name())
    }

    /// The other pools that OpenShift would take for the Node's, and that we do not edit.
    pub fn rivals(&self) -> impl Iterator<Item = &str> {
        let others = self.pools.iter().filter(|it| !["worker", self.name()].contains(&name_of(it)));
        others.filter(|it| selects(it, &self.node) && !has_member(it, &self.node)).map(name_of)
    }

    /// The pool's configs come first, so that its nodes reboot once. The Node joins before it
    /// leaves, so that it does not fall back to `worker`, which would cost a reboot too.
    pub fn plan(&self, goal: &Goal, inherited_role: Option<&str>) -> Result<Vec<Write>, Obstacle> {
        let is_in_the_way = |rival: &&str| Some(*rival) != inherited_role || *rival == "master";
        if let Some(rival) = self.rivals().find(is_in_the_way) {
            return Err(Obstacle::new(
                format!(
                    "the Node is in the machine pool {rival}, so it cannot be in {}",
                    self.name()
                ),
                format!("take it out of that pool, or give that pool {}", goal.describe()),
            ));
        }
        let mut writes = Vec::from_iter(self.for_machine_config(goal));
        let missing = self.wanted.kubelet_config.iter().filter(|_| self.kubelet_config.is_none());
        writes.extend(missing.map(|object| Write::create(Kind::KubeletConfig, object)));
        writes.extend(self.for_pool()?);
        let names = [hostname(&self.node), self.node.name_any()];
        for pool in self.pools.iter().filter(|pool| name_of(pool) != self.name()) {
            if let Some((list, mut hosts)) = hosts(pool).filter(|_| has_member(pool, &self.node)) {
                hosts.retain(|host| !names.iter().any(|name| name == host));
                writes.push(Write::set_hosts(pool, list, hosts, "still lists the Node"));
            }
        }
        Ok(writes)
    }

    fn for_machine_config(&self, goal: &Goal) -> Option<Write> {
        let wanted = &self.wanted.machine_config;
        let Some(config) = &self.machine_config else {
            return Some(Write::create(Kind::MachineConfig, wanted));
        };
        let Goal::Isolation(cores) = goal else { return None };
        let given = config["spec"]["kernelArguments"].clone();
        let mut arguments: Vec<String> = serde_json::from_value(given).unwrap_or_default();
        let lacking = isolation::lacking(&arguments, cores);
        if lacking.is_empty() {
            return None;
        }
        let name = |argument: &String| argument.split('=').next().map(str::to_owned);
        arguments.retain(|given| lacking.iter().all(|new| name(new) != name(given)));
        arguments.extend(lacking);
        let (spec, fault) = (json!({"kernelArguments": arguments}), "isolates other CPUs");
        Some(Write::patch(Kind::MachineConfig, config, spec, fault))
    }

    fn for_pool(&self) -> Result<Option<Write>, Obstacle> {
        let Some(pool) = self.pool() else {
            return Ok(Some(Write::create(Kind::MachineConfigPool, &self.wanted.pool)));
        };
        let host = hostname(&self.node);
        match hosts(pool) {
            Some((_, hosts)) if hosts.contains(&&*host) => Ok(None),
            Some((list, mut hosts)) => {
                hosts.retain(|host| *host != NOBODY);
                hosts.push(&host);
                Ok(Some(Write::set_hosts(pool, list, hosts, "does not list the Node")))
            }
            None if selects(pool, &self.node) => Ok(None),
            None => Err(Obstacle::new(
                format!("the machine pool {} has no list of host names", self.name()),
                format!("have its nodeSelector select the Node, whose {HOSTNAME_LABEL} is {host}"),
            )),
        }
    }
}

/// Whether `pool` is one of simplyblock's, and lists the Node. It goes by the Node's name.
pub fn has_member(pool: &Value, node: &Node) -> bool {
    let names = [hostname(node), node.name_any()];
    name_of(pool).starts_with(STORAGE_PREFIX)
        && hosts(pool).is_some_and(|(_, hosts)| names.iter().any(|name| hosts.contains(&&**name)))
}

/// Which of a pool's expressions lists host names, and those.
fn hosts(pool: &Value) -> Option<(usize, Vec<&str>)> {
    let expressions = pool["spec"]["nodeSelector"]["matchExpressions"].as_array()?;
    let list =
        expressions.iter().position(|it| it["key"] == HOSTNAME_LABEL && it["operator"] == "In")?;
    let values = expressions[list]["values"].as_array().into_iter().flatten();
    Some((list, values.filter_map(Value::as_str).collect()))
}

/// For OpenShift, an empty selector selects nothing.
fn selects(pool: &Value, node: &Node) -> bool {
    let mut labels = node.labels().clone();
    labels.insert(HOSTNAME_LABEL.into(), hostname(node));
    let selector = serde_json::from_value::<LabelSelector>(pool["spec"]["nodeSelector"].clone());
    let selector = selector.ok().and_then(|it| Selector::try_from(it).ok());
    selector.is_some_and(|it| !it.selects_all() && it.matches(&labels))
}
