//! OpenShift's objects, under the names by which simplyblock's control plane finds them.

use std::num::NonZeroU32;

use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use crate::host::prepare::kubelet::Policy;
use crate::host::prepare::{CpuList, isolation};
use crate::k8s::client::Worker;
use crate::k8s::client::names::label_value;
use crate::k8s::client::node::HOSTNAME_LABEL;

pub const GROUP: &str = "machineconfiguration.openshift.io";
pub const STORAGE_PREFIX: &str = "storage-";
const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    MachineConfigPool,
    MachineConfig,
    KubeletConfig,
}

impl Kind {
    pub fn api(self, worker: &Worker) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk(GROUP, "v1", &format!("{self:?}"));
        Api::all_with(worker.connection.client.clone(), &ApiResource::from_gvk(&kind))
    }

    fn object(self, name: &str, labels: Value, spec: Value) -> Value {
        json!({
            "apiVersion": format!("{GROUP}/v1"), "kind": format!("{self:?}"),
            "metadata": {"name": name, "labels": labels}, "spec": spec,
        })
    }
}

/// What the pool is to give its nodes.
#[derive(Debug, Clone)]
pub enum Goal {
    Policy(Policy),
    Isolation(CpuList),
}

/// The objects as they are created.
pub struct Objects {
    pub pool: Value,
    pub machine_config: Value,
    pub kubelet_config: Option<Value>,
    /// How the machine config begins that brings the goal into the pool's rendered config.
    pub source: String,
}

pub struct Blueprint<'a> {
    pub node: &'a Node,
    pub cluster: &'a str,
    pub inherited_role: Option<&'a str>,
    pub parallel_adds: NonZeroU32,
}

impl Blueprint<'_> {
    pub fn objects(&self, goal: &Goal) -> Objects {
        match goal {
            Goal::Policy(policy) => self.for_policy(policy),
            Goal::Isolation(cores) => self.for_isolation(cores),
        }
    }

    fn for_policy(&self, policy: &Policy) -> Objects {
        let named = |part: &str| format!("{STORAGE_PREFIX}{part}{}", self.cluster);
        let (name, label) = (named(""), json!({"custom-kubelet": named("cpumanager-")}));
        let pool = json!({
            "machineConfigSelector": self.roles(&name),
            "nodeSelector": one_of(HOSTNAME_LABEL, &[&hostname(self.node)]),
            "maxUnavailable": self.parallel_adds,
        });
        let empty = json!({"config": {"ignition": {"version": "3.2.0"}}});
        let settings = Map::from_iter(policy.0.iter().map(|it| (it.key.into(), json!(it.value))));
        let kubelet =
            json!({"machineConfigPoolSelector": {"matchLabels": label}, "kubeletConfig": settings});
        Objects {
            pool: Kind::MachineConfigPool.object(&name, label, pool),
            machine_config: Kind::MachineConfig.object(&named("mc-"), role(&name), empty),
            kubelet_config: Some(Kind::KubeletConfig.object(
                &named("kubelet-"),
                json!({}),
                kubelet,
            )),
            source: format!("99-{name}-generated-kubelet"),
        }
    }

    fn for_isolation(&self, cores: &CpuList) -> Objects {
        let name = label_value(&format!("worker-isolated-{}", self.node.name_any()));
        let pool = json!({
            "machineConfigSelector": self.roles(&name),
            "nodeSelector": {"matchLabels": {HOSTNAME_LABEL: hostname(self.node)}},
        });
        let mut arguments = isolation::arguments(cores);
        arguments.extend(["intel_iommu=on".into(), "iommu=pt".into()]);
        let config = json!({"kernelArguments": arguments});
        Objects {
            pool: Kind::MachineConfigPool.object(&name, json!({}), pool),
            machine_config: Kind::MachineConfig.object(&name, role(&name), config),
            kubelet_config: None,
            source: name,
        }
    }

    fn roles(&self, own: &str) -> Value {
        let inherited = self.inherited_role.filter(|role| !["worker", own].contains(role));
        one_of(ROLE_LABEL, &Vec::from_iter(["worker"].into_iter().chain(inherited).chain([own])))
    }
}

/// What a selector has to name. It need not be the Node's name.
pub fn hostname(node: &Node) -> String {
    node.labels().get(HOSTNAME_LABEL).cloned().unwrap_or_else(|| label_value(&node.name_any()))
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn role(name: &str) -> Value {
    json!({ROLE_LABEL: name})
}

fn one_of(key: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]})
}
