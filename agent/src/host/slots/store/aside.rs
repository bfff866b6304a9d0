//! Files that are no longer in force stay under other names, and are never deleted.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};

use super::{JOURNAL, Locked, NAMES, ReadError, Snapshot, Store};
use crate::files;

const SET_ASIDE: &str = ".set-aside-";

impl Store {
    /// All that was set aside, newest first.
    pub fn set_aside_files(&self) -> anyhow::Result<Vec<Snapshot>> {
        let entries = match self.folder.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed.with_context(|| format!("cannot list {}", self.folder.display()))?,
        };
        let names = entries.flatten().flat_map(|it| it.file_name().into_string());
        let suffixes = names.filter_map(|name| Some(name[name.find(SET_ASIDE)?..].to_owned()));
        let snapshot = |suffix: String| {
            let copy = |name| {
                Some((name, std::fs::read(self.folder.join(format!("{name}{suffix}"))).ok()?))
            };
            let contents = NAMES.into_iter().filter_map(copy).collect();
            Snapshot { folder: self.folder.clone(), contents }
        };
        Ok(BTreeSet::from_iter(suffixes).into_iter().rev().map(snapshot).collect())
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
            ensure!(!copy.exists(), "{} exists already", copy.display());
            files::replace(&copy, content, 0o444)?;
        }
        Ok(contents.keys().next().map(|name| path_aside(folder, name, now)))
    }

    /// Leaves only copies, so that nothing takes the files for the current config.
    pub fn set_aside(self) -> anyhow::Result<Option<PathBuf>> {
        let copy = self.keep_copies()?;
        if copy.is_some() {
            self.commit(NAMES.map(|name| (name, None)))?;
        }
        Ok(copy)
    }
}

fn path_aside(folder: &Path, name: &str, time: SystemTime) -> PathBuf {
    let time = humantime::format_rfc3339_micros(time).to_string().replace([':', '-'], "");
    folder.join(format!("{name}{SET_ASIDE}{time}"))
}
