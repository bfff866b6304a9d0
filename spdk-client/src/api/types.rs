//! The results of typed calls. Members that are not named here are ignored.

use serde::Deserialize;

/// The result of `spdk_get_version`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// For example `SPDK v24.05`.
    pub version: String,
    /// The same as numbers.
    pub fields: VersionFields,
}

/// A release of SPDK: its year and month.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct VersionFields {
    /// The year, such as 24.
    pub major: u32,
    /// The month.
    pub minor: u32,
}

impl VersionFields {
    /// Whether this is 26.05 or later, which has higher limits and silent notifications.
    pub fn is_modern(self) -> bool {
        self >= Self { major: 26, minor: 5 }
    }
}

/// A block device.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Bdev {
    /// Its name; for a volume, its UUID.
    pub name: String,
    /// Its other names, such as `store/volume`.
    pub aliases: Vec<String>,
    /// Bytes per block.
    pub block_size: u32,
    /// Its size in blocks.
    pub num_blocks: u64,
}
