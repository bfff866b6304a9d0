//! Changes several files as one.
//!
//! The whole change is first written to a journal, in one rename. From then on
//! it counts as made: whoever finds the journal finishes the work.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha1::{Digest, Sha1};

use super::{JOURNAL, NAMES, ReadError, TWIN};
use crate::base::{files, formats};

const VERSION: u64 = formats::CONFIG_JOURNAL.version as u64;

/// The content of those of the store's files that exist, by name.
pub type Contents = BTreeMap<&'static str, Vec<u8>>;

#[derive(Serialize, Deserialize)]
pub struct Journal {
    version: u64,
    changes: BTreeMap<String, FileChange>,
}

#[derive(Serialize, Deserialize)]
struct FileChange {
    /// The digest of what is replaced. A file that someone has written since then is left alone.
    before: Option<String>,
    /// The new text, or none to remove the file.
    after: Option<String>,
}

impl Journal {
    pub fn new(
        current: &Contents,
        wanted: impl IntoIterator<Item = (&'static str, Option<String>)>,
    ) -> Self {
        let change = |(name, after): (&str, _)| {
            (name.into(), FileChange { before: digest(current, name), after })
        };
        Self { version: VERSION, changes: wanted.into_iter().map(change).collect() }
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, ReadError> {
        let path = path.to_owned();
        let version =
            serde_json::from_slice::<Value>(bytes).ok().and_then(|it| it["version"].as_u64());
        if let Some(version) = version.filter(|version| *version != VERSION) {
            let cause = format!("another spdk-agent wrote it, in version {version} of its format");
            return Err(ReadError::Unreadable { path, cause });
        }
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        let journal = serde_path_to_error::deserialize(&mut reader).map_err(anyhow::Error::from);
        journal.and_then(|journal| Ok(reader.end().map(|()| journal)?)).map_err(|error| {
            let cause = format!("{error}; a real run of `spdk-agent configure` sets it aside");
            ReadError::Corrupt { path, cause }
        })
    }

    /// Makes the change to the files in `folder`, which hold `current`.
    pub fn commit(&self, folder: &Path, current: &Contents) -> anyhow::Result<()> {
        files::replace(&folder.join(JOURNAL), &serde_json::to_vec(self)?, 0o644)?;
        self.finish(folder, current)
            .context("the change is recorded, and the next read finishes it")
    }

    pub fn finish(&self, folder: &Path, current: &Contents) -> anyhow::Result<()> {
        for (name, text) in self.outstanding(current) {
            let mode = if name == TWIN { 0o444 } else { 0o644 };
            match text {
                Some(text) => files::replace(&folder.join(name), text.as_bytes(), mode)?,
                None => files::remove(&folder.join(name))?,
            }
        }
        files::remove(&folder.join(JOURNAL))
    }

    /// What the files hold once the change is finished.
    pub fn outcome(&self, current: &Contents) -> Contents {
        let mut contents = current.clone();
        for (name, text) in self.outstanding(current) {
            match text {
                Some(text) => contents.insert(name, text.into()),
                None => contents.remove(name),
            };
        }
        contents
    }

    fn outstanding(
        &self,
        current: &Contents,
    ) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        NAMES.into_iter().filter_map(|name| {
            let change = self.changes.get(name)?;
            (change.before == digest(current, name)).then_some((name, change.after.as_deref()))
        })
    }
}

fn digest(contents: &Contents, name: &str) -> Option<String> {
    Some(Sha1::digest(contents.get(name)?).iter().map(|byte| format!("{byte:02x}")).collect())
}
