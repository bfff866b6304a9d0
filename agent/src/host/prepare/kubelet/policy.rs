//! The kubelet's settings that give a pod whole CPUs, and memory on one NUMA node.

use std::fmt;

use serde_json::Value;

use crate::host::prepare::CpuList;

pub const CPU_POLICY: &str = "cpuManagerPolicy";
pub const RESERVED: &str = "reservedSystemCPUs";
pub const TOPOLOGY_POLICY: &str = "topologyManagerPolicy";
const PERIOD: &str = "cpuManagerReconcilePeriod";
const SCOPE: &str = "topologyManagerScope";
pub const STATIC: &str = "static";

/// One setting, and the value that it should have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wish {
    pub key: &'static str,
    /// The flag that overrides it.
    pub flag: &'static str,
    pub value: String,
}

impl Wish {
    pub fn is_met_by(&self, value: &Value) -> bool {
        let Some(text) = value.as_str() else { return false };
        match self.key {
            PERIOD => humantime::parse_duration(text) == humantime::parse_duration(&self.value),
            RESERVED => probes::cpu::parse_list(text) == probes::cpu::parse_list(&self.value),
            _ => text == self.value,
        }
    }

    /// The value in YAML, where a lone CPU would be a number.
    pub fn yaml(&self) -> String {
        if self.key == RESERVED { format!("\"{}\"", self.value) } else { self.value.clone() }
    }
}

impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.yaml())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy(pub Vec<Wish>);

impl Policy {
    pub fn new(reserved: &CpuList) -> Self {
        let wishes = [
            (CPU_POLICY, "cpu-manager-policy", STATIC),
            (PERIOD, "cpu-manager-reconcile-period", "5s"),
            (TOPOLOGY_POLICY, "topology-manager-policy", "single-numa-node"),
            (SCOPE, "topology-manager-scope", "pod"),
            (RESERVED, "reserved-cpus", &reserved.to_string()),
        ];
        Self(wishes.map(|(key, flag, value)| Wish { key, flag, value: value.into() }).into())
    }

    /// As simplyblock sets it on OpenShift, where the scope stays as it is.
    pub fn for_openshift(reserved: &CpuList) -> Self {
        Self(Self::new(reserved).0.into_iter().filter(|wish| wish.key != SCOPE).collect())
    }
}

/// Such as `` `a: b`, `c: d` ``.
pub fn quote(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| format!("`{item}`"))).join(", ")
}
