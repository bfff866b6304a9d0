//! What the host itself shows of an SPDK, whatever a runtime says: its socket, its lock and its
//! processes. Those show before SPDK has its lock, and also where a workload keeps the lock to itself.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use futures::future::BoxFuture;
use probes::{Host, Unreadable, processes};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::runtime::Reply;
use super::{Error, blocking};

/// A look at a process waits while that process hangs with its memory locked.
const SEARCH_TIME: Duration = Duration::from_secs(8);

/// An error means that we cannot tell.
pub trait Evidence: Send + Sync {
    /// Whether anyone listens on `socket`, be it silent.
    fn listens(&self, socket: PathBuf) -> Reply<'_, bool>;

    /// Whether `socket` refuses or is missing, and nobody holds SPDK's lock.
    fn is_provably_dead(&self, socket: PathBuf) -> BoxFuture<'_, bool>;

    /// A process of the SPDK container on `port`.
    fn process_on(&self, port: u16) -> Reply<'_, Option<u32>>;
}

impl Evidence for Host {
    fn listens(&self, socket: PathBuf) -> Reply<'_, bool> {
        Box::pin(async move {
            let Err(error) = UnixStream::connect(&socket).await else { return Ok(true) };
            match error.kind() {
                // A full backlog is a sign of life too.
                ErrorKind::WouldBlock => Ok(true),
                // No socket can have a path that is too long.
                ErrorKind::ConnectionRefused | ErrorKind::NotFound | ErrorKind::InvalidInput => {
                    Ok(false)
                }
                _ => Err(Error::Fault(format!(
                    "cannot tell whether SPDK listens on {}: {error}",
                    socket.display()
                ))),
            }
        })
    }

    fn is_provably_dead(&self, socket: PathBuf) -> BoxFuture<'_, bool> {
        Box::pin(async move { spdk_client::is_provably_dead(&socket).await })
    }

    fn process_on(&self, port: u16) -> Reply<'_, Option<u32>> {
        let host = self.clone();
        let unknown = move |cause| {
            Error::Fault(format!("cannot tell whether the SPDK on port {port} runs: {cause}"))
        };
        let search = blocking(move || find(&host, port).map_err(unknown));
        let late = |_| Err(Error::Fault(format!("reading /proc took over {SEARCH_TIME:?}")));
        Box::pin(async move { timeout(SEARCH_TIME, search).await.unwrap_or_else(late) })
    }
}

fn find(host: &Host, port: u16) -> Result<Option<u32>, Unreadable> {
    processes::find(host, |pid| is_of_instance(host, pid, port))
}

pub(super) fn is_of_instance(host: &Host, pid: u32, port: u16) -> Result<bool, Unreadable> {
    match names_socket(host, pid, port) {
        Ok(true) => Ok(true),
        by_argument => Ok(has_spdk_variables(host, pid, port)? || by_argument?),
    }
}

/// The ids of the processes or threads in a folder of /proc.
pub fn ids(host: &Host, folder: &str) -> Result<Vec<u32>, Unreadable> {
    Ok(host.list(folder)?.iter().flatten().filter_map(|name| name.parse().ok()).collect())
}

/// Whether the command line is seen to name the socket of `port`. `false` proves nothing.
pub fn has_socket_argument(host: &Host, pid: u32, port: u16) -> bool {
    matches!(names_socket(host, pid, port), Ok(true))
}

/// Whether the command line names the socket of `port`, as SPDK's does.
fn names_socket(host: &Host, pid: u32, port: u16) -> Result<bool, Unreadable> {
    let socket = format!("/spdk_{port}/spdk.sock");
    let Some(line) = host.read(format!("/proc/{pid}/cmdline"))? else { return Ok(false) };
    // That flag is an agent's, perhaps our own.
    Ok(!line.contains("--spdk-socket") && line.split('\0').any(|word| word.ends_with(&socket)))
}

/// This finds the launcher too. A proxy has the port, but no drives.
///
/// An environment may hold secrets, so each entry is only compared, and none is kept.
fn has_spdk_variables(host: &Host, pid: u32, port: u16) -> Result<bool, Unreadable> {
    let path = format!("/proc/{pid}/environ");
    let unreadable = |source| Unreadable { path: path.clone().into(), source };
    let file = match File::open(host.path(&path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        file => file.map_err(unreadable)?,
    };
    let (port, mut has_port, mut has_drives) = (format!("RPC_PORT={port}"), false, false);
    for entry in BufReader::new(file).split(0) {
        let entry = entry.map_err(unreadable)?;
        has_port |= entry == port.as_bytes();
        // Under Docker it is in lower case.
        has_drives |= entry.starts_with(b"SSD_PCIE=") || entry.starts_with(b"ssd_pcie=");
    }
    Ok(has_port && has_drives)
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
            (5, "environ", "RPC_PORT=4426\0ssd_pcie=\0"),
            (4, "cmdline", "spdk-agent\0--spdk-socket\0/run/spdk_4424/spdk.sock\0"),
        ] {
            let folder = root.path().join(format!("proc/{pid}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(file), text).unwrap();
        }
        let found =
            [4420, 4422, 4424, 4426, 442].map(|it| find(&Host::new(root.path()), it).unwrap());
        assert_eq!(found, [Some(1), Some(2), None, Some(5), None]);
    }
}
