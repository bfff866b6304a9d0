//! Our proxy as a second container of the SPDK pod, so that it outlives a roll-out of the agent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::{
    ConfigMapProjection, Container, KeyToPath, ProjectedVolumeSource, ResourceRequirements,
    SecretProjection, Volume, VolumeMount, VolumeProjection,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::blueprint::{Blueprint, SOCKET_VOLUME};
use super::parts::{host_folder, mount, mounted, privileged, variable, words};
use crate::api::proxy::ProxySettings;
use crate::base::files;
use crate::base::folders::HostSettings;
use crate::base::logging::LogSettings;
use crate::base::settings::{Setting, Settings, Sources};
use crate::base::tls::{ServerTlsSettings, TlsFiles};
use crate::instances::MarkerFolder;
use crate::k8s::client::own_pod::OwnImage;
use crate::lifecycle::{CREDENTIALS_FILE, StoredInstance, leave_credentials, socket_folder};

const RPC_SIDECAR: Setting = Setting::switch(
    "rpc-sidecar",
    "Serve a new SPDK pod's RPC port from a container of the agent's image in that pod",
);
const TLS_SECRET: Setting =
    Setting::value("sidecar-tls-secret", "NAME", "The Secret with the sidecar's certificate")
        .default("simplyblock-spdk-proxy-tls");
const TLS_PROVIDER: Setting = Setting::value(
    "tls-provider",
    "NAME",
    "Unless it is cert-manager, the sidecar's ca.crt comes from OpenShift's ConfigMap",
)
.env(&["SB_TLS_PROVIDER"]);

/// The operator reads the pod's port from the container of this name.
const CONTAINER: &str = "spdk-proxy-container";
const CREDENTIALS_MOUNT: &str = "/etc/spdk-agent";
const AUTHORITY_CONFIG_MAP: &str = "simplyblock-certificate-authority";

#[derive(Debug, Clone)]
pub struct SidecarSettings {
    pub is_wanted: bool,
    /// Those of our own settings that concern a proxy, as variables.
    inherited: Vec<(String, String)>,
    /// `None` without TLS.
    tls_secret: Option<String>,
    secret_has_authority: bool,
}

impl Settings for SidecarSettings {
    fn read(sources: &mut Sources) -> Self {
        // The sidecar has certificates of its own, in the usual place.
        let files = TlsFiles::declared();
        let inherited = (ProxySettings::declared().into_iter().chain(LogSettings::declared()))
            .filter(|setting| files.iter().all(|file| file.name != setting.name))
            .filter_map(|it| Some((it.variables().next()?, sources.find(it)?.text.ok()?)))
            .collect();
        let (secret, provider) = (sources.get(&TLS_SECRET), sources.optional(&TLS_PROVIDER));
        Self {
            is_wanted: sources.get(&RPC_SIDECAR),
            inherited,
            tls_secret: ServerTlsSettings::read(sources).serve.then_some(secret),
            secret_has_authority: provider
                .is_some_and(|name: String| name.trim().eq_ignore_ascii_case("cert-manager")),
        }
    }
}

impl SidecarSettings {
    fn tls_volume(&self) -> Option<Volume> {
        let secret = SecretProjection { name: self.tls_secret.clone()?, ..Default::default() };
        let mut sources = vec![VolumeProjection { secret: Some(secret), ..Default::default() }];
        if !self.secret_has_authority {
            let item =
                KeyToPath { key: "service-ca.crt".into(), path: "ca.crt".into(), mode: None };
            let (name, items) = (AUTHORITY_CONFIG_MAP.into(), Some(vec![item]));
            let config_map = Some(ConfigMapProjection { name, items, optional: None });
            sources.push(VolumeProjection { config_map, ..Default::default() });
        }
        let projected = ProjectedVolumeSource { sources: Some(sources), ..Default::default() };
        Some(Volume { projected: Some(projected), ..Volume::default() })
    }
}

pub struct Sidecar {
    pub image: OwnImage,
    /// As the host sees it.
    pub credentials_folder: PathBuf,
}

impl Sidecar {
    /// The container, and the volumes that only it has.
    pub fn container(&self, blueprint: &Blueprint) -> (Container, Vec<Volume>) {
        let (launch, settings) = (&blueprint.launch, &blueprint.settings.sidecar);
        let credentials = host_folder(&self.credentials_folder, true);
        let tls = settings.tls_volume().map(|it| mounted("tls", "/etc/simplyblock/tls", it));
        let own =
            [mounted("rpc-credentials", CREDENTIALS_MOUNT, credentials)].into_iter().chain(tls);
        let (volumes, mut mounts): (_, Vec<_>) = own
            .map(|(volume, mount)| (volume, VolumeMount { read_only: Some(true), ..mount }))
            .unzip();
        mounts.push(mount(SOCKET_VOLUME, &blueprint.socket_mount()));

        let mut env = vec![
            variable("SERVER_IP", launch.address.ip().to_string()),
            variable("RPC_PORT", launch.port().to_string()),
            variable("RPC_SOCK_PATH", format!("{}/spdk.sock", blueprint.socket_mount())),
            variable("SPDK_AGENT_CONFIG", format!("{CREDENTIALS_MOUNT}/{CREDENTIALS_FILE}")),
        ];
        env.extend(settings.inherited.iter().map(|(name, value)| variable(name, value)));
        let container = Container {
            name: CONTAINER.into(),
            image: Some(self.image.name.clone()),
            image_pull_policy: Some(OwnImage::PULL_POLICY.into()),
            command: words(&["spdk-agent", "proxy"]),
            env: Some(env),
            // Under SELinux, no other container may open a socket in a folder of the host.
            security_context: privileged(),
            volume_mounts: Some(mounts),
            resources: blueprint.settings.cpu_topology.then(guaranteed),
            ..Container::default()
        };
        (container, volumes)
    }
}

/// Unless every container's requests equal its limits, the pod gets no exclusive CPUs.
fn guaranteed() -> ResourceRequirements {
    let amounts = [("cpu", "1"), ("memory", "512Mi")];
    let amounts = BTreeMap::from(amounts.map(|(name, text)| (name.into(), Quantity(text.into()))));
    ResourceRequirements { limits: Some(amounts.clone()), requests: Some(amounts), claims: None }
}

/// Leaves on the host what the pod of `instance` needs, whichever node API runs by then. It blocks.
pub fn leave_files(host: &HostSettings, instance: &StoredInstance) -> anyhow::Result<()> {
    let launch = &instance.launch;
    leave_credentials(&host.run_dir, instance)?;
    MarkerFolder::clear_beside(&socket_folder(&host.run_dir, launch.port()).join("spdk.sock"))?;
    // simplyblock's own node API looks for pods in the namespace that this file names.
    files::replace(&host.state_dir.join("namespace"), launch.namespace.as_bytes(), 0o644)
}
