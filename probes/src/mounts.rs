//! What the host has mounted, and what it swaps to.

use std::io::ErrorKind;
use std::path::Path;

use procfs::process::MountInfo;
use procfs::{FromRead, MountEntry};

use crate::block::Volume;
use crate::nodes::{FileId, Node, Reference, parse_number};
use crate::{Host, Unreadable, processes};

/// Our own table would be a container's.
const HOST_TABLE: &str = "/proc/1/mountinfo";
/// What a support bundle with no processes in it has instead.
const COPIED_TABLES: [&str; 2] = ["/proc/self/mountinfo", "/proc/mounts"];
/// Options that name a further device of a file system.
const DEVICE_OPTIONS: [&str; 4] = ["logdev", "rtdev", "journal_path", "device"];
/// A device node that is bound from one of these can be looked at with no risk of a hang.
const LOCAL_TYPES: [&str; 11] = [
    "devtmpfs", "tmpfs", "ramfs", "rootfs", "overlay", "ext2", "ext3", "ext4", "xfs", "btrfs",
    "zfs",
];

/// The host's mounts and swap devices.
#[derive(Debug)]
pub struct Mounts {
    pub(crate) table: MountTable,
    swap: Vec<Reference>,
}

/// The mounts of one namespace.
#[derive(Debug)]
pub(crate) struct MountTable(Vec<Mount>);

#[derive(Debug)]
struct Mount {
    point: String,
    /// What its file system lies on, or the node that is bound here, as for a pod's raw volume.
    devices: Vec<Reference>,
}

impl Mounts {
    /// Reads both tables. It fails without the host's own mount table, which a container lacks.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        processes::require_hosts_namespace(host)?;
        let (path, text) = hosts_table(host)?;
        // procfs has no type for this file.
        let swaps = host.read("/proc/swaps")?.unwrap_or_default();
        let rows = swaps.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let devices = rows.filter(|row| row.get(1) != Some(&"file"));
        let paths = devices.filter_map(|row| Some(unescape(row.first()?)));
        let swap = paths.filter(|path| path.starts_with('/')).map(|path| named(host, &path));
        Ok(Self { table: MountTable::parse(host, 1, path, &text)?, swap: swap.collect() })
    }

    /// Where `volume`, or its node, is mounted.
    pub fn points_of<'a>(&'a self, volume: &'a Volume) -> impl Iterator<Item = &'a str> {
        self.table.points_of(Node::of_volume(volume))
    }

    /// Whether the host swaps to `volume`.
    pub fn is_swap(&self, volume: &Volume) -> bool {
        self.swaps_to(&Node::of_volume(volume))
    }

    pub(crate) fn swaps_to(&self, node: &Node) -> bool {
        self.swap.iter().any(|device| node.is(device))
    }
}

impl MountTable {
    /// `text` is the file `path`, which shows the mounts of the process `pid`.
    pub fn parse(host: &Host, pid: u32, path: &str, text: &str) -> Result<Self, Unreadable> {
        let mount = |line: &str| {
            let parsed = match line.contains(" - ") {
                true => MountInfo::from_line(line).ok().map(|it| Mount::new(host, pid, &it)),
                false => Mount::of_old_format(host, line),
            };
            parsed.ok_or_else(|| Unreadable::malformed(path, format!("unexpected line {line:?}")))
        };
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        lines.map(mount).collect::<Result<_, _>>().map(Self)
    }

    pub fn points_of(&self, node: Node) -> impl Iterator<Item = &str> {
        let mounts = self.0.iter().filter(move |it| it.devices.iter().any(|it| node.is(it)));
        mounts.map(|mount| mount.point.as_str())
    }
}

impl Mount {
    fn new(host: &Host, pid: u32, info: &MountInfo) -> Self {
        let point = unescape(&info.mount_point.to_string_lossy());
        // btrfs shows a made-up number, so the source counts too. bcachefs joins several by colons.
        let source = info.mount_source.as_deref().unwrap_or_default();
        let parts = source.split(':').filter(|part| *part != source);
        let options =
            DEVICE_OPTIONS.iter().filter_map(|it| info.super_options.get(*it)?.as_deref());
        // Other paths are left alone: they may hang.
        let paths = parts.chain([source]).chain(options).filter(|path| path.starts_with("/dev/"));
        let mut devices = Vec::from_iter(paths.map(|path| named(host, &unescape(path))));
        devices.extend(parse_number(&info.majmin).map(FileId::Block).map(Reference::by_id));
        devices.extend(bound_node(host, pid, info, &point));
        Self { point, devices }
    }

    fn of_old_format(host: &Host, line: &str) -> Option<Self> {
        let entry = Vec::<MountEntry>::from_read(line.as_bytes()).ok()?.pop()?;
        let source = Some(unescape(&entry.fs_spec)).filter(|path| path.starts_with("/dev/"));
        let devices = Vec::from_iter(source.map(|path| named(host, &path)));
        entry.fs_file.starts_with('/').then(|| Self { point: unescape(&entry.fs_file), devices })
    }
}

/// The file that is mounted on `point`, if that is not a whole file system.
fn bound_node(host: &Host, pid: u32, info: &MountInfo, point: &str) -> Vec<Reference> {
    if info.root == "/" || !LOCAL_TYPES.contains(&info.fs_type.as_str()) {
        return Vec::new();
    }
    // Whoever may not look there may not see that process's files either, and is told so then.
    let mut found = Vec::from_iter(Reference::seen_by(host, pid, Path::new(point)));
    // The point's own name says nothing of what is on it.
    found.iter_mut().for_each(|it| it.paths.retain(|path| path != Path::new(point)));
    if info.fs_type == "devtmpfs" {
        let name = unescape(info.root.trim_end_matches("//deleted"));
        found.push(named(host, &format!("/dev{name}")));
    }
    found
}

/// These users all hold their device exclusively or show its number, so the name is a last resort.
fn named(host: &Host, path: &str) -> Reference {
    Reference::on_host(host, path).unwrap_or_else(|_| Reference::by_path(path))
}

fn hosts_table(host: &Host) -> Result<(&'static str, String), Unreadable> {
    let is_bundle = !host.is_live() && !host.exists("/proc/1")?;
    for path in [HOST_TABLE].into_iter().chain(COPIED_TABLES.into_iter().filter(|_| is_bundle)) {
        if let Some(table) = host.read(path)? {
            return Ok((path, table));
        }
    }
    Err(Unreadable { path: HOST_TABLE.into(), source: ErrorKind::NotFound.into() })
}

fn unescape(text: &str) -> String {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(text.to_owned(), |text, (code, letter)| text.replace(code, letter))
}
