//! Finds the process behind an SPDK's socket, by the lock that it holds beside it.
//!
//! A socket tells its peer's id only within our PID namespace. The host's `/proc/locks` has the
//! host's ids, and asks nothing of an SPDK that hangs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::stat::{major, minor};
use probes::Host;

const LOCKS: &str = "/proc/locks";

#[derive(Debug, Clone, Default)]
pub struct ProcessState {
    pub pid: u32,
    /// Of its main thread, which answers calls, such as `D (disk sleep)`.
    pub state: Option<String>,
    /// The kernel function in which that thread sleeps.
    pub waits_in: Option<String>,
}

impl ProcessState {
    /// Neither file needs the process's memory, which one that hangs may have locked.
    pub(super) fn read(host: &Host, pid: u32) -> Self {
        let read = |name| host.read(format!("/proc/{pid}/{name}")).ok().flatten();
        let status = read("status").unwrap_or_default();
        let state = status.lines().find_map(|line| line.strip_prefix("State:"));
        let waits_in = read("wchan").filter(|name| !matches!(name.as_str(), "" | "0"));
        Self { pid, state: state.map(|it| it.trim().into()), waits_in }
    }
}

/// A socket is on this machine, even where a folder stands in for the host.
pub(super) fn view(host: Option<&Host>) -> Host {
    let host = host.filter(|host| matches!(host.exists(LOCKS), Ok(true)));
    host.cloned().unwrap_or_else(|| Host::new("/"))
}

pub(super) fn lock_holder(host: &Host, socket: &Path) -> Option<u32> {
    let lock = socket.canonicalize().ok()?.with_added_extension("lock").metadata().ok()?;
    let device = format!("{:02x}:{:02x}", major(lock.dev()), minor(lock.dev()));
    holder_in(&host.read(LOCKS).ok()??, &device, lock.ino())
}

/// On btrfs and overlayfs `stat` names another device than the list, so a lone inode will do.
fn holder_in(locks: &str, device: &str, inode: u64) -> Option<u32> {
    let holder = |line: &str| {
        let [_, "FLOCK", _, "WRITE", pid, file, ..] = Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        let its_device = file.strip_suffix(&format!(":{inode}"))?;
        Some((its_device == device, pid.parse().ok().filter(|pid| *pid > 0)?))
    };
    match &Vec::from_iter(locks.lines().filter_map(holder))[..] {
        [(_, pid)] => Some(*pid),
        several => several.iter().find_map(|(is_exact, pid)| is_exact.then_some(*pid)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holder_is_told_from_waiters_and_from_locks_on_other_devices() {
        let locks = "1: FLOCK  ADVISORY  WRITE 11 00:1a:7 0 EOF\n\
                     1: -> FLOCK  ADVISORY  WRITE 12 00:1b:7 0 EOF\n\
                     2: FLOCK  ADVISORY  WRITE 13 00:1b:7 0 EOF\n\
                     3: POSIX  ADVISORY  WRITE 14 00:1b:17 0 EOF\n\
                     4: FLOCK  ADVISORY  WRITE 15 00:2c:17 0 EOF";
        let files = [("00:1b", 7), ("00:1c", 7), ("00:1b", 17), ("00:1b", 8)];
        let holders = files.map(|(device, inode)| holder_in(locks, device, inode));
        assert_eq!(holders, [Some(13), None, Some(15), None]);
    }
}
