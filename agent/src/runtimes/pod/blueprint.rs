//! The SPDK pod. Its name, labels, container and volume names are what simplyblock's tools expect.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, ExecAction, Lifecycle, LifecycleHandler, Pod, PodSpec,
    ResourceRequirements, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;

use super::parts::{host_folder, map, mounted, pinned_to, privileged, variable, words};
use super::sidecar::Sidecar;
use super::{
    GRACE_SECONDS, HOSTNAME_LABEL, HUGEPAGES, NAME_PREFIX, PodSettings, SPDK_CONTAINER,
    START_ID_ANNOTATION,
};
use crate::lifecycle::Launch;

pub const SOCKET_VOLUME: &str = "rpc-socket";
/// The launcher's arguments come as the script's, so no value is ever part of its text.
const SCRIPT: &str =
    r#"[ -e /dev/fd ] || ln -s /proc/self/fd /dev/fd; /root/scripts/run_distr_with_ssd.sh "$@""#;
/// A hook that fails would kill the container.
const POST_START: &str = "modprobe nbd || true";
const MIB: u64 = 1 << 20;

/// All that goes into a pod.
pub struct Blueprint {
    pub launch: Launch,
    pub start_id: String,
    pub settings: Arc<PodSettings>,
    /// The Node's host name label.
    pub hostname: Option<String>,
    /// As the host sees it.
    pub socket_folder: PathBuf,
    /// As the host sees it.
    pub state_folder: PathBuf,
    pub sidecar: Option<Sidecar>,
}

impl Blueprint {
    pub(super) fn pod(&self, node: &str) -> Pod {
        let port = self.launch.port();
        let (mut volumes, mounts): (Vec<_>, _) = self.volumes().into_iter().unzip();
        let mut containers = vec![self.container(mounts)];
        if let Some(sidecar) = &self.sidecar {
            let (container, its_volumes) = sidecar.container(self);
            containers.push(container);
            volumes.extend(its_volumes);
        }
        let mut annotations = BTreeMap::from([(START_ID_ANNOTATION.into(), self.start_id.clone())]);
        if self.launch.log_target.is_none() {
            annotations.insert("log-collector/enabled".into(), "true".into());
        }
        let metadata = ObjectMeta {
            name: Some(format!("{NAME_PREFIX}{port}-{}", self.launch.cluster)),
            namespace: Some(self.launch.namespace.clone()),
            labels: map([
                ("app", &format!("spdk-app-{port}")),
                ("role", "simplyblock-storage-node"),
            ]),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        let spec = PodSpec {
            node_selector: self.hostname.as_ref().and_then(|name| map([(HOSTNAME_LABEL, name)])),
            termination_grace_period_seconds: Some(GRACE_SECONDS.into()),
            host_network: Some(true),
            dns_policy: Some("ClusterFirstWithHostNet".into()),
            service_account_name: Some(self.settings.service_account.clone()),
            image_pull_secrets: self.sidecar.as_ref().and_then(|it| it.image.pull_secrets.clone()),
            volumes: Some(volumes),
            containers,
            ..pinned_to(node)
        };
        Pod { metadata, spec: Some(spec), status: None }
    }

    /// Where the pod has its socket's folder.
    pub(super) fn socket_mount(&self) -> String {
        format!("/mnt/ramdisk/spdk_{}", self.launch.port())
    }

    fn container(&self, mounts: Vec<VolumeMount>) -> Container {
        let cores = self.launch.cores.iter().map(|(index, cpu)| format!("{index}@{cpu}"));
        let (cores, memory) = (cores.collect::<Vec<_>>().join(","), self.launch.spdk_bytes / MIB);
        let exec = Some(ExecAction { command: words(&["/bin/sh", "-c", POST_START]) });
        Container {
            name: SPDK_CONTAINER.into(),
            image: Some(self.launch.image.clone()),
            image_pull_policy: Some(self.settings.pull_policy.into()),
            command: words(&["sh", "-c", SCRIPT, "sh", &cores, &memory.to_string()]),
            env: Some(self.environment()),
            lifecycle: self.settings.loads_nbd.then(|| Lifecycle {
                post_start: Some(LifecycleHandler { exec, ..LifecycleHandler::default() }),
                ..Lifecycle::default()
            }),
            security_context: privileged(),
            volume_mounts: Some(mounts),
            resources: Some(self.resources()),
            ..Container::default()
        }
    }

    fn environment(&self) -> Vec<EnvVar> {
        let launch = &self.launch;
        let drives = |prefix: &str| {
            launch
                .drives
                .iter()
                .map(|drive| format!("{prefix}{drive}"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let total_megabytes = launch.total_bytes.map(|bytes| (bytes / 1_000_000).to_string());
        [
            ("SSD_PCIE", if launch.drives.is_empty() { "none".into() } else { drives(" -A ") }),
            ("PCI_ALLOWED", drives("")),
            ("TOTAL_HP", total_megabytes.unwrap_or_default()),
            ("RPC_PORT", launch.port().to_string()),
            ("NSOCKET", launch.numa_node.to_string()),
            // The images of release 26.3 read this.
            ("FW_PORT", "50001".into()),
        ]
        .map(|(name, value)| variable(name, value))
        .into()
    }

    fn resources(&self) -> ResourceRequirements {
        let mebibytes = |bytes: u64| Quantity(format!("{}Mi", bytes / MIB));
        let mut requests = BTreeMap::new();
        if let bytes @ 1.. = self.settings.hugepage_bytes(&self.launch) {
            requests.insert(HUGEPAGES.into(), mebibytes(bytes));
        }
        if self.settings.cpu_topology {
            requests.insert("memory".into(), mebibytes(self.launch.memory_bytes()));
            let alignment = format!("numa-align/numa-{}", self.launch.numa_node);
            requests.insert(alignment, Quantity("1".into()));
        }
        let mut limits = requests.clone();
        limits.insert("cpu".into(), Quantity(self.launch.cores.len().to_string()));
        ResourceRequirements { limits: Some(limits), requests: Some(requests), claims: None }
    }

    fn volumes(&self) -> Vec<(Volume, VolumeMount)> {
        let empty = |source| Volume { empty_dir: Some(source), ..Volume::default() };
        let in_memory = EmptyDirVolumeSource {
            medium: Some("Memory".into()),
            size_limit: Some(Quantity("1Gi".into())),
        };
        [
            ("socket-dir", "/mnt/ramdisk", empty(in_memory)),
            (SOCKET_VOLUME, &self.socket_mount(), host_folder(&self.socket_folder, true)),
            ("host-sys", "/sys", host_folder("/sys", false)),
            ("host-modules", "/lib/modules", host_folder("/lib/modules", false)),
            ("dev-vol", "/dev", host_folder("/dev", false)),
            ("script-volume", "/script", empty(EmptyDirVolumeSource::default())),
            ("etc-simplyblock", "/etc/simplyblock", host_folder(&self.state_folder, true)),
            ("var-crash", "/var/crash", host_folder("/var/crash", true)),
        ]
        .map(|(name, path, volume)| mounted(name, path, volume))
        .into()
    }
}
