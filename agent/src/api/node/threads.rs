//! What SPDK's threads are doing: the evidence of a hang, taken before the control plane kills it.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::libc::{ENOENT, ESRCH};
use probes::{Host, Unreadable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Error};
use super::arguments::Number;
use super::state::RouteState;
use crate::lifecycle::evidence::{has_socket_argument, ids};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"rpc_port": 4422}))]
pub struct Instance {
    rpc_port: Number<NonZeroU16>,
}

#[derive(Serialize, JsonSchema)]
pub struct ThreadSample {
    pid: u32,
    threads: Vec<ThreadActivity>,
}

#[derive(Serialize, JsonSchema)]
struct ThreadActivity {
    tid: u32,
    comm: String,
    state: String,
    wchan: String,
    utime_delta: u64,
    stime_delta: u64,
}

#[derive(Debug, PartialEq)]
struct Thread {
    name: String,
    state: String,
    wchan: String,
    user_ticks: u64,
    system_ticks: u64,
}

pub async fn sample(state: &RouteState, instance: Instance) -> Answer<ThreadSample> {
    let port = instance.rpc_port.0.get();
    state.require_instance(port, None)?;
    let socket = state.instances.get(port).map(|instance| instance.spec.socket.clone());
    let pid = state.blocking(move |it| Ok(find(&it.host, port, socket.as_deref())?)).await?;
    let pid = pid.ok_or_else(|| {
        Error::Refused(format!("no SPDK of port {port} is visible in the host's /proc"))
    })?;

    let read = || state.blocking(move |machine| Ok(threads(&machine.host, pid)?));
    let before = read().await?;
    tokio::time::sleep(INTERVAL).await;
    let after = read().await?;
    if after.is_empty() {
        return Err(Error::Refused(format!("process {pid} has exited")));
    }
    let threads = after.into_iter().map(|(tid, now)| {
        let then = before.get(&tid).unwrap_or(&now);
        ThreadActivity {
            tid,
            utime_delta: now.user_ticks.saturating_sub(then.user_ticks),
            stime_delta: now.system_ticks.saturating_sub(then.system_ticks),
            comm: now.name,
            state: now.state,
            wchan: now.wchan,
        }
    });
    Ok(ThreadSample { pid, threads: threads.collect() })
}

/// Whoever has the socket's lock file open. It asks nothing of SPDK, which is probably hung.
///
/// The socket of a pod with its own proxy is hidden from us, and there the command line must do.
fn find(host: &Host, port: u16, socket: Option<&Path>) -> Result<Option<u32>, Unreadable> {
    let pids = ids(host, "/proc")?;
    let (mut found, mut unreadable) = (Vec::new(), None);
    let mut search = |is_spdk: &dyn Fn(u32) -> Result<bool, Unreadable>| {
        let matches = |pid: &u32| {
            unless_gone(is_spdk(*pid)).map_err(|error| unreadable = Some(error)) == Ok(true)
        };
        if found.is_empty() {
            found.extend(pids.iter().copied().filter(matches));
        }
    };
    if let Some(lock) = socket.map(lock_identity).transpose()?.flatten() {
        search(&|pid| holds(host, pid, lock));
    }
    search(&|pid| {
        let is_there = host.read_bytes(format!("/proc/{pid}/cmdline"))?.is_some();
        Ok(is_there && has_socket_argument(host, pid, port))
    });
    if let Some(error) = unreadable.filter(|_| found.is_empty()) {
        return Err(error);
    }
    // Of SPDK and the `sudo` or shell that started it, SPDK has the most threads.
    let sized = found.into_iter().map(|pid| Ok((threads(host, pid)?.len(), pid)));
    Ok(sized.collect::<Result<Vec<_>, Unreadable>>()?.into_iter().max().map(|(_, pid)| pid))
}

fn holds(host: &Host, pid: u32, lock: (u64, u64)) -> Result<bool, Unreadable> {
    let folder = format!("/proc/{pid}/fd");
    let (descriptors, opened) = (host.list(&folder)?.unwrap_or_default(), host.path(&folder));
    for link in descriptors.into_iter().map(|name| opened.join(name)) {
        // The name comes first, since a look at any other open file could hang on a dead mount.
        let is_lock = link.read_link().and_then(|target| {
            Ok(target.extension() == Some("lock".as_ref()) && identity(&link)? == lock)
        });
        if unless_gone(is_lock.map_err(|source| Unreadable { path: link, source }))? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn lock_identity(socket: &Path) -> Result<Option<(u64, u64)>, Unreadable> {
    // Only the kernel can follow hosted mode's link to the host, so a plain path is left as it is.
    let real = if socket.is_symlink() { socket.canonicalize() } else { Ok(socket.into()) };
    let lock = real.and_then(|it| identity(&it.with_added_extension("lock")));
    unless_gone(lock.map(Some).map_err(|source| Unreadable { path: socket.into(), source }))
}

fn identity(file: &Path) -> io::Result<(u64, u64)> {
    file.metadata().map(|file| (file.dev(), file.ino()))
}

/// What has ended while we looked has nothing to show, which is no failure.
fn unless_gone<T: Default>(read: Result<T, Unreadable>) -> Result<T, Unreadable> {
    read.or_else(|error| match error.source.raw_os_error() {
        Some(ENOENT | ESRCH) => Ok(T::default()),
        _ => Err(error),
    })
}

/// A thread that ends while we look is left out.
fn threads(host: &Host, pid: u32) -> Result<BTreeMap<u32, Thread>, Unreadable> {
    let mut threads = BTreeMap::new();
    for tid in unless_gone(ids(host, &format!("/proc/{pid}/task")))? {
        let path = |name| format!("/proc/{pid}/task/{tid}/{name}");
        let Some(stat) = unless_gone(host.read(path("stat")))? else { continue };
        // The rest is evidence enough to be worth having without it.
        let wchan = host.read(path("wchan")).unwrap_or_else(|_| Some("unknown".into()));
        let thread = parse(&stat, wchan.unwrap_or_default())
            .ok_or_else(|| Unreadable::malformed(path("stat"), "it is no thread's status"))?;
        threads.insert(tid, thread);
    }
    Ok(threads)
}

/// procfs needs 37 fields, and a folder that stands in for a host may have only the first 15.
fn parse(stat: &str, wchan: String) -> Option<Thread> {
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields = Vec::from_iter(rest.split_whitespace());
    let ticks = |index: usize| fields.get(index)?.parse().ok();
    let state = fields.first()?.to_string();
    Some(Thread {
        name: name.into(),
        state,
        wchan,
        user_ticks: ticks(11)?,
        system_ticks: ticks(12)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_name_may_hold_spaces_and_brackets() {
        let stat = "7 (reactor) 0 () D 1 7 7 0 -1 4194560 90 0 0 0 1234 56 0 0 20 0 3 0 100";
        let thread = parse(stat, "io_schedule".into()).unwrap();
        assert_eq!((&*thread.name, &*thread.state), ("reactor) 0 (", "D"));
        assert_eq!((thread.user_ticks, thread.system_ticks), (1234, 56));
        assert_eq!(parse("7 (reactor) D 1", String::new()), None);
    }
}
