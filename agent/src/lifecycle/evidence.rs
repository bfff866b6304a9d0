//! An instance's processes in the host's /proc. They show before SPDK has its lock, and also
//! where a pod keeps the lock to itself.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use probes::{Host, Unreadable};
use tokio::time::timeout;

use super::{Error, Pods, blocking};

/// A look at a process waits while that process hangs with its memory locked.
const SEARCH_TIME: Duration = Duration::from_secs(8);

impl Pods {
    /// A process of the SPDK container on `port`. A static instance has no such container.
    pub(super) async fn process_on(&self, port: u16) -> Result<Option<u32>, Error> {
        if self.roster.is_static(port) {
            return Ok(None);
        }
        let host = self.host.host.clone();
        let search =
            blocking(move || find(&host, port).map_err(|error| Error::Fault(error.to_string())));
        let late = |_| Err(Error::Fault(format!("reading /proc took over {SEARCH_TIME:?}")));
        timeout(SEARCH_TIME, search).await.unwrap_or_else(late)
    }

    /// The port of our instance that serves the nbd device `name`, if /proc shows one. It blocks.
    pub fn exporter_of(&self, name: &str) -> Result<Option<u16>, Unreadable> {
        let host = &self.host.host;
        let Some(server) = host.value(format!("/sys/block/{name}/pid"))? else { return Ok(None) };
        let mut ports = self.roster.records().into_iter().map(|record| record.launch.port());
        Ok(ports.find(|port| is_of_instance(host, server, *port)))
    }
}

fn find(host: &Host, port: u16) -> Result<Option<u32>, Unreadable> {
    Ok(ids(host, "/proc")?.into_iter().find(|pid| is_of_instance(host, *pid, port)))
}

fn is_of_instance(host: &Host, pid: u32, port: u16) -> bool {
    has_socket_argument(host, pid, port) || has_spdk_variables(host, pid, port)
}

/// The ids of the processes or threads in a folder of /proc.
pub fn ids(host: &Host, folder: &str) -> Result<Vec<u32>, Unreadable> {
    Ok(host.list(folder)?.iter().flatten().filter_map(|name| name.parse().ok()).collect())
}

/// Whether the command line names the socket of `port`, as SPDK's does.
pub fn has_socket_argument(host: &Host, pid: u32, port: u16) -> bool {
    let socket = format!("/spdk_{port}/spdk.sock");
    let line = host.read(format!("/proc/{pid}/cmdline")).ok().flatten().unwrap_or_default();
    // That flag is an agent's, perhaps our own.
    !line.contains("--spdk-socket") && line.split('\0').any(|word| word.ends_with(&socket))
}

/// This finds the launcher too. A proxy has the port, but no drives.
///
/// An environment may hold secrets, so each entry is only compared, and none is kept.
fn has_spdk_variables(host: &Host, pid: u32, port: u16) -> bool {
    let Ok(file) = File::open(host.path(format!("/proc/{pid}/environ"))) else { return false };
    let (port, mut has_port, mut has_drives) = (format!("RPC_PORT={port}"), false, false);
    for entry in BufReader::new(file).split(0).map_while(Result::ok) {
        has_port |= entry == port.as_bytes();
        has_drives |= entry.starts_with(b"SSD_PCIE=");
    }
    has_port && has_drives
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn spdk_and_its_launcher_are_found_but_no_proxy() {
        let root = tempfile::tempdir().unwrap();
        for (pid, file, text) in [
            (1, "cmdline", "bdts\0-r\0/mnt/ramdisk/spdk_4420/spdk.sock\0"),
            (2, "environ", "SSD_PCIE=none\0HOME=/root\0RPC_PORT=4422\0"),
            (3, "environ", "RPC_PORT=4424\0OLD_SSD_PCIE=none\0"),
            (4, "cmdline", "spdk-agent\0--spdk-socket\0/run/spdk_4424/spdk.sock\0"),
        ] {
            let folder = root.path().join(format!("proc/{pid}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(file), text).unwrap();
        }
        let found = [4420, 4422, 4424, 442].map(|it| find(&Host::new(root.path()), it).unwrap());
        assert_eq!(found, [Some(1), Some(2), None, None]);
    }
}
