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
    /// No package can bring them, and as in simplyblock, a start goes on.
    NotOffered(String),
    Missing(Installation),
}

pub struct Installation {
    pub summary: String,
    pub package: String,
    /// The host has `nvme_tcp`. Some kernels have the other in no package, and vfio does without it.
    pub is_optional: bool,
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
    let is_optional = lacking.iter().all(|it| it.name != MODULES[0]);
    let is_known = lacking.iter().any(|it| it.state == State::Absent);
    match plan(host, &whole, &summary, is_known) {
        Ok(ExtraModules::Missing(it)) => {
            Ok(ExtraModules::Missing(Installation { is_optional, ..it }))
        }
        Err(obstacle) if is_optional => Ok(ExtraModules::NotOffered(obstacle.problem)),
        other => other,
    }
}

fn plan(
    host: &Host,
    whole: &Host,
    summary: &str,
    is_known: bool,
) -> Result<ExtraModules, Obstacle> {
    let by_hand = "install linux-modules-extra for the running kernel, or unset UBUNTU_HOST";
    let unknown = |cause: &str| Obstacle::unknown(format!("{summary}, and {cause}"), by_hand);
    let id = distribution::id(whole)?.ok_or_else(|| unknown("the host has no os-release"))?;
    if id != "ubuntu" {
        return Ok(ExtraModules::NotOffered(format!(
            "{summary}, and the host runs {id}, not Ubuntu"
        )));
    }
    let release = modules::kernel_release(host).map_err(|cause| unknown(&cause))?;
    let package = format!("linux-modules-extra-{release}");
    if distribution::has_debian_package(whole, &package)? {
        return Ok(ExtraModules::NotOffered(format!("{summary}, though {package} is installed")));
    }
    if !is_known {
        return Err(Obstacle::unknown(summary, by_hand));
    }
    let apt_get = Command::find(whole, "apt-get")?
        .ok_or_else(|| Obstacle::new(format!("{summary}, and the host has no apt-get"), by_hand))?;
    let summary = summary.to_owned();
    Ok(ExtraModules::Missing(Installation { summary, package, is_optional: false, apt_get }))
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
