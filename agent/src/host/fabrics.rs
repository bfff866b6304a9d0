//! The worker's own connections to NVMe-oF subsystems. Everything here blocks.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use probes::usage::Usage;
use probes::{Host, Unreadable, block};

use super::prepare::set;
use crate::base::program;

const CONTROLLERS: &str = "/sys/class/nvme";
const CONNECT_PATIENCE: Duration = Duration::from_secs(120);

/// A connection that is there already is fine.
pub fn connect(host: &Host, target: SocketAddr, nqn: &str) -> anyhow::Result<()> {
    let wanted = [format!("traddr={}", target.ip()), format!("trsvcid={}", target.port())];
    for controller in controllers(host, nqn)? {
        let address = host.read(controller.join("address"))?.unwrap_or_default();
        if wanted.iter().all(|part| address.split(',').any(|it| it == part)) {
            return Ok(());
        }
    }
    ensure!(host.is_live(), "--host-root is a folder, so this machine is connected to nothing");
    let mut command = program::command("nvme");
    command.args(["connect", "--transport=tcp", &format!("--nqn={nqn}")]);
    program::finish(command.args(wanted.map(|part| format!("--{part}"))), CONNECT_PATIENCE)
        .map(drop)
}

/// Ends every connection to the subsystem, unless the host uses one of its namespaces.
pub fn disconnect(host: &Host, nqn: &str) -> anyhow::Result<()> {
    let (controllers, usage) = (controllers(host, nqn)?, Usage::read(host)?);
    for disk in block::disks(host)? {
        if host.read(disk.folder.join("device/subsysnqn"))?.is_some_and(|it| it == nqn)
            && let Some(reason) = usage.of_block_device(&disk.name)?
        {
            bail!("{nqn} is in use: {reason}");
        }
    }
    controllers.iter().try_for_each(|it| set(host, &it.join("delete_controller"), 1))
}

/// The folders of the subsystem's controllers, but for those on the PCI bus.
fn controllers(host: &Host, nqn: &str) -> Result<Vec<PathBuf>, Unreadable> {
    let mut found = Vec::new();
    for name in host.list(CONTROLLERS)?.unwrap_or_default() {
        let folder = Path::new(CONTROLLERS).join(name);
        if host.read(folder.join("subsysnqn"))?.is_some_and(|it| it == nqn)
            && host.read(folder.join("transport"))?.is_some_and(|it| it != "pcie")
        {
            found.push(folder);
        }
    }
    Ok(found)
}
