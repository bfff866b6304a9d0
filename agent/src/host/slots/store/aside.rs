//! Files that are no longer in force stay under other names, and are never deleted.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};

use super::journal::Contents;
use super::{JOURNAL, Locked, NAMES, ReadError, Snapshot, Store, Stored};
use crate::base::files;

const SET_ASIDE: &str = ".set-aside-";
/// An empty file. It tells files that a run took away from those that a person removed.
pub(super) const WITHDRAWN: &str = ".sn_config_withdrawn";

impl Store {
    /// All that was set aside, newest first.
    pub fn set_aside_files(&self) -> anyhow::Result<Vec<Snapshot>> {
        let entries = match self.folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>)
        {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed.with_context(|| format!("cannot list {}", self.folder.display()))?,
        };
        let mut by_time = BTreeMap::<String, Contents>::new();
        for entry in entries {
            let copy = entry.file_name().to_string_lossy().into_owned();
            let Some((name, time)) = copy.split_once(SET_ASIDE) else { continue };
            let Some(name) = NAMES.into_iter().find(|it| *it == name) else { continue };
            // It may be all that says whose a drive is.
            let content = std::fs::read(entry.path())
                .with_context(|| format!("cannot read {}", entry.path().display()))?;
            by_time.entry(time.to_owned()).or_default().insert(name, content);
        }
        let snapshot = |contents| Snapshot { folder: self.folder.clone(), contents };
        Ok(by_time.into_values().rev().map(snapshot).collect())
    }

    /// The config that a failed run set aside, unless another has been written since.
    pub fn withdrawn(&self) -> anyhow::Result<Option<Stored>> {
        if !self.peek()?.is_empty() || !self.folder.join(WITHDRAWN).try_exists()? {
            return Ok(None);
        }
        Ok(self.set_aside_files()?.first().and_then(|files| files.stored().ok()))
    }

    /// Gets a journal out of the way that nobody could finish, and returns its new path.
    pub fn set_aside_corrupt_journal(&self) -> anyhow::Result<Option<PathBuf>> {
        let _lock = self.lock_folder()?;
        let Err(ReadError::Corrupt { path, .. }) = self.load() else { return Ok(None) };
        let copy = path_aside(&self.folder, JOURNAL, SystemTime::now());
        std::fs::rename(&path, &copy)
            .with_context(|| format!("{} is corrupt, and cannot be set aside", path.display()))?;
        Ok(Some(copy))
    }
}

impl Locked {
    /// Copies the files to other names, and returns the path of the first copy if there is any.
    pub fn keep_copies(&self) -> anyhow::Result<Option<PathBuf>> {
        let (Snapshot { folder, contents }, now) = (&self.snapshot, SystemTime::now());
        for (name, content) in contents {
            let copy = path_aside(folder, name, now);
            ensure!(!copy.try_exists()?, "{} exists already", copy.display());
            files::replace(&copy, content, 0o444)?;
        }
        Ok(contents.keys().next().map(|name| path_aside(folder, name, now)))
    }

    /// Leaves only copies, so that nothing takes the files for the current config.
    pub fn set_aside(self) -> anyhow::Result<Option<PathBuf>> {
        let copy = self.keep_copies()?;
        if copy.is_some() {
            files::replace(&self.snapshot.folder.join(WITHDRAWN), b"", 0o644)?;
            self.commit(NAMES.map(|name| (name, None)))?;
        }
        Ok(copy)
    }
}

fn path_aside(folder: &Path, name: &str, time: SystemTime) -> PathBuf {
    let time = humantime::format_rfc3339_micros(time).to_string().replace([':', '-'], "");
    folder.join(format!("{name}{SET_ASIDE}{time}"))
}
