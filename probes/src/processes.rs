//! The host's processes, and the device nodes that they have open, mapped or mounted.
//!
//! A search answers "none" only if it has seen every process. Otherwise it fails, and says why.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};
use procfs::FromRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};

use crate::mounts::MountTable;
use crate::nodes::{FileId, Node, Reference};
use crate::{Host, Unreadable};

/// On a link in `/proc/PID/fd`, this says that the file is open for writing.
const OWNER_WRITE: u32 = 0o200;
/// The kernel gives the first PID namespace this fixed number.
const HOSTS_NAMESPACE: &str = "pid:[4026531836]";

/// A process that has a node open.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Opener {
    /// Its id on the host.
    pub pid: u32,
    /// Its command name.
    pub command: String,
    /// The node, as the process knows it.
    pub node: PathBuf,
    /// Whether it may write.
    pub writes: bool,
}

impl fmt::Display for Opener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.command.as_str() {
            "" => write!(formatter, "process {}", self.pid),
            command => write!(formatter, "process {} ({})", self.pid, command.escape_debug()),
        }
    }
}

/// The first process that passes `test`. One that exits meanwhile does not.
pub fn find(
    host: &Host,
    mut test: impl FnMut(u32) -> Result<bool, Unreadable>,
) -> Result<Option<u32>, Unreadable> {
    // First, since a container may be given the host's /proc between the two.
    let foreign = require_hosts_namespace(host).err();
    let pids = ids(host, "/proc")?;
    let mut unseen = if pids.is_empty() { Some(blind("it shows no processes")) } else { foreign };
    for pid in pids {
        match test(pid) {
            Ok(true) => return Ok(Some(pid)),
            Err(error) if !has_exited(&error.source) => unseen = unseen.or(Some(error)),
            _ => {}
        }
    }
    unseen.map_or(Ok(None), Err)
}

/// Fails if `/proc` is a container's, whose first process and mounts are not the host's.
pub(crate) fn require_hosts_namespace(host: &Host) -> Result<(), Unreadable> {
    // Only the host's own PID namespace has kernel threads.
    let is_hosts = match host.read("/proc/2/comm")? {
        Some(command) => command == "kthreadd",
        None if host.is_live() => false,
        None => host.link_name("/proc/1/ns/pid")?.is_none_or(|it| it == HOSTS_NAMESPACE),
    };
    let cause = "the host's processes and mounts are not visible there: \
                 a container needs hostPID, or the host's /proc under --host-root";
    if is_hosts { Ok(()) } else { Err(blind(cause)) }
}

/// The open nodes of every process that we can see.
#[derive(Debug)]
pub struct OpenNodes {
    host: Host,
    opened: Vec<Opened>,
    /// Each mount namespace but the host's, with a process in it.
    namespaces: Vec<(u32, MountTable)>,
    unseen: Option<Unreadable>,
    blind_spot: Option<String>,
}

// The error that it keeps is only ever read.
impl UnwindSafe for OpenNodes {}
impl RefUnwindSafe for OpenNodes {}

#[derive(Debug)]
pub(crate) struct Opened {
    pub opener: Opener,
    /// Its link in `/proc`, which goes when the file is closed.
    pub link: PathBuf,
    file: Reference,
}

