//! What the kernel can do. Each verdict rests on what the host shows, never on a version number.

mod nvme;
mod platform;
mod verdict;

use std::collections::BTreeMap;

use serde::Serialize;
pub use verdict::Verdict;

use crate::Host;
use crate::modules::{self, LoadFailures, Modules, State};

type Probe = fn(&Host, &Modules<'_>) -> Verdict;

const PROBES: [(&str, Probe); 10] = [
    ("vdo", |_, modules| Verdict::any_of([modules.get("dm-vdo"), modules.get("kvdo")])),
    ("nvme-tcp", |_, modules| nvme::transport(modules, "nvme-tcp")),
    ("nvme-rdma", |_, modules| nvme::transport(modules, "nvme-rdma")),
    ("nvme-multipath", |host, modules| nvme::multipath(host, modules).into()),
    ("nvme-auth", |host, _| nvme::authentication(host).into()),
    ("vfio-pci", |_, modules| Verdict::all_of([modules.get("vfio-pci")])),
    ("uio-pci-generic", |_, modules| Verdict::all_of([modules.get("uio-pci-generic")])),
    ("nbd", |_, modules| Verdict::all_of([modules.get("nbd")])),
    ("iommu", |host, _| platform::iommu(host).into()),
    ("hugepages", |host, _| platform::hugepages(host).into()),
];

/// The name of every capability.
pub fn names() -> impl Iterator<Item = &'static str> {
    PROBES.iter().map(|(name, _)| *name)
}

/// One look at a host. Two reports of an unchanged host are equal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// As `uname -r` prints it, if it could be read.
    pub kernel_release: Option<String>,
    /// The NQN that the host gives NVMe-oF targets, if it has one that could be read.
    pub host_nqn: Option<String>,
    /// Whether it has one, which tells a missing NQN from an unreadable one.
    pub has_host_nqn: Verdict,
    /// A verdict for each of [`names`].
    pub capabilities: BTreeMap<&'static str, Verdict>,
}

impl Report {
    /// Probes `host`, where the caller has tried in vain to load the modules in `failures`.
    pub fn read(host: &Host, failures: &LoadFailures) -> Self {
        let modules = Modules::read(host, failures);
        let (host_nqn, has_host_nqn) = nvme::host_nqn(host);
        Self {
            kernel_release: modules::kernel_release(host).ok(),
            host_nqn,
            has_host_nqn,
            capabilities: PROBES.map(|(name, probe)| (name, probe(host, &modules))).into(),
        }
    }

    /// For each capability that is missing, the next module worth loading.
    pub fn modules_to_load(&self) -> impl Iterator<Item = &str> {
        let missing = self.capabilities.values().filter(|verdict| verdict.capable != Some(true));
        missing
            .filter_map(|verdict| verdict.modules.iter().find(|it| it.state == State::Loadable))
            .map(|module| module.name.as_str())
    }
}
