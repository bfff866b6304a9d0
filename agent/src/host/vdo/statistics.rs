//! The figures of a `vdo` target.

use anyhow::{Context, bail};
use probes::Host;
use serde::{Deserialize, Serialize};

use super::{VolumeId, mapper};

const BLOCK: u64 = 4096;
/// How many logical blocks one block of the map covers.
const MAP_ENTRIES: u64 = 812;
/// For the map's upper levels, and LVM's headers around the volume.
const MARGIN: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// `normal`, `recovering` or `read-only`.
    pub mode: String,
    pub compression: bool,
    pub deduplication: bool,
    /// Of the device, with VDO's own metadata.
    pub physical_used_bytes: u64,
    pub physical_size_bytes: u64,
    /// What has been written, and what that takes. `None` while the pool recovers.
    pub logical_used_bytes: Option<u64>,
    pub data_used_bytes: Option<u64>,
    /// From 0 to 1. `None` also while nothing is written.
    pub saving: Option<f64>,
}

impl Statistics {
    pub const MODES: [&str; 3] = ["normal", "recovering", "read-only"];

    pub(super) fn read(host: &Host, volume: VolumeId) -> anyhow::Result<Self> {
        let node = volume.pool_node();
        // Before version 8, kvdo has no such message.
        Self::parse(&mapper::status(host, &node)?, &mapper::stats(host, &node).unwrap_or_default())
    }

    fn parse(status: &str, stats: &str) -> anyhow::Result<Self> {
        let [_, mode, _, index, compression, used, size, ..] =
            Vec::from_iter(status.split_whitespace())[..]
        else {
            bail!("unexpected status {status:?}");
        };
        let bytes = |blocks: &str| blocks.parse::<u64>().ok()?.checked_mul(BLOCK);
        let figure = |name: &str| {
            let mut pairs = stats.split([',', '{', '}']).filter_map(|pair| pair.split_once(':'));
            bytes(pairs.find(|(key, _)| key.trim() == name)?.1.trim())
                .filter(|_| mode != "recovering")
        };
        let (logical, data) = (figure("logicalBlocksUsed"), figure("dataBlocksUsed"));
        let written = logical.zip(data).filter(|(logical, _)| *logical > 0);
        let unexpected = || format!("unexpected status {status:?}");
        Ok(Self {
            mode: Self::MODES.into_iter().find(|it| *it == mode).with_context(unexpected)?.into(),
            compression: compression == "online",
            deduplication: matches!(index, "online" | "opening"),
            physical_used_bytes: bytes(used).with_context(unexpected)?,
            physical_size_bytes: bytes(size).with_context(unexpected)?,
            logical_used_bytes: logical,
            data_used_bytes: data,
            saving: written.map(|(logical, data)| (1.0 - data as f64 / logical as f64).max(0.0)),
        })
    }

    /// The largest volume that fits even if nothing is saved.
    pub(super) fn sure_size(&self) -> Option<u64> {
        let free = self.physical_size_bytes.checked_sub(self.physical_used_bytes)?;
        let room = free + self.data_used_bytes?;
        Some((room - room / MAP_ENTRIES).saturating_sub(MARGIN))
    }

    pub fn fullness(&self) -> f64 {
        self.physical_used_bytes as f64 / self.physical_size_bytes.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATS: &str = "{ version : 36, dataBlocksUsed : 25, overheadBlocksUsed : 75, \
        logicalBlocksUsed : 100, packer : { compressedBlocksWritten : 7, }, }";

    #[test]
    fn a_saving_is_known_only_where_the_counts_are() {
        let saving = |mode, stats| {
            Statistics::parse(&format!("/dev/dm-0 {mode} - closed online 100 400"), stats)
                .unwrap()
                .saving
        };
        assert_eq!(saving("normal", STATS), Some(0.75));
        assert_eq!(saving("recovering", STATS), None);
        assert_eq!(saving("normal", ""), None);
        assert_eq!(saving("normal", &STATS.replace("100", "0")), None);
        assert!(Statistics::parse("/dev/dm-0 odd - closed online 1 2", STATS).is_err());
    }
}