impl OpenNodes {
    /// Walks `/proc`, which takes a while on a busy host.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        let (mut opened, mut namespaces, mut views) = (Vec::new(), Vec::new(), HashSet::new());
        let mut unseen = require_hosts_namespace(host).err();
        let is_real =
            statfs(&host.path("/proc")).is_ok_and(|it| it.filesystem_type() == PROC_SUPER_MAGIC);
        let mut pids = ids(host, "/proc")?;
        pids.sort_unstable();
        for pid in pids {
            let process = Process { host, pid, is_real, is_live: host.is_live() };
            let reads = [
                process.descriptors(&mut opened),
                process.mappings(&mut opened),
                process
                    .mounts(&mut views)
                    .map(|table| namespaces.extend(table.map(|it| (pid, it)))),
            ];
            let mut errors = reads.into_iter().filter_map(Result::err);
            unseen = unseen.or(errors.find(|error| !has_exited(&error.source)));
        }
        let blind_spot = unseen.as_ref().map(ToString::to_string);
        Ok(Self { host: host.clone(), opened, namespaces, unseen, blind_spot })
    }

    /// Who has the device at `node` open, by any name. Mind [`Self::blind_spot`] if nobody has.
    pub fn openers_of(&self, node: &Path) -> impl Iterator<Item = &Opener> {
        let path = Path::new("/").join(node);
        let node = Node::at(&path).with_its_file(&self.host).unwrap_or_else(|_| Node::at(path));
        self.opened.iter().filter(move |it| node.is(&it.file)).map(|it| &it.opener)
    }

    /// Why some processes may be missing.
    pub fn blind_spot(&self) -> Option<&str> {
        self.blind_spot.as_deref()
    }

    /// Fails unless every process was seen.
    pub(crate) fn require_complete(&self) -> Result<(), Unreadable> {
        self.unseen.as_ref().map_or(Ok(()), |error| Err(error.duplicate()))
    }

    pub(crate) fn opened<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Opened> {
        self.opened.iter().filter(|it| node.is(&it.file))
    }

    /// A process in whose namespace `node` is mounted, and where.
    pub(crate) fn mount_of(&self, node: &Node) -> Option<(u32, &str)> {
        let mut namespaces = self.namespaces.iter();
        namespaces.find_map(|(pid, table)| Some((*pid, table.points_of(node.clone()).next()?)))
    }
}

struct Process<'a> {
    host: &'a Host,
    pid: u32,
    /// Whether its links are the kernel's, which lead to the very file whatever they read.
    is_real: bool,
    is_live: bool,
}

