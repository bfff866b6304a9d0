//! Tells whether two names lead to one device.
//!
//! A device is its number. Anyone can give it another path, with `mknod` or a bind mount, and a
//! container's `/dev/sda` may be any disk. A path decides only where no number is to be had.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, makedev, statx};
use rustix::io::Errno;

use crate::block::Volume;
use crate::{Host, Unreadable};

/// What the kernel appends to the path of an open file that has been removed.
const DELETED: &str = " (deleted)";

/// What a file is, whatever it is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileId {
    Block(u64),
    Character(u64),
    /// In a folder that stands in for a host, a plain file may play a device.
    Plain {
        file_system: u64,
        inode: u64,
    },
}

impl FileId {
    /// It asks no server, so an open file on a dead network mount does not hang it.
    pub fn of(file: &Path) -> io::Result<Option<Self>> {
        let ask = |wanted| statx(CWD, file, AtFlags::STATX_DONT_SYNC, wanted);
        let found = match ask(StatxFlags::TYPE | StatxFlags::INO) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            // A user's FUSE mount answers even root only if nothing is asked. It has no devices.
            Err(Errno::ACCESS) => ask(StatxFlags::empty())?,
            found => found?,
        };
        let number = makedev(found.stx_rdev_major, found.stx_rdev_minor);
        let file_system = makedev(found.stx_dev_major, found.stx_dev_minor);
        Ok(Some(match FileType::from_raw_mode(found.stx_mode.into()) {
            FileType::BlockDevice => Self::Block(number),
            FileType::CharacterDevice => Self::Character(number),
            _ => Self::Plain { file_system, inode: found.stx_ino },
        }))
    }

    pub fn is_device(self) -> bool {
        !matches!(self, Self::Plain { .. })
    }
}

/// A device number as sysfs and `/proc` print it: `259:2`.
pub(crate) fn parse_number(text: &str) -> Option<u64> {
    let (major, minor) = text.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// The file that some user has, as far as we can tell.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reference {
    pub id: Option<FileId>,
    /// As the user spells it, and with its links followed.
    pub paths: Vec<PathBuf>,
}

impl Reference {
    pub fn by_id(id: FileId) -> Self {
        Self { id: Some(id), paths: Vec::new() }
    }

    pub fn by_path(path: impl Into<PathBuf>) -> Self {
        Self { id: None, paths: vec![path.into()] }
    }

    /// What `path` leads to on the host.
    pub fn on_host(host: &Host, path: &str) -> Result<Self, Unreadable> {
        let path = Path::new(path.strip_suffix(DELETED).unwrap_or(path));
        // Our own view of the host may have no more than its /dev.
        if path.starts_with("/dev") {
            Self::below(host, path)
        } else {
            Self::seen_by(host, 1, path)
        }
    }

    /// What `path` leads to for the process `pid`.
    pub fn seen_by(host: &Host, pid: u32, path: &Path) -> Result<Self, Unreadable> {
        let path = path.to_str().and_then(|it| it.strip_suffix(DELETED)).map_or(path, Path::new);
        if host.is_live() {
            let found = Self::below(&host.as_seen_by(pid), path)?;
            let is_plain = found.id.is_some_and(|id| !id.is_device());
            return Ok(if is_plain { Self { paths: Vec::new(), ..found } } else { found });
        }
        let inside = Path::new(&format!("/proc/{pid}/root")).join(relative(path));
        let found = Self::below(host, &inside)?;
        if found.id.is_some() { Ok(found) } else { Self::below(host, path) }
    }

    fn below(host: &Host, path: &Path) -> Result<Self, Unreadable> {
        let id = FileId::of(&host.path(path));
        let id = id.map_err(|source| Unreadable { path: path.to_owned(), source })?;
        // Only udev makes these links, but their names give the number.
        let spelled = || parse_number(path.strip_prefix("/dev/block").ok()?.to_str()?);
        let id = id.or_else(|| spelled().map(FileId::Block));
        Ok(Self { id, paths: vec![path.to_owned(), host.follow_links(path)] })
    }
}

/// One of the files through which a drive is reached.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    /// Where the kernel puts it.
    pub path: PathBuf,
    ids: Vec<FileId>,
}

impl Node {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ids: Vec::new() }
    }

    pub fn of_volume(volume: &Volume) -> Self {
        let number = volume.number.as_deref().and_then(parse_number);
        Self { path: volume.device_path(), ids: Vec::from_iter(number.map(FileId::Block)) }
    }

    /// The character device at `path` that sysfs describes in `folder`.
    pub fn character(host: &Host, path: PathBuf, folder: &Path) -> Result<Self, Unreadable> {
        let number = host.value::<String>(folder.join("dev"))?.as_deref().and_then(parse_number);
        Self { path, ids: Vec::from_iter(number.map(FileId::Character)) }.with_its_file(host)
    }

    /// Also knows it by the file at its path, unless a running kernel has told its number.
    pub fn with_its_file(mut self, host: &Host) -> Result<Self, Unreadable> {
        if self.ids.is_empty() || !host.is_live() {
            self.ids.extend(Reference::below(host, &self.path)?.id);
        }
        Ok(self)
    }

    pub fn is(&self, reference: &Reference) -> bool {
        let numbers_decide =
            reference.id.is_some_and(FileId::is_device) && self.ids.iter().any(|id| id.is_device());
        // A container may have the host's /dev elsewhere.
        let has_its_path = || reference.paths.iter().any(|it| it.ends_with(relative(&self.path)));
        reference.id.is_some_and(|id| self.ids.contains(&id)) || (!numbers_decide && has_its_path())
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
