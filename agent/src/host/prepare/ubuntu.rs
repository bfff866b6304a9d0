//! Ubuntu's cloud kernels keep two modules that simplyblock needs in a package of their own.

use anyhow::ensure;
use probes::modules::{self, LoadFailures, Modules, State};
use probes::{Host, distribution};

use super::Obstacle;
use super::systemd::{Command, Systemd};
use crate::base::tasks::blocking;

const MODULES: [&str; 2] = ["nvme_tcp", "uio_pci_generic"];
/// Without the second, needrestart would restart services after the installation.
const UNATTENDED: [&str; 2] = ["DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1"];
const WAIT_FOR_OTHERS: &str = "-oDPkg::Lock::Timeout=600";

pub enum ExtraModules {
    Present,
    /// No package would bring them: the host is no Ubuntu, or has it. As in simplyblock, a start goes on.
    NotOffered(String),
    Missing(Installation),
}

pub struct Installation {
    pub summary: String,
    pub package: String,
    apt_get: Command,
}

pub fn observe(host: &Host) -> Result<ExtraModules, Obstacle> {
    let (whole, failures) = (host.whole()?, LoadFailures::new());
    let all = Modules::read(&whole, &failures);
    let mut lacking = Vec::from(MODULES.map(|name| all.get(name)));
    lacking.retain(|it| matches!(it.state, State::Absent | State::Unknown));
    if lacking.is_empty() {
        return Ok(ExtraModules::Present);
    }
    let summary = Vec::from_iter(lacking.iter().map(ToString::to_string)).join(" and ");
    let by_hand = "install linux-modules-extra for the running kernel, or unset UBUNTU_HOST";
    let unknown = |cause: &str| Obstacle::unknown(cause, by_hand);
    let id = distribution::id(&whole)?.ok_or_else(|| unknown("the host has no os-release"))?;
    if id != "ubuntu" {
        return Ok(ExtraModules::NotOffered(format!(
            "{summary}, and the host runs {id}, not Ubuntu"
        )));
    }
    let release = modules::kernel_release(host).map_err(|cause| unknown(&cause))?;
    let package = format!("linux-modules-extra-{release}");
    if distribution::has_debian_package(&whole, &package)? {
        return Ok(ExtraModules::NotOffered(format!("{summary}, though {package} is installed")));
    }
    if lacking.iter().all(|it| it.state == State::Unknown) {
        return Err(unknown(&summary));
    }
    let apt_get = Command::find(&whole, "apt-get")?
        .ok_or_else(|| Obstacle::new(format!("{summary}, and the host has no apt-get"), by_hand))?;
    Ok(ExtraModules::Missing(Installation { summary, package, apt_get }))
}

impl Installation {
    pub async fn apply(&self, host: &Host) -> anyhow::Result<()> {
        let (systemd, package) = (Systemd::connect(host).await?, &self.package);
        let install =
            self.apt_get.with(&["install", "-y", "--no-remove", WAIT_FOR_OTHERS, package]);
        if let Err(error) = systemd.run(&install, &UNATTENDED).await {
            // A fresh image has no lists of packages, and an old one has stale lists.
            tracing::info!("trying again with new lists of packages: {error:#}");
            if let Err(error) = systemd.run(&self.apt_get.with(&["update"]), &UNATTENDED).await {
                tracing::warn!("{error:#}");
            }
            systemd.run(&install, &UNATTENDED).await?;
        }
        let host = host.clone();
        let is_missing =
            matches!(blocking(move || observe(&host)).await?, ExtraModules::Missing(_));
        ensure!(!is_missing, "apt-get succeeded, but {package} is not installed");
        Ok(())
    }
}
