//! What SPDK's threads are doing: the evidence of a hang, taken before the control plane kills it.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use probes::{Host, Unreadable};
use serde::Deserialize;
use serde_json::json;

use super::answer::{Answer, Error};
use super::arguments::Number;
use super::worker::Worker;
use crate::pods::process::{has_socket_argument, ids};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub struct Instance {
    rpc_port: Number<NonZeroU16>,
}

#[derive(Debug, PartialEq)]
struct Thread {
    name: String,
    state: String,
    wchan: String,
    user_ticks: u64,
    system_ticks: u64,
}

pub async fn sample(worker: &Worker, instance: Instance) -> Answer {
    let port = instance.rpc_port.0.get();
    let socket = worker.instances.get(port).map(|instance| instance.spec.socket.clone());
    let pid = worker.blocking(move |it| Ok(find(&it.host, port, socket.as_deref())?)).await?;
    let pid = pid.ok_or_else(|| {
        Error::Refused(format!("no SPDK of port {port} is visible in the host's /proc"))
    })?;

    let read = || worker.blocking(move |machine| Ok(threads(&machine.host, pid)));
    let before = read().await?;
    tokio::time::sleep(INTERVAL).await;
    let after = read().await?;
    if after.is_empty() {
        return Err(Error::Refused(format!("process {pid} has exited")));
    }
    let threads = after.iter().map(|(tid, now)| {
        let then = before.get(tid).unwrap_or(now);
        json!({
            "tid": tid,
            "comm": now.name,
            "state": now.state,
            "wchan": now.wchan,
            "utime_delta": now.user_ticks.saturating_sub(then.user_ticks),
            "stime_delta": now.system_ticks.saturating_sub(then.system_ticks),
        })
    });
    Ok(json!({"pid": pid, "threads": Vec::from_iter(threads)}))
}

/// Whoever has the socket's lock file open. It asks nothing of SPDK, which is probably hung.
///
/// The socket of a pod with its own proxy is hidden from us, and there the command line must do.
fn find(host: &Host, port: u16, socket: Option<&Path>) -> Result<Option<u32>, Unreadable> {
    let pids = ids(host, "/proc")?.into_iter();
    let lock =
        socket.and_then(|it| identity(&it.canonicalize().ok()?.with_added_extension("lock")));
    let mut found =
        Vec::from_iter(pids.clone().filter(|pid| lock.is_some_and(|it| holds(host, *pid, it))));
    if found.is_empty() {
        found.extend(pids.filter(|pid| has_socket_argument(host, *pid, port)));
    }
    // Of SPDK and the `sudo` or shell that started it, SPDK has the most threads.
    Ok(found.into_iter().max_by_key(|pid| threads(host, *pid).len()))
}

fn holds(host: &Host, pid: u32, lock: (u64, u64)) -> bool {
    let descriptors = host.path(format!("/proc/{pid}/fd")).read_dir().into_iter().flatten();
    // The name comes first, since a look at any other open file could hang on a dead mount.
    let is_lock =
        |link: &Path| link.read_link().is_ok_and(|it| it.extension() == Some("lock".as_ref()));
    descriptors.flatten().map(|it| it.path()).any(|it| is_lock(&it) && identity(&it) == Some(lock))
}

fn identity(file: &Path) -> Option<(u64, u64)> {
    file.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// A thread that ends while we look is left out.
fn threads(host: &Host, pid: u32) -> BTreeMap<u32, Thread> {
    let thread = |tid| {
        let read = |name| host.read(format!("/proc/{pid}/task/{tid}/{name}")).ok().flatten();
        Some((tid, parse(&read("stat")?, read("wchan").unwrap_or_default())?))
    };
    ids(host, &format!("/proc/{pid}/task")).into_iter().flatten().filter_map(thread).collect()
}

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
