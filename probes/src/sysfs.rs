//! Typed reads of the small files in `/sys` and `/proc`.

use std::path::Path;
use std::str::FromStr;

use crate::{Host, Unreadable};

impl Host {
    /// A file's value. An empty file counts as absent.
    pub fn value<T: FromStr>(&self, path: impl AsRef<Path>) -> Result<Option<T>, Unreadable> {
        let path = path.as_ref();
        let malformed = |text| Unreadable::malformed(path, format!("unexpected value {text:?}"));
        let text = self.read(path)?.filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(|_| malformed(text))).transpose()
    }

    /// The names in a folder, or none if it is absent.
    pub(crate) fn names(&self, path: impl AsRef<Path>) -> Result<Vec<String>, Unreadable> {
        Ok(self.list(path)?.unwrap_or_default())
    }

    /// Whether a file holds 1.
    pub(crate) fn flag(&self, path: impl AsRef<Path>) -> Result<bool, Unreadable> {
        Ok(self.value::<u32>(path)? == Some(1))
    }

    /// The NUMA node of the device in `folder`. The kernel writes -1 for unknown.
    pub(crate) fn numa_node(&self, folder: &Path) -> Result<Option<u32>, Unreadable> {
        let node = self.value::<i64>(folder.join("numa_node"))?;
        Ok(node.and_then(|node| node.try_into().ok()))
    }

    /// What a device says of itself. Drivers fail the read of what their hardware lacks.
    pub(crate) fn label(&self, path: impl AsRef<Path>) -> Result<Option<String>, Unreadable> {
        match self.read(path) {
            Err(error) if is_lacking(&error) => Ok(None),
            read => Ok(read?.as_deref().and_then(without_padding)),
        }
    }
}

/// Whether a driver has failed a read since its hardware has no such thing.
pub(crate) fn is_lacking(error: &Unreadable) -> bool {
    use nix::errno::Errno::{EINVAL, ENOTDIR, ENXIO, EOPNOTSUPP};
    let lacking = [EINVAL, ENOTDIR, ENXIO, EOPNOTSUPP].map(|errno| Some(errno as i32));
    lacking.contains(&error.source.raw_os_error())
}

pub(crate) fn without_padding(text: &str) -> Option<String> {
    let text = text.trim_matches(|letter: char| letter == '\0' || letter.is_whitespace());
    (!text.is_empty()).then(|| text.to_owned())
}

/// The value of `key` in lines of `key<separator>value`.
pub(crate) fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(separator));
    fields.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}
