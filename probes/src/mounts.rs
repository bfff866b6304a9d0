//! What the host has mounted, and what it swaps to.

use std::io::ErrorKind;
use std::path::Path;

use crate::block::Volume;
use crate::{Host, Unreadable};

/// Our own table would be a container's.
const HOST_TABLE: &str = "/proc/1/mountinfo";
/// What a support bundle with no processes in it has instead.
const COPIED_TABLES: [&str; 2] = ["/proc/self/mountinfo", "/proc/mounts"];

/// The host's mounts and swap devices.
#[derive(Debug)]
pub struct Mounts {
    mounts: Vec<Mount>,
    swap: Vec<String>,
}

#[derive(Debug)]
struct Mount {
    number: Option<String>,
    /// The kernel name of the source. btrfs shows a made-up number, so both count.
    device: Option<String>,
    point: String,
}

impl Mounts {
    /// Reads both tables. A missing mount table is an error, since every host has one.
    pub fn read(host: &Host) -> Result<Self, Unreadable> {
        let (path, table) = mount_table(host)?;
        let mut mounts = Vec::new();
        for line in table.lines().filter(|line| !line.trim().is_empty()) {
            let (number, source, point) = parse(line)
                .ok_or_else(|| Unreadable::malformed(path, format!("unexpected line {line:?}")))?;
            let (number, device) = (number.map(str::to_owned), kernel_name(host, source));
            mounts.push(Mount { number, device, point: unescape(point) });
        }
        let swaps = host.read("/proc/swaps")?.unwrap_or_default();
        let sources = swaps.lines().filter_map(|line| line.split_whitespace().next());
        Ok(Self { mounts, swap: sources.filter_map(|source| kernel_name(host, source)).collect() })
    }

    /// Where `volume` is mounted.
    pub fn points_of<'a>(&'a self, volume: &'a Volume) -> impl Iterator<Item = &'a str> {
        let is_its = |mount: &&Mount| {
            (mount.number.is_some() && mount.number == volume.number)
                || mount.device.as_ref() == Some(&volume.name)
        };
        self.mounts.iter().filter(is_its).map(|mount| mount.point.as_str())
    }

    /// Whether the host swaps to `volume`.
    pub fn is_swap(&self, volume: &Volume) -> bool {
        self.swap.contains(&volume.name)
    }
}

fn mount_table(host: &Host) -> Result<(&'static str, String), Unreadable> {
    let is_bundle = !host.is_live() && !host.exists("/proc/1")?;
    for path in [HOST_TABLE].into_iter().chain(COPIED_TABLES.into_iter().filter(|_| is_bundle)) {
        if let Some(table) = host.read(path)? {
            return Ok((path, table));
        }
    }
    Err(Unreadable { path: HOST_TABLE.into(), source: ErrorKind::NotFound.into() })
}

/// The device number, source and mount point in a line of `mountinfo` or of `mounts`.
fn parse(line: &str) -> Option<(Option<&str>, &str, &str)> {
    let Some((mount, file_system)) = line.split_once(" - ") else {
        let [source, point, _, _, _, _] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        return point.starts_with('/').then_some((None, source, point));
    };
    let mount: Vec<_> = mount.split_whitespace().collect();
    Some((Some(mount.get(2)?), file_system.split(' ').nth(1)?, mount.get(4)?))
}

/// The device that a path in `/dev` leads to. Other paths are left alone: they may hang.
pub(crate) fn kernel_name(host: &Host, source: &str) -> Option<String> {
    let source = unescape(source);
    let path = Some(Path::new(&source)).filter(|path| path.starts_with("/dev"))?;
    let node = host.resolve(path).ok().flatten().unwrap_or_else(|| path.to_owned());
    let name = host.link_name(&node).ok().flatten();
    name.or_else(|| Some(node.strip_prefix("/dev").ok()?.to_string_lossy().replace('/', "!")))
}

fn unescape(text: &str) -> String {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(text.to_owned(), |text, (code, letter)| text.replace(code, letter))
}
