//! The versioned files of the state folder, so that a later release's are noticed before any change.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::Deserialize;

/// A kind of JSON file with a `version`.
pub struct Format {
    /// Below the state folder. A `*` stands for a port.
    place: &'static str,
    /// The latest that we know and write.
    pub version: u32,
}

pub const CONFIG_RECORD: Format = Format { place: "sn_config_record", version: 1 };
pub const CONFIG_JOURNAL: Format = Format { place: "sn_config_journal", version: 1 };
pub const SLOT_OWNERS: Format = Format { place: "slot_owners", version: 1 };
pub const INSTANCE: Format = Format { place: "instances/*.json", version: 2 };
pub const SAVED_CONFIGURATION: Format = Format { place: "spdk-config/*/config.json", version: 1 };
pub const SAVED_SPDK: Format = Format { place: "spdk-config/*/spdk.json", version: 1 };
pub const KUBELET_CHANGE: Format = Format { place: "kubelet-change.json", version: 1 };

const ALL: [Format; 7] = [
    CONFIG_RECORD,
    CONFIG_JOURNAL,
    SLOT_OWNERS,
    INSTANCE,
    SAVED_CONFIGURATION,
    SAVED_SPDK,
    KUBELET_CHANGE,
];

#[derive(Debug, thiserror::Error)]
#[error("a newer spdk-agent wrote {} in version {found} of its format, and this one knows {known}", path.display())]
pub struct LaterFile {
    path: PathBuf,
    found: u64,
    known: u32,
}

/// Fails if a later release has stored what we would misread or overwrite.
pub fn require_known(state_dir: &Path) -> anyhow::Result<()> {
    let later = Vec::from_iter(later_files(state_dir).iter().map(ToString::to_string));
    ensure!(later.is_empty(), "{}. Nothing was changed: use the newer release", later.join("; "));
    Ok(())
}

/// A file that is corrupt or cannot be read is not among them: its own reader deals with that.
pub fn later_files(state_dir: &Path) -> Vec<LaterFile> {
    let mut later = Vec::new();
    for format in ALL {
        for path in format.paths(state_dir) {
            let found = fs::read(&path).ok().and_then(|text| version_of(&text));
            if let Some(found) = found.filter(|found| *found > format.version.into()) {
                later.push(LaterFile { path, found, known: format.version });
            }
        }
    }
    later
}

/// The `version` of a JSON object, whatever else is in it.
pub fn version_of(text: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }

    serde_json::from_slice::<Header>(text).ok().map(|header| header.version)
}

impl Format {
    fn paths(&self, state_dir: &Path) -> Vec<PathBuf> {
        let Some((folder, _)) = self.place.split_once('*') else {
            return vec![state_dir.join(self.place)];
        };
        let entries = state_dir.join(folder).read_dir().into_iter().flatten().flatten();
        let mut ports = Vec::from_iter(
            entries.filter_map(|entry| entry.path().file_stem()?.to_str()?.parse::<u16>().ok()),
        );
        ports.sort_unstable();
        ports.dedup();
        ports
            .iter()
            .map(|port| state_dir.join(self.place.replace('*', &port.to_string())))
            .collect()
    }
}
