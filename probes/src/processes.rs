//! Which processes have device nodes open.

use std::fmt;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::{Host, Unreadable};

/// On a link in `/proc/PID/fd`, this says that the file is open for writing.
const OWNER_WRITE: u32 = 0o200;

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

/// The open nodes of every process that we can see.
#[derive(Debug)]
pub struct OpenNodes {
    openers: Vec<Opener>,
    blind_spot: Option<String>,
}

impl OpenNodes {
    /// Walks `/proc`, which takes a while on a busy host.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        let mut nodes = Self { openers: Vec::new(), blind_spot: None };
        for pid in host.names("/proc")?.iter().filter_map(|name| name.parse().ok()) {
            if let Err(error) = nodes.add(host, pid)
                && !has_exited(&error.source)
            {
                nodes.blind_spot.get_or_insert_with(|| error.to_string());
            }
        }
        // Only the host's own PID namespace has kernel threads.
        if host.is_live() && host.read("/proc/2/comm").ok().flatten().as_deref() != Some("kthreadd")
        {
            nodes.blind_spot = Some("the host's processes are not visible in /proc".into());
        }
        Ok(nodes)
    }

    /// Who has `node` open, also from a container that has the host's `/dev` elsewhere.
    pub fn openers_of(&self, node: &Path) -> impl Iterator<Item = &Opener> {
        let node = node.strip_prefix("/").unwrap_or(node);
        self.openers.iter().filter(move |opener| opener.node.ends_with(node))
    }

    /// Why some processes may be missing.
    pub fn blind_spot(&self) -> Option<&str> {
        self.blind_spot.as_deref()
    }

    fn add(&mut self, host: &Host, pid: u32) -> Result<(), Unreadable> {
        let descriptors = format!("/proc/{pid}/fd");
        let folder = host.path(&descriptors);
        for name in host.names(&descriptors)? {
            let link = folder.join(name);
            let node = match link.read_link() {
                Ok(node) => node,
                Err(error) if has_exited(&error) => continue,
                Err(source) => return Err(Unreadable { path: descriptors.into(), source }),
            };
            if node.iter().any(|part| part == "dev") {
                let writes = link.symlink_metadata().is_ok_and(|it| it.mode() & OWNER_WRITE != 0);
                let command = host.read(format!("/proc/{pid}/comm"))?.unwrap_or_default();
                self.openers.push(Opener { pid, command, node, writes });
            }
        }
        Ok(())
    }
}

fn has_exited(error: &std::io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(Errno::ESRCH as i32)
}
