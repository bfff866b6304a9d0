//! What a host is to be prepared with.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::base::names::NodeName;
use crate::base::settings::{Parse, Setting, Settings, Sources};
use crate::host::prepare::CpuList;

const CPU_TOPOLOGY: Setting =
    Setting::switch("cpu-topology", "Give SPDK pods whole CPUs and memory on one NUMA node")
        .env(&["CPU_TOPOLOGY_ENABLED"]);
const SKIP_KUBELET_CONFIGURATION: Setting = Setting::switch(
    "skip-kubelet-configuration",
    "Leave the kubelet's CPU and topology policies as they are, in spite of --cpu-topology",
)
.env(&["SKIP_KUBELET_CONFIGURATION"]);
const RESERVED_SYSTEM_CPUS: Setting = Setting::value(
    "reserved-system-cpus",
    "LIST",
    "The CPUs that the kubelet keeps for the system",
)
.default("0,1")
.env(&["RESERVED_SYSTEM_CPUS"]);
const CORE_ISOLATION: Setting = Setting::switch(
    "core-isolation",
    "Isolate SPDK's CPUs from the next boot on; --cpu-topology overrules it",
)
.env(&["CORE_ISOLATION"]);
const UBUNTU_HOST: Setting =
    Setting::switch("ubuntu-host", "Install linux-modules-extra if the kernel needs it")
        .env(&["UBUNTU_HOST"]);
const OPENSHIFT: Setting = Setting::switch(
    "openshift",
    "Have a machine pool set the CPU policy or the isolation; OpenShift then reboots the node",
)
.env(&["OPENSHIFT_CLUSTER"]);
const OPENSHIFT_MCP: Setting =
    Setting::value("openshift-mcp", "ROLE", "A role whose machine configs that pool inherits too")
        .env(&["OPENSHIFT_MCP"]);
const MAX_PARALLEL_NODE_ADDS: Setting = Setting::value(
    "max-parallel-node-adds",
    "N",
    "How many nodes of a new machine pool may reboot at once, unless the start says",
)
.default("8")
.env(&["MAX_PARALLEL_NODE_ADDS"]);
const KUBELET_UNITS: Setting =
    Setting::value("kubelet-units", "LIST", "The systemd units in which a kubelet may run")
        .default("kubelet.service,k3s-agent.service,k3s.service");
const KUBELET_TIMEOUT: Setting =
    Setting::value("kubelet-timeout", "TIME", "How long a restarted kubelet has to come back")
        .default("2m");
const PREPARATION_WAIT: Setting = Setting::value(
    "preparation-wait",
    "TIME",
    "How long a start waits for the host's preparation, which then goes on; 200 s at most",
)
.default("3m");

/// One thing about a host that has to be right.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    ExtraModules,
    CpuPolicy,
    Isolation,
}

#[derive(Debug, Clone)]
pub struct PreparationSettings {
    pub cpu_topology: bool,
    /// In the order in which they are made right.
    pub topics: Vec<Topic>,
    pub(super) reserved: CpuList,
    /// Whether one of the topics is OpenShift's to make right.
    pub uses_machine_pool: bool,
    pub(super) inherited_role: Option<String>,
    pub(super) parallel_adds: NonZeroU32,
    pub kubelet_units: Vec<String>,
    pub kubelet_timeout: Duration,
    pub(super) wait: Duration,
}

impl Settings for PreparationSettings {
    fn read(sources: &mut Sources) -> Self {
        let [cpu_topology, skips_kubelet, isolates_cores, is_ubuntu, is_openshift] =
            [&CPU_TOPOLOGY, &SKIP_KUBELET_CONFIGURATION, &CORE_ISOLATION, &UBUNTU_HOST, &OPENSHIFT]
                .map(|setting| sources.get::<bool>(setting));
        let of_cpus = match cpu_topology {
            true => (!skips_kubelet).then_some(Topic::CpuPolicy),
            false => isolates_cores.then_some(Topic::Isolation),
        };
        let units: Vec<Unit> = sources.get(&KUBELET_UNITS);
        Self {
            cpu_topology,
            topics: is_ubuntu.then_some(Topic::ExtraModules).into_iter().chain(of_cpus).collect(),
            reserved: sources.get(&RESERVED_SYSTEM_CPUS),
            uses_machine_pool: is_openshift && of_cpus.is_some(),
            inherited_role: sources.optional(&OPENSHIFT_MCP).map(|Role(name)| name),
            parallel_adds: sources.get::<NodeCount>(&MAX_PARALLEL_NODE_ADDS).0,
            kubelet_units: units.into_iter().map(|it| it.0).collect(),
            kubelet_timeout: sources.get(&KUBELET_TIMEOUT),
            wait: sources.get(&PREPARATION_WAIT),
        }
    }
}

struct Unit(String);

impl Parse for Unit {
    fn parse(text: &str) -> Result<Self, String> {
        (text.ends_with(".service") && !text.starts_with('-'))
            .then(|| Self(text.to_owned()))
            .ok_or("expected a name that ends in .service".into())
    }
}

/// A selector with a value that no label can have would degrade the pool.
struct Role(String);

impl Parse for Role {
    fn parse(text: &str) -> Result<Self, String> {
        let name = NodeName::parse(text).ok().filter(|NodeName(name)| name.len() <= 63);
        (name.map(|NodeName(name)| Self(name))).ok_or(
            "expected a pool's name: up to 63 lowercase letters, digits, dashes and dots".into(),
        )
    }
}

struct NodeCount(NonZeroU32);

impl Parse for NodeCount {
    fn parse(text: &str) -> Result<Self, String> {
        let count = text.trim().parse::<NonZeroU32>().ok();
        (count.filter(|count| i32::try_from(count.get()).is_ok()).map(Self))
            .ok_or("expected a whole number above 0".into())
    }

    #[cfg(test)]
    fn schema() -> serde_json::Value {
        usize::schema()
    }
}
