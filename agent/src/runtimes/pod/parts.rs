//! Small pieces of the pods that we make.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::core::v1::{
    EnvVar, HostPathVolumeSource, PodSpec, SecurityContext, Toleration, Volume, VolumeMount,
};

/// A pod that runs once on `node`, whatever its taints.
pub fn pinned_to(node: &str) -> PodSpec {
    let tolerate = |effect: &str| Toleration {
        effect: Some(effect.into()),
        operator: Some("Exists".into()),
        ..Toleration::default()
    };
    PodSpec {
        // Bound from birth, so that the admission policy and our watch can go by the Node.
        node_name: Some(node.to_owned()),
        restart_policy: Some("Never".into()),
        // Its account may start pods on any Node.
        automount_service_account_token: Some(false),
        tolerations: Some(vec![tolerate("NoSchedule"), tolerate("NoExecute")]),
        ..PodSpec::default()
    }
}

pub fn privileged() -> Option<SecurityContext> {
    Some(SecurityContext { privileged: Some(true), run_as_user: Some(0), ..Default::default() })
}

/// A folder of the host. One that `is_ours` is made if need be.
pub fn host_folder(path: impl AsRef<Path>, is_ours: bool) -> Volume {
    let source = HostPathVolumeSource {
        path: path.as_ref().to_string_lossy().into_owned(),
        type_: is_ours.then(|| "DirectoryOrCreate".into()),
    };
    Volume { host_path: Some(source), ..Volume::default() }
}

/// Gives `volume` its name, and mounts it on `path`.
pub fn mounted(name: &str, path: &str, volume: Volume) -> (Volume, VolumeMount) {
    (Volume { name: name.into(), ..volume }, mount(name, path))
}

pub fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.into(), ..VolumeMount::default() }
}

pub fn variable(name: impl Into<String>, value: impl Into<String>) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.into()), value_from: None }
}

pub fn words(words: &[&str]) -> Option<Vec<String>> {
    Some(words.iter().map(ToString::to_string).collect())
}

pub fn map<const N: usize>(entries: [(&str, &str); N]) -> Option<BTreeMap<String, String>> {
    Some(entries.map(|(key, value)| (key.to_owned(), value.to_owned())).into())
}