impl Process<'_> {
    fn descriptors(&self, opened: &mut Vec<Opened>) -> Result<(), Unreadable> {
        let own = format!("/proc/{}", self.pid);
        if self.descriptors_in(&own, opened)? == 0 {
            // Once the first thread has exited, only the others show the process's files.
            for thread in ids(self.host, &format!("{own}/task"))? {
                self.descriptors_in(&format!("{own}/task/{thread}"), opened)?;
            }
        }
        Ok(())
    }

    /// Returns how many there are.
    fn descriptors_in(&self, task: &str, opened: &mut Vec<Opened>) -> Result<usize, Unreadable> {
        let path = format!("{task}/fd");
        let (folder, names) = (self.host.path(&path), self.host.names(&path)?);
        for name in &names {
            let link = folder.join(name);
            let mut look = || {
                let target = link.read_link()?;
                // The rest are sockets, pipes and the like.
                if target.is_absolute() || !self.is_real {
                    let writes = link.symlink_metadata()?.mode() & OWNER_WRITE != 0;
                    let file = self.file_behind(&link, &Path::new(&path).join(&target))?;
                    opened.extend(self.keep(link.clone(), target, file, writes));
                }
                Ok(())
            };
            match look() {
                Err(source) if !has_exited(&source) => {
                    return Err(Unreadable { path: Path::new(&path).join(name), source });
                }
                _ => {}
            }
        }
        Ok(names.len())
    }

    /// A shared mapping outlives the descriptor that it was made from.
    fn mappings(&self, opened: &mut Vec<Opened>) -> Result<(), Unreadable> {
        let path = format!("/proc/{}/maps", self.pid);
        let unreadable = |source| Unreadable { path: path.clone().into(), source };
        // Not through the host, which would copy it into a support bundle.
        let folder = self.host.path(format!("/proc/{}", self.pid));
        let bytes = std::fs::read(folder.join("maps")).map_err(unreadable)?;
        let text = String::from_utf8_lossy(&bytes);
        let is_shared = |line: &&str| line.split(' ').nth(1).is_some_and(|it| it.ends_with('s'));
        let shared =
            Vec::from_iter(text.lines().filter(is_shared).filter(|it| !it.contains(" /SYSV")));
        let maps = MemoryMaps::from_read(shared.join("\n").as_bytes());
        let mut seen = HashSet::new();
        for map in maps.map_err(|cause| Unreadable::malformed(&path, cause))? {
            let writes = map.perms.contains(MMPermissions::WRITE);
            let MMapPath::Path(target) = map.pathname else { continue };
            if !target.is_absolute() || !seen.insert((map.dev, map.inode, target.clone(), writes)) {
                continue;
            }
            let link = folder.join(format!("map_files/{:x}-{:x}", map.address.0, map.address.1));
            // Following that link takes CAP_SYS_ADMIN.
            let file = self.file_behind(&link, &target).or_else(|_| self.file_at(&target));
            opened.extend(self.keep(link, target, file.map_err(unreadable)?, writes));
        }
        Ok(())
    }

    /// Its mounts, unless they are the host's or among the `views` that were read before.
    fn mounts(&self, views: &mut HashSet<[PathBuf; 2]>) -> Result<Option<MountTable>, Unreadable> {
        let folder = self.host.path(format!("/proc/{}", self.pid));
        // A process sees only the mounts below its root.
        let view = match ["ns/mnt", "root"].map(|link| folder.join(link).read_link()) {
            [Ok(namespace), Ok(root)] => Some([namespace, root]),
            _ => None,
        };
        if view.as_ref().is_some_and(|view| views.contains(view)) {
            return Ok(None);
        }
        let path = format!("/proc/{}/mountinfo", self.pid);
        let text = match self.host.read(&path) {
            // A zombie is in no namespace.
            Err(error) if error.source.raw_os_error() == Some(Errno::EINVAL as i32) => None,
            text => text?,
        };
        let Some(text) = text else { return Ok(None) };
        views.extend(view);
        (self.pid != 1).then(|| MountTable::parse(self.host, self.pid, &path, &text)).transpose()
    }

    fn file_behind(&self, link: &Path, target: &Path) -> io::Result<Reference> {
        if !self.is_real {
            return self.file_at(target);
        }
        let id = match FileId::of(link) {
            // Such a file is on a network or FUSE mount, and is none of this machine's devices.
            Err(error) if is_of_a_broken_mount(&error) => None,
            id => id?,
        };
        Ok(Reference { id, paths: vec![target.to_owned()] })
    }

    fn file_at(&self, target: &Path) -> io::Result<Reference> {
        let target = self.host.as_host_sees(target.to_owned());
        Reference::seen_by(self.host, self.pid, &target).map_err(|error| error.source)
    }

    /// Leaves out what cannot lead to a drive. Under uio, SPDK maps a drive's registers from sysfs.
    fn keep(&self, link: PathBuf, node: PathBuf, file: Reference, writes: bool) -> Option<Opened> {
        let is_registers = node.ends_with("resource0");
        if self.is_live && !is_registers && !file.id.is_some_and(FileId::is_device) {
            return None;
        }
        // The name only adorns a message.
        let command = self.host.read(format!("/proc/{}/comm", self.pid)).ok().flatten();
        let opener = Opener { pid: self.pid, command: command.unwrap_or_default(), node, writes };
        Some(Opened { opener, link, file })
    }
}

fn ids(host: &Host, folder: &str) -> Result<Vec<u32>, Unreadable> {
    Ok(host.names(folder)?.iter().filter_map(|name| name.parse().ok()).collect())
}

fn blind(cause: &str) -> Unreadable {
    Unreadable { path: "/proc".into(), source: io::Error::other(cause) }
}

fn has_exited(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(Errno::ESRCH as i32)
}

fn is_of_a_broken_mount(error: &io::Error) -> bool {
    let causes = [Errno::ESTALE, Errno::ENOTCONN, Errno::EIO, Errno::EHOSTDOWN];
    causes.iter().any(|cause| error.raw_os_error() == Some(*cause as i32))
}
