//! A cgroup of the test's own in every hierarchy: for a kubelet to rearrange, or to cap memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::abilities::{is_root, required};
use crate::{PATIENCE, Process, Sandbox};

const ROOT: &str = "/sys/fs/cgroup";

/// Dropping it removes the groups, and any that were made in them. Drop their processes first.
#[derive(Debug)]
pub struct Cgroups {
    folders: Vec<PathBuf>,
    /// A line for each hierarchy: type, mount point and options. Empty with cgroup v2 alone.
    pub(crate) hierarchies: String,
}

impl Cgroups {
    /// Groups in which the kernel kills a process that needs more than `bytes`. That takes root.
    pub fn with_memory_cap(sandbox: &Sandbox, bytes: u64) -> Option<Self> {
        let problem = "a test under a memory cap CANNOT RUN here: it needs root";
        let groups = required(is_root(), problem).then(|| Self::create(sandbox))?;
        let mut limits = (groups.folders.iter()).flat_map(|folder| {
            ["memory.max", "memory.limit_in_bytes"].map(|file| folder.join(file))
        });
        let limit = limits.find(|file| file.exists()).expect("a memory controller");
        fs::write(limit, bytes.to_string()).expect("cap a cgroup's memory");
        Some(groups)
    }

    pub(crate) fn create(sandbox: &Sandbox) -> Self {
        let name = sandbox.path("").file_name().expect("a name").to_owned();
        let read = |path: &Path| fs::read_to_string(path).expect("read about cgroups");
        let memberships = read(Path::new("/proc/self/cgroup"));
        let mut groups = Self { folders: Vec::new(), hierarchies: String::new() };
        for mount in read(Path::new("/proc/thread-self/mounts")).lines() {
            let [_, point, kind @ ("cgroup" | "cgroup2"), options, ..] =
                mount.split(' ').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            if !point.starts_with(ROOT) {
                continue;
            }
            let own = memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                let first = controllers.split(',').next()?;
                options.split(',').any(|option| option == first).then_some(path)
            });
            // In v2, our own group has processes and so cannot hand controllers down.
            let parent = PathBuf::from(format!("{point}{}", own.unwrap_or_default()));
            let folder = parent.join(&name);
            fs::create_dir(&folder).expect("create a cgroup");
            groups.folders.push(folder.clone());
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if kind == "cgroup" && folder.join(file).exists() {
                    fs::write(folder.join(file), read(&parent.join(file))).expect("fill a cpuset");
                }
            }
            if point != ROOT {
                groups.hierarchies += &format!("{kind} {point} {options}\n");
            }
        }
        groups
    }

    /// Moves a running process in.
    pub fn admit(&self, process: &Process) {
        for door in self.doors() {
            fs::write(door, process.pid().to_string()).expect("join a cgroup");
        }
    }

    /// The files to which a process writes its id to join.
    pub(crate) fn doors(&self) -> impl Iterator<Item = PathBuf> {
        self.folders.iter().map(|folder| folder.join("cgroup.procs"))
    }
}

impl Drop for Cgroups {
    /// Their processes have been killed, but take a moment to go.
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        for folder in &self.folders {
            while !remove(folder) && Instant::now() < deadline {
                sleep(Duration::from_millis(50));
            }
            assert!(!folder.exists() || std::thread::panicking(), "{} is left", folder.display());
        }
    }
}

fn remove(group: &Path) -> bool {
    // A container that was frozen at the wrong moment could not die.
    let freezer = fs::File::options().write(true).open(group.join("freezer.state"));
    freezer.and_then(|mut file| std::io::Write::write_all(&mut file, b"THAWED")).ok();
    for entry in fs::read_dir(group).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove(&entry.path());
        }
    }
    fs::remove_dir(group).is_ok()
}
