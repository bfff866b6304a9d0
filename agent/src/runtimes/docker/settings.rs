//! The settings of `--runtime docker`.

use super::Dockerd;
use crate::base::settings::{Setting, Settings, Sources};
use crate::lifecycle::runtime::{RUNTIME, RuntimeKind};
use crate::runtimes::images::AllowedImages;
use crate::runtimes::preparation::PreparationSettings;

const DOCKER_HOST: Setting =
    Setting::value("docker-host", "URL", "dockerd's address, with --runtime docker")
        .default("unix:///var/run/docker.sock")
        .env(&["DOCKER_HOST"]);
const DOCKER_TIMEOUT: Setting =
    Setting::value("docker-timeout", "TIME", "How long dockerd has for one answer").default("30");

#[derive(Clone)]
pub struct DockerSettings {
    pub dockerd: Dockerd,
    pub(super) allowed_images: AllowedImages,
    pub(super) preparation: PreparationSettings,
}

impl DockerSettings {
    /// `None` with another runtime, for which `DOCKER_HOST` may be anything.
    pub fn read(sources: &mut Sources) -> Option<Self> {
        let address = sources.get::<String>(&DOCKER_HOST).trim().to_owned();
        let dockerd = Dockerd { address, patience: sources.get(&DOCKER_TIMEOUT) };
        let (allowed_images, preparation) =
            (AllowedImages::read(sources), PreparationSettings::read(sources));
        if sources.get::<RuntimeKind>(&RUNTIME) != RuntimeKind::Docker {
            return None;
        }
        if !["unix:///", "tcp://"].iter().any(|scheme| dockerd.address.starts_with(scheme)) {
            sources.complain("--docker-host (DOCKER_HOST) must begin with unix:/// or tcp://");
        }
        if preparation.cpu_topology || preparation.uses_machine_pool {
            sources.complain(
                "--cpu-topology and --openshift need a kubelet, and --runtime docker has none",
            );
        }
        Some(Self { dockerd, allowed_images, preparation })
    }
}
