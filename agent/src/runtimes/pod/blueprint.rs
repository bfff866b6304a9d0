//! The SPDK pod. Its name, labels, container and volume names are what simplyblock's tools expect.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, EnvVar, ExecAction, HostPathVolumeSource, Lifecycle,
    LifecycleHandler, Pod, PodSpec, ResourceRequirements, SecurityContext, Toleration, Volume,
    VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;

use super::PodSettings;
use super::{
    GRACE_SECONDS, HOSTNAME_LABEL, HUGEPAGES, NAME_PREFIX, SPDK_CONTAINER, START_ID_ANNOTATION,
};
use crate::lifecycle::Launch;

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
}

impl Blueprint {
    pub(super) fn pod(&self, node: &str) -> Pod {
        let port = self.launch.port();
        let tolerate = |effect: &str| Toleration {
            effect: Some(effect.into()),
            operator: Some("Exists".into()),
            ..Toleration::default()
        };
        let (volumes, mounts) = self.volumes().into_iter().unzip();
        let metadata = ObjectMeta {
            name: Some(format!("{NAME_PREFIX}{port}-{}", self.launch.cluster)),
            namespace: Some(self.launch.namespace.clone()),
            labels: map([
                ("app", &format!("spdk-app-{port}")),
                ("role", "simplyblock-storage-node"),
            ]),
            annotations: map([
                ("log-collector/enabled", "true"),
                (START_ID_ANNOTATION, &self.start_id),
            ]),
            ..ObjectMeta::default()
        };
        let spec = PodSpec {
            // Bound from birth, so that the admission policy and our watch can go by the Node.
            node_name: Some(node.to_owned()),
            node_selector: self.hostname.as_ref().and_then(|name| map([(HOSTNAME_LABEL, name)])),
            restart_policy: Some("Never".into()),
            termination_grace_period_seconds: Some(GRACE_SECONDS.into()),
            host_network: Some(true),
            dns_policy: Some("ClusterFirstWithHostNet".into()),
            service_account_name: Some(self.settings.service_account.clone()),
            // That account may start pods on any Node.
            automount_service_account_token: Some(false),
            tolerations: Some(vec![tolerate("NoSchedule"), tolerate("NoExecute")]),
            volumes: Some(volumes),
            containers: vec![self.container(mounts)],
            ..PodSpec::default()
        };
        Pod { metadata, spec: Some(spec), status: None }
    }

    fn container(&self, mounts: Vec<VolumeMount>) -> Container {
        let cores = self.launch.cores.iter().map(|(index, cpu)| format!("{index}@{cpu}"));
        let (cores, memory) = (cores.collect::<Vec<_>>().join(","), self.launch.spdk_bytes / MIB);
        let words = |words: &[&str]| Some(words.iter().map(ToString::to_string).collect());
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
            security_context: Some(SecurityContext {
                privileged: Some(true),
                run_as_user: Some(0),
                ..SecurityContext::default()
            }),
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
        .map(|(name, value)| EnvVar { name: name.into(), value: Some(value), value_from: None })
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
        let host = |path: &Path, is_ours: bool| Volume {
            host_path: Some(HostPathVolumeSource {
                path: path.to_string_lossy().into_owned(),
                type_: is_ours.then(|| "DirectoryOrCreate".into()),
            }),
            ..Volume::default()
        };
        let system = |path: &str| host(Path::new(path), false);
        let empty = |source| Volume { empty_dir: Some(source), ..Volume::default() };
        let in_memory = EmptyDirVolumeSource {
            medium: Some("Memory".into()),
            size_limit: Some(Quantity("1Gi".into())),
        };
        let socket_mount = format!("/mnt/ramdisk/spdk_{}", self.launch.port());
        [
            ("socket-dir", "/mnt/ramdisk", empty(in_memory)),
            ("rpc-socket", &socket_mount, host(&self.socket_folder, true)),
            ("host-sys", "/sys", system("/sys")),
            ("host-modules", "/lib/modules", system("/lib/modules")),
            ("dev-vol", "/dev", system("/dev")),
            ("script-volume", "/script", empty(EmptyDirVolumeSource::default())),
            ("etc-simplyblock", "/etc/simplyblock", host(&self.state_folder, true)),
            ("var-crash", "/var/crash", host(Path::new("/var/crash"), true)),
        ]
        .map(|(name, path, volume)| {
            let mount = VolumeMount {
                name: name.into(),
                mount_path: path.into(),
                ..VolumeMount::default()
            };
            (Volume { name: name.into(), ..volume }, mount)
        })
        .into()
    }
}

fn map<const N: usize>(entries: [(&str, &str); N]) -> Option<BTreeMap<String, String>> {
    Some(entries.map(|(key, value)| (key.to_owned(), value.to_owned())).into())
}
