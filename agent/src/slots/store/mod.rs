//! Keeps `sn_config_file`, its read-only twin and our record in step. Everything here blocks.

mod journal;
pub mod json;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::journal::{Contents, Journal};
use super::config::Config;
use super::record::{self, Identity, Record};
use super::validate::check_shape;
use crate::files;

const CONFIG: &str = "sn_config_file";
const TWIN: &str = "sn_config_file_read_only";
const RECORD: &str = "sn_config_record";
const JOURNAL: &str = "sn_config_journal";
const NAMES: [&str; 3] = [CONFIG, TWIN, RECORD];
const SET_ASIDE: &str = ".set-aside-";

/// Why there is no valid config.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReadError {
    #[error("{} does not exist: run `spdk-agent configure`", .0.display())]
    Absent(PathBuf),
    #[error("{} is corrupt: {cause}", path.display())]
    Corrupt { path: PathBuf, cause: String },
    #[error(
        "{} was edited by hand: {}. Adopt the edit with `spdk-agent configure --upgrade`, \
         or undo it by copying {TWIN} over the file",
        path.display(),
        differences.join("; ")
    )]
    Edited { path: PathBuf, differences: Vec<String> },
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
}

/// A valid config, and its record unless another tool wrote it.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub config: Config,
    pub record: Option<Record>,
}

impl Stored {
    /// Whether a slot has the drive at `address`. Another drive in its place does not count.
    pub fn has_drive(&self, address: &str, serial: Option<&str>) -> bool {
        let mut addresses = self.config.slots.iter().flat_map(|slot| &slot.ssd_pcis);
        addresses.find(|own| own.eq_ignore_ascii_case(address)).is_some_and(|own| {
            let recorded = self.identity(own).and_then(|identity| identity.serial.as_deref());
            recorded.zip(serial).is_none_or(|(recorded, found)| recorded == found)
        })
    }

    pub fn has_block_device(&self, serial: &str) -> bool {
        self.config.block_entries().any(|entry| entry.serial == serial)
    }

    pub fn identity(&self, drive: &str) -> Option<&Identity> {
        self.record.as_ref()?.drives.get(drive)
    }
}

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
}

/// The files at one moment, with an interrupted write counted as finished.
#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    folder: PathBuf,
    contents: Contents,
}

/// The store, for one process and thread alone.
pub struct Locked {
    pub snapshot: Snapshot,
    _lock: File,
}

impl Store {
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self { folder: state_dir.into() }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(CONFIG)
    }

    /// The valid config. An interrupted write is finished first, if we may write.
    pub fn read(&self) -> Result<Stored, ReadError> {
        if self.folder.join(JOURNAL).exists()
            && let Err(error) = self.lock()
        {
            tracing::warn!("cannot finish an interrupted write of the config: {error:#}");
        }
        self.peek()?.stored()
    }

    /// Looks at the files, and writes nothing.
    pub fn peek(&self) -> Result<Snapshot, ReadError> {
        // The folder itself is the lock, so that a reader need not create a file.
        let lock = File::open(&self.folder).and_then(|lock| lock.lock_shared().map(|()| lock));
        let contents = match lock {
            Ok(_lock) => match self.load()? {
                (contents, Some(journal)) => journal.outcome(&contents),
                (contents, None) => contents,
            },
            Err(error) if error.kind() == ErrorKind::NotFound => Contents::new(),
            Err(error) => return Err(unreadable(&self.folder, &error)),
        };
        Ok(Snapshot { folder: self.folder.clone(), contents })
    }

    /// Waits for all other readers and writers, and clears up after one that died.
    pub fn lock(&self) -> anyhow::Result<Locked> {
        let lock = std::fs::create_dir_all(&self.folder)
            .and_then(|()| File::open(&self.folder))
            .and_then(|lock| lock.lock().map(|()| lock))
            .with_context(|| format!("cannot lock {}", self.folder.display()))?;
        let (mut contents, journal) = self.load()?;
        if let Some(journal) = journal {
            journal.finish(&self.folder, &contents)?;
            contents = journal.outcome(&contents);
        }
        for name in NAMES.into_iter().chain([JOURNAL]) {
            files::remove_drafts(&self.folder.join(name))?;
        }
        Ok(Locked { snapshot: Snapshot { folder: self.folder.clone(), contents }, _lock: lock })
    }

    /// Reads the valid config, edits it and writes it back, all under the lock.
    pub fn update(
        &self,
        edit: impl FnOnce(&mut Config) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let locked = self.lock()?;
        let mut stored = locked.snapshot.stored()?;
        edit(&mut stored.config)?;
        locked.write(&stored)
    }

    /// The newest valid config among those that were set aside.
    pub fn last_set_aside(&self) -> Option<Stored> {
        let names =
            self.folder.read_dir().ok()?.flatten().flat_map(|it| it.file_name().into_string());
        let suffixes = names.filter_map(|name| Some(name[name.find(SET_ASIDE)?..].to_owned()));
        BTreeSet::from_iter(suffixes).iter().rev().find_map(|suffix| {
            let copy = |name| {
                Some((name, std::fs::read(self.folder.join(format!("{name}{suffix}"))).ok()?))
            };
            let contents = NAMES.into_iter().filter_map(copy).collect();
            Snapshot { folder: self.folder.clone(), contents }.last_valid()
        })
    }

    fn load(&self) -> Result<(Contents, Option<Journal>), ReadError> {
        let mut contents = Contents::new();
        for name in NAMES.into_iter().chain([JOURNAL]) {
            let path = self.folder.join(name);
            match std::fs::read(&path) {
                Ok(bytes) => _ = contents.insert(name, bytes),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(unreadable(&path, &error)),
            }
        }
        let journal = contents.remove(JOURNAL).map(|bytes| Journal::parse(&bytes)).transpose();
        Ok((contents, journal.map_err(|error| corrupt(&self.folder.join(JOURNAL), &error))?))
    }
}

