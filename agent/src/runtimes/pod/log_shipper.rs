//! The pod that sends an SPDK pod's log to a control plane outside our cluster.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, VolumeMount};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use super::blueprint::Blueprint;
use super::parts::{host_folder, map, mounted, pinned_to, variable};
use crate::base::settings::{Setting, Settings, Sources};

const IMAGE: Setting = Setting::value(
    "log-shipper-image",
    "IMAGE",
    "Sends an SPDK pod's log to a control plane that runs under Docker",
)
.default("fluent/fluentd-kubernetes-daemonset:v1.17.1-debian-graylog-1.2");
const GELF_PORT: &str = "12202";
/// A line of the container runtime's log: time, stream, an optional tag, and the text.
const LINE_FORMAT: &str =
    r"/^(?<time>\S+) (?<stream>stdout|stderr) (?:(?<logtag>[FP]) )?(?<log>.*)$/";

#[derive(Debug, Clone)]
pub struct ShipperSettings {
    image: String,
    /// With one it adds the pod's labels to each line. Our own chart lets no pod of ours have one.
    has_token: bool,
}

impl Settings for ShipperSettings {
    fn read(sources: &mut Sources) -> Self {
        Self { image: sources.get(&IMAGE), has_token: sources.is_hosted() }
    }
}

/// simplyblock's own node API knows it by this name too.
pub fn name(port: u16, cluster: &str) -> String {
    format!("simplyblock-fluentd-{port}-{cluster}")
}

/// The shipper for `spdk`, if its start asks for one. It goes when that pod goes.
pub fn pod(blueprint: &Blueprint, spdk: &Pod, node: &str) -> Option<Pod> {
    let Blueprint { launch, settings, .. } = blueprint;
    let logs = format!("/var/log/pods/{}_{}_*/*/*.log", launch.namespace, spdk.name_any());
    let mut env = vec![
        variable("K8S_NODE_NAME", node),
        variable("FLUENT_GRAYLOG_HOST", launch.log_target?.to_string()),
        variable("FLUENT_GRAYLOG_PORT", GELF_PORT),
        variable("FLUENT_GRAYLOG_PROTOCOL", "tcp"),
        variable("FLUENTD_SYSTEMD_CONF", "disable"),
        variable("FLUENT_CONTAINER_TAIL_PATH", logs),
        variable("FLUENT_CONTAINER_TAIL_PARSER_TYPE", LINE_FORMAT),
    ];
    let ShipperSettings { image, has_token } = settings.log_shipper.clone();
    env.extend((!has_token).then(|| variable("FLUENT_FILTER_KUBERNETES_URL", "")));
    // It keeps its place in each file under /var/log.
    let (var_log, var_log_mount) = mounted("var-log", "/var/log", host_folder("/var/log", false));
    let (pods, pods_mount) = mounted("pods", "/var/log/pods", host_folder("/var/log/pods", false));
    let container = Container {
        name: "fluentd".into(),
        image: Some(image),
        image_pull_policy: Some(settings.pull_policy.into()),
        env: Some(env),
        volume_mounts: Some(vec![
            var_log_mount,
            VolumeMount { read_only: Some(true), ..pods_mount },
        ]),
        ..Container::default()
    };
    let metadata = ObjectMeta {
        name: Some(name(launch.port(), &launch.cluster)),
        namespace: Some(launch.namespace.clone()),
        labels: map([("app", &format!("simplyblock-fluentd-app-{}", launch.port()))]),
        owner_references: spdk.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let spec = PodSpec {
        restart_policy: Some("Always".into()),
        service_account_name: Some(settings.service_account.clone()),
        automount_service_account_token: Some(has_token),
        volumes: Some(vec![var_log, pods]),
        containers: vec![container],
        ..pinned_to(node)
    };
    Some(Pod { metadata, spec: Some(spec), status: None })
}
