//! What may be started, and how its pod differs from the usual one.

use std::path::PathBuf;

use probes::memory::Hugepages;

use super::log_shipper::ShipperSettings;
use super::sidecar::SidecarSettings;
use crate::base::names::DnsLabel;
use crate::base::settings::{Parse, Setting, Settings, Sources};
use crate::host::capabilities::LOAD_MODULES;
use crate::lifecycle::Launch;
use crate::parse_words;
use crate::runtimes::images::AllowedImages;
use crate::runtimes::preparation::PreparationSettings;

const ALLOWED_NAMESPACES: Setting = Setting::value(
    "allowed-namespaces",
    "LIST",
    "Namespaces in which SPDK pods may be started; by default any",
);
const PULL_POLICY: Setting =
    Setting::value("pod-pull-policy", "POLICY", "For SPDK's image: Always, IfNotPresent or Never")
        .default("Always");
const HUGEPAGES: Setting = Setting::value(
    "pod-hugepages",
    "SIZE",
    "Hugepages that an SPDK pod asks for, instead of its memory plus 512 MiB; with 0, none are reserved",
);
const SERVICE_ACCOUNT: Setting =
    Setting::value("pod-service-account", "NAME", "Service account of SPDK pods")
        .default("simplyblock-storage-node-sa");
const HOST_RUN_DIR: Setting = Setting::value(
    "host-run-dir",
    "DIR",
    "The host's path of --run-dir, if the agent's container has it elsewhere",
);
const HOST_STATE_DIR: Setting = Setting::value(
    "host-state-dir",
    "DIR",
    "The host's path of --state-dir, if the agent's container has it elsewhere",
);
const RESTART_KUBELET: Setting = Setting::switch(
    "restart-kubelet",
    "Restart the kubelet through systemd when it has to learn of new hugepages",
);

#[derive(Debug, Clone)]
pub struct PodSettings {
    allowed_images: AllowedImages,
    allowed_namespaces: Option<Vec<String>>,
    pub pull_policy: &'static str,
    hugepage_bytes: Option<u64>,
    pub service_account: String,
    pub sidecar: SidecarSettings,
    pub log_shipper: ShipperSettings,
    pub host_run_dir: Option<PathBuf>,
    pub host_state_dir: Option<PathBuf>,
    /// For new hugepages.
    pub may_restart_kubelet: bool,
    pub preparation: PreparationSettings,
    pub cpu_topology: bool,
    /// The control plane partitions drives through nbd, so only an explicit "no" turns this off.
    pub loads_nbd: bool,
}

impl Settings for PodSettings {
    fn read(sources: &mut Sources) -> Self {
        let namespaces: Option<Vec<DnsLabel>> = sources.optional(&ALLOWED_NAMESPACES);
        let preparation = PreparationSettings::read(sources);
        Self {
            allowed_images: AllowedImages::read(sources),
            allowed_namespaces: namespaces.map(|all| all.into_iter().map(|it| it.0).collect()),
            pull_policy: sources.get::<PullPolicy>(&PULL_POLICY).0,
            hugepage_bytes: sources.optional(&HUGEPAGES).map(|WholePages(bytes)| bytes),
            service_account: sources.get::<DnsLabel>(&SERVICE_ACCOUNT).0,
            sidecar: SidecarSettings::read(sources),
            log_shipper: ShipperSettings::read(sources),
            host_run_dir: sources.optional(&HOST_RUN_DIR).map(|Absolute(path)| path),
            host_state_dir: sources.optional(&HOST_STATE_DIR).map(|Absolute(path)| path),
            may_restart_kubelet: sources.get(&RESTART_KUBELET),
            cpu_topology: preparation.cpu_topology,
            preparation,
            loads_nbd: sources.optional(&LOAD_MODULES).unwrap_or(true),
        }
    }
}

impl PodSettings {
    /// Says why `launch` may not be started, if the settings forbid it.
    pub(super) fn permit(&self, launch: &Launch) -> Result<(), String> {
        let Launch { image, namespace, .. } = launch;
        self.allowed_images.permit(image)?;
        if self.allowed_namespaces.as_ref().is_some_and(|allowed| !allowed.contains(namespace)) {
            return Err(format!("the namespace {namespace} is not among --allowed-namespaces"));
        }
        Ok(())
    }

    /// The bytes of hugepages that the pod of `launch` asks for.
    pub fn hugepage_bytes(&self, launch: &Launch) -> u64 {
        self.hugepage_bytes.unwrap_or_else(|| launch.hugepage_bytes())
    }
}

struct PullPolicy(&'static str);

parse_words!(PullPolicy {
    "always" => PullPolicy("Always"),
    "ifnotpresent" => PullPolicy("IfNotPresent"),
    "never" => PullPolicy("Never"),
});

struct WholePages(u64);

impl Parse for WholePages {
    fn parse(text: &str) -> Result<Self, String> {
        let bytes = parse_size::parse_size(text.trim()).ok();
        (bytes.filter(|bytes| bytes.is_multiple_of(Hugepages::PAGE_SIZE)).map(Self))
            .ok_or("expected a multiple of 2 MiB, such as 0 or 4Gi".into())
    }
}

struct Absolute(PathBuf);

impl Parse for Absolute {
    fn parse(text: &str) -> Result<Self, String> {
        text.starts_with('/').then(|| Self(text.into())).ok_or("expected an absolute path".into())
    }
}