impl Snapshot {
    pub fn stored(&self) -> Result<Stored, ReadError> {
        let path = self.folder.join(CONFIG);
        let (file, twin) = (self.parse::<Value>(CONFIG)?, self.parse::<Value>(TWIN));
        let twin = twin.map_err(|error| match error {
            ReadError::Absent(_) => {
                corrupt(&path, &anyhow::anyhow!("its twin, {TWIN}, is missing"))
            }
            other => other,
        })?;
        if file != twin {
            // What is no config at all is not worth a list of differences.
            self.as_edited()?;
            return Err(ReadError::Edited { path, differences: json::differences(&twin, &file) });
        }
        self.valid(CONFIG)
    }

    /// The config as it was last written by a program: the twin's.
    pub fn as_written(&self) -> Result<Stored, ReadError> {
        self.valid(TWIN)
    }

    /// Whichever of the two files is valid, for knowing whose the drives are.
    pub fn last_valid(&self) -> Option<Stored> {
        self.valid(TWIN).or_else(|_| self.valid(CONFIG)).ok()
    }

    /// The config as a person may have left it, unchecked.
    pub fn as_edited(&self) -> Result<Config, ReadError> {
        self.parse(CONFIG)
    }

    /// The record, whether or not it describes the config.
    pub fn record(&self) -> Result<Option<Record>, ReadError> {
        if !self.contents.contains_key(RECORD) {
            return Ok(None);
        }
        match self.parse::<Value>(RECORD)?["version"].as_u64() {
            Some(version) if version > record::VERSION => Err(ReadError::Unreadable {
                path: self.folder.join(RECORD),
                cause: format!("a newer spdk-agent wrote it, in version {version} of its format"),
            }),
            _ => self.parse(RECORD).map(Some),
        }
    }

    fn valid(&self, name: &str) -> Result<Stored, ReadError> {
        let config = self.parse(name)?;
        check_shape(&config).map_err(|error| corrupt(&self.folder.join(name), &error))?;
        // The control plane needs only the config, so a bad record must not take that away.
        let record = self.record().ok().flatten().filter(|record| record.describes(&config));
        Ok(Stored { config, record })
    }

    fn parse<T: DeserializeOwned>(&self, name: &str) -> Result<T, ReadError> {
        let path = self.folder.join(name);
        let Some(bytes) = self.contents.get(name) else { return Err(ReadError::Absent(path)) };
        json::decode(bytes)
            .and_then(|text| Ok(serde_json::from_str(&text)?))
            .map_err(|error| corrupt(&path, &error))
    }
}

impl Locked {
    /// Writes both files, and the record if there is one.
    pub fn write(self, stored: &Stored) -> anyhow::Result<()> {
        check_shape(&stored.config).context("the new config is invalid")?;
        let text = json::encode(&stored.config)?;
        let mut texts = vec![(CONFIG, Some(text.clone())), (TWIN, Some(text))];
        if let Some(record) = &stored.record {
            texts.push((RECORD, Some(json::encode(record)?)));
        }
        self.commit(texts)
    }

    /// Writes the record alone.
    pub fn adopt(self, record: &Record) -> anyhow::Result<()> {
        self.commit([(RECORD, Some(json::encode(record)?))])
    }

    /// Copies the files to other names, and returns the path of the first copy if there is any.
    pub fn keep_copies(&self) -> anyhow::Result<Option<PathBuf>> {
        let Snapshot { folder, contents } = &self.snapshot;
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let copy_of =
            |name| folder.join(format!("{name}{SET_ASIDE}{}", time.replace([':', '-'], "")));
        for (name, content) in contents {
            ensure!(!copy_of(name).exists(), "{} exists already", copy_of(name).display());
            files::replace(&copy_of(name), content, 0o444)?;
        }
        Ok(contents.keys().next().map(copy_of))
    }

    /// Leaves only copies, so that nothing takes the files for the current config.
    pub fn set_aside(self) -> anyhow::Result<Option<PathBuf>> {
        let copy = self.keep_copies()?;
        if copy.is_some() {
            self.commit(NAMES.map(|name| (name, None)))?;
        }
        Ok(copy)
    }

    fn commit(
        self,
        texts: impl IntoIterator<Item = (&'static str, Option<String>)>,
    ) -> anyhow::Result<()> {
        let Snapshot { folder, contents } = &self.snapshot;
        Journal::new(contents, texts).commit(folder, contents)
    }
}

fn corrupt(path: &Path, cause: &anyhow::Error) -> ReadError {
    ReadError::Corrupt { path: path.to_owned(), cause: format!("{cause:#}") }
}

fn unreadable(path: &Path, cause: &std::io::Error) -> ReadError {
    ReadError::Unreadable { path: path.to_owned(), cause: cause.to_string() }
}
