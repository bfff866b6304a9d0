//! The host's kubelet, as its process shows it.

use std::path::{Path, PathBuf};

use crate::{Host, Unreadable, processes};

/// k3s has its kubelet built in, and renames itself after its role.
const K3S_COMMANDS: [&str; 3] = ["k3s", "k3s-agent", "k3s-server"];

/// A process that is a kubelet, or has one inside.
#[derive(Debug, Clone)]
pub struct Kubelet {
    /// Its id on the host.
    pub pid: u32,
    /// When it started, in clock ticks since the boot. With the id, that names one process.
    pub started: u64,
    /// Whether it is k3s, whose arguments are not a kubelet's.
    pub is_k3s: bool,
    /// Its arguments, without the program.
    pub arguments: Vec<String>,
    /// The systemd service in whose cgroup it runs.
    pub unit: Option<String>,
    /// Where its relative paths start.
    pub working_folder: PathBuf,
    /// The files as it sees them, which in a container are not the host's.
    pub files: Host,
    parent: Option<u32>,
}

impl Kubelet {
    /// The kubelet, if one runs. Those of a cluster that is nested in a pod do not count.
    pub fn find(host: &Host) -> Result<Option<Self>, Unreadable> {
        let mut found = Vec::new();
        processes::find(host, |pid| {
            found.extend(Self::of_process(host, pid)?);
            Ok(false)
        })?;
        // A child bears its parent's name until it runs its own program.
        let pids = Vec::from_iter(found.iter().map(|it| it.pid));
        found.retain(|it| it.parent.is_none_or(|parent| !pids.contains(&parent)));
        // k3s is also its own kubectl.
        found.retain(|it| !it.is_k3s || it.unit.is_some() || pids.len() == 1);
        if let [first, second, ..] = &found[..] {
            let cause = format!("processes {} and {} are both kubelets", first.pid, second.pid);
            return Err(Unreadable::malformed("/proc", cause));
        }
        Ok(found.pop())
    }

    fn of_process(host: &Host, pid: u32) -> Result<Option<Self>, Unreadable> {
        let read = |name| Ok(host.read(format!("/proc/{pid}/{name}"))?.unwrap_or_default());
        let command: String = read("comm")?;
        let is_k3s = K3S_COMMANDS.contains(&&*command);
        if command != "kubelet" && !is_k3s {
            return Ok(None);
        }
        let namespace = |pid: u32| host.link_name(format!("/proc/{pid}/ns/pid"));
        // Not through the host, which would copy it into a support bundle: k3s's may have a token.
        let (folder, path) = (host.path(format!("/proc/{pid}")), format!("/proc/{pid}/cmdline"));
        let cmdline = std::fs::read(folder.join("cmdline"))
            .map_err(|source| Unreadable { path: path.into(), source })?;
        let cmdline = String::from_utf8_lossy(&cmdline);
        // A zombie has no arguments.
        if cmdline.is_empty() || namespace(pid)? != namespace(1)? {
            return Ok(None);
        }
        let (stat, cgroups): (String, String) = (read("stat")?, read("cgroup")?);
        // By the numbers of proc(5), in which the name is the second.
        let stat = |number: usize| stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3);
        let groups = cgroups.lines().filter_map(|line| line.rsplit('/').next());
        let cwd = folder.join("cwd").read_link().unwrap_or_default();
        Ok(Some(Self {
            pid,
            started: stat(22).and_then(|ticks| ticks.parse().ok()).unwrap_or(0),
            is_k3s,
            arguments: cmdline.split_terminator('\0').skip(1).map(str::to_owned).collect(),
            unit: groups.rev().find(|name| name.ends_with(".service")).map(str::to_owned),
            working_folder: Path::new("/").join(host.as_host_sees(cwd)),
            files: if host.is_live() { host.as_seen_by(pid) } else { host.clone() },
            parent: stat(4).and_then(|parent| parent.parse().ok()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::bundle::Bundle;

    #[test]
    fn its_arguments_stay_out_of_a_support_bundle() {
        let (root, saved) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let folder = root.path().join("proc/7");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("comm"), "k3s-agent\n").unwrap();
        fs::write(folder.join("cmdline"), "k3s\0--token\0SECRET\0").unwrap();
        let (bundle, host) = Bundle::record(&Host::new(root.path()));
        assert_eq!(Kubelet::find(&host).unwrap().unwrap().arguments, ["--token", "SECRET"]);

        bundle.save(saved.path()).unwrap();
        let has = |name| saved.path().join("proc/7").join(name).exists();
        assert!(has("comm") && !has("cmdline"));
    }
}
