//! Reads a host's files, wherever its root is mounted.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use nix::sys::statfs::{SYSFS_MAGIC, statfs};

use crate::bundle::{Visit, Visits};

/// The most links that one path may lead through, as in Linux.
const MAX_LINKS: usize = 40;

/// A path exists, or may, but could not be read or understood.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {source}", path.display())]
pub struct Unreadable {
    /// The path as the host knows it.
    pub path: PathBuf,
    /// The cause.
    pub source: io::Error,
}

impl Unreadable {
    /// For a file whose content makes no sense.
    pub fn malformed(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self {
            path: path.into(),
            source: io::Error::new(ErrorKind::InvalidData, cause.to_string()),
        }
    }

    /// The same error once more, for one cause that spoils several answers.
    pub(crate) fn duplicate(&self) -> Self {
        let source = io::Error::new(self.source.kind(), self.source.to_string());
        Self { path: self.path.clone(), source }
    }
}

/// A host, seen under a root folder.
///
/// Methods take and return paths as the host knows them, such as `/sys/block`.
/// `Ok(None)` means that the path is absent.
#[derive(Debug, Clone)]
pub struct Host {
    root: PathBuf,
    visits: Option<Visits>,
}

impl Host {
    /// The host whose `/` is at `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), visits: None }
    }

    /// Where the host's `/` is.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether this is the running kernel's host, and not a folder of plain files.
    pub fn is_live(&self) -> bool {
        statfs(&self.root.join("sys")).is_ok_and(|sys| sys.filesystem_type() == SYSFS_MAGIC)
    }

    /// Where we can open the host's `path`. No link leads out of the root.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.note(path.as_ref(), Visit::Looked);
        if self.root == Path::new("/") {
            return self.root.join(path);
        }
        self.under_root(&self.follow_links(path.as_ref()))
    }

    /// A file's bytes.
    pub fn read_bytes(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>, Unreadable> {
        self.note(path.as_ref(), Visit::Read);
        present(path.as_ref(), std::fs::read(self.path(&path)))
    }

    /// A file's text, without the whitespace around it.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>, Unreadable> {
        Ok(self.read_bytes(path)?.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()))
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: impl AsRef<Path>) -> Result<Option<Vec<String>>, Unreadable> {
        self.note(path.as_ref(), Visit::Listed);
        let names = std::fs::read_dir(self.path(&path)).and_then(|entries| {
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        });
        present(path.as_ref(), names)
    }

    /// Whether `path` leads to anything.
    pub fn exists(&self, path: impl AsRef<Path>) -> Result<bool, Unreadable> {
        Ok(present(path.as_ref(), self.path(&path).metadata())?.is_some())
    }

    /// The path that `path` leads to, with every link followed.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<Option<PathBuf>, Unreadable> {
        Ok(self.exists(&path)?.then(|| self.follow_links(path.as_ref())))
    }

    /// The last part of a link's target, such as a device's `driver`. The target need not exist.
    pub fn link_name(&self, path: impl AsRef<Path>) -> Result<Option<String>, Unreadable> {
        let path = path.as_ref();
        self.note(path, Visit::Looked);
        let link =
            self.path(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default());
        let target = present(path, link.read_link())?;
        Ok(target.and_then(|target| Some(target.file_name()?.to_string_lossy().into_owned())))
    }

    /// The same host with all its files, of which a container mounts only some.
    ///
    /// It fails if `/proc` is not the host's. A folder of plain files is whole as it is.
    pub fn whole(&self) -> Result<Self, Unreadable> {
        crate::processes::require_hosts_namespace(self)?;
        Ok(if self.is_live() { self.as_seen_by(1) } else { self.clone() })
    }

    /// The running kernel's files, as the process `pid` has them mounted.
    pub(crate) fn as_seen_by(&self, pid: u32) -> Self {
        Self::new(self.root.join(format!("proc/{pid}/root")))
    }

    pub(crate) fn watched_by(&self, visits: Visits) -> Self {
        Self { visits: Some(visits), ..self.clone() }
    }

    fn note(&self, path: &Path, access: Visit) {
        self.visits.iter().for_each(|visits| visits.note(path, access));
    }

    pub(crate) fn under_root(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Every folder, link and file on the way to `path`, each named without a link.
    pub(crate) fn steps_to(&self, path: &Path) -> Vec<PathBuf> {
        let mut steps = Vec::new();
        self.walk(path, |step| steps.push(step.to_owned()));
        steps
    }

    pub(crate) fn follow_links(&self, path: &Path) -> PathBuf {
        self.walk(path, |_| {})
    }

    /// Follows links as the host would: an absolute target starts again at its root.
    fn walk(&self, path: &Path, mut visit: impl FnMut(&Path)) -> PathBuf {
        let parts = |path: &Path| {
            path.components().rev().map(|part| PathBuf::from(&part)).collect::<Vec<_>>()
        };
        let (mut resolved, mut pending, mut links) = (PathBuf::from("/"), parts(path), 0);
        while let Some(part) = pending.pop() {
            if part.components().eq([Component::ParentDir]) {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            visit(&resolved);
            if let Ok(target) = self.under_root(&resolved).read_link()
                && resolved.pop()
            {
                links += 1;
                if links > MAX_LINKS {
                    // No path holds a NUL, so opening this fails, and not as absent.
                    return resolved.join("\0");
                }
                pending.extend(parts(&self.as_host_sees(target)));
            }
        }
        resolved.components().collect()
    }

    /// A link made from outside the folder spells its root out.
    pub(crate) fn as_host_sees(&self, target: PathBuf) -> PathBuf {
        target.strip_prefix(&self.root).map(|inside| Path::new("/").join(inside)).unwrap_or(target)
    }
}

fn present<T>(path: &Path, read: io::Result<T>) -> Result<Option<T>, Unreadable> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Unreadable { path: path.to_owned(), source }),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_the_root_and_absent_differs_from_unreadable() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        std::fs::create_dir(at("etc")).unwrap();
        std::fs::write(at("etc/passwd"), "inside\n").unwrap();
        for (link, target) in [
            ("absolute", "/etc/passwd".into()),
            ("up", "../../../etc/passwd".into()),
            ("spelled", at("etc/passwd")),
            ("loop", "loop".into()),
        ] {
            symlink(target, at(link)).unwrap();
        }

        let host = Host::new(root.path());
        for link in ["/absolute", "/up", "/spelled"] {
            assert_eq!(host.read(link).unwrap().as_deref(), Some("inside"), "{link}");
            assert_eq!(host.resolve(link).unwrap(), Some("/etc/passwd".into()), "{link}");
        }
        assert_eq!(host.read("/etc/group").unwrap(), None);
        assert!(host.read("/etc").is_err() && host.read("/loop").is_err());
        assert!(!host.is_live());
    }
}
