//! Keeps `sn_config_file`, its read-only twin and our record in step. Everything here blocks.

mod aside;
mod journal;
pub mod json;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::journal::{Contents, Journal};
use super::config::Config;
use super::stamp::{self, ConfigStamp};
use super::validate::check_shape;
use crate::base::files;

const CONFIG: &str = "sn_config_file";
const TWIN: &str = "sn_config_file_read_only";
const RECORD: &str = "sn_config_record";
const JOURNAL: &str = "sn_config_journal";
const TURN: &str = ".configure.lock";
const NAMES: [&str; 3] = [CONFIG, TWIN, RECORD];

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
    pub record: Option<ConfigStamp>,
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

    /// See [`Snapshot::last_valid`]. Files that cannot be read give nothing.
    pub fn last_valid(&self) -> Option<Stored> {
        self.peek().ok()?.last_valid()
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
        let lock = self.lock_folder()?;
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

    /// Keeps out other commands that change the config, until the file is dropped.
    ///
    /// It is not the store's own lock: readers must not wait for a question or a format.
    pub fn await_turn(&self, on_wait: impl FnOnce()) -> anyhow::Result<File> {
        let turn = std::fs::create_dir_all(&self.folder).and_then(|()| {
            let turn = File::create(self.folder.join(TURN))?;
            if turn.try_lock().is_err() {
                on_wait();
                turn.lock()?;
            }
            Ok(turn)
        });
        turn.with_context(|| format!("cannot write in {}", self.folder.display()))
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

    fn lock_folder(&self) -> anyhow::Result<File> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| File::open(&self.folder))
            .and_then(|lock| lock.lock().map(|()| lock))
            .with_context(|| format!("cannot lock {}", self.folder.display()))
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
        let parse = |bytes: Vec<u8>| Journal::parse(&self.folder.join(JOURNAL), &bytes);
        let journal = contents.remove(JOURNAL).map(parse).transpose()?;
        Ok((contents, journal))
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

    pub fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }

    pub fn lacks_twin(&self) -> bool {
        !self.contents.contains_key(TWIN)
    }

    /// The config as a person may have left it, unchecked.
    pub fn as_edited(&self) -> Result<Config, ReadError> {
        self.parse(CONFIG)
    }

    /// The record, whether or not it describes the config.
    pub fn record(&self) -> Result<Option<ConfigStamp>, ReadError> {
        if !self.contents.contains_key(RECORD) {
            return Ok(None);
        }
        match self.parse::<Value>(RECORD)?["version"].as_u64() {
            Some(version) if version > stamp::VERSION => Err(ReadError::Unreadable {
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
        let parse = || {
            let text = json::decode(bytes)?;
            let mut reader = serde_json::Deserializer::from_str(&text);
            let value = serde_path_to_error::deserialize(&mut reader)?;
            reader.end()?;
            anyhow::Ok(value)
        };
        parse().map_err(|error| corrupt(&path, &error))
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
        let withdrawn = self.snapshot.folder.join(aside::WITHDRAWN);
        self.commit(texts)?;
        files::remove(&withdrawn)
    }

    /// Writes the record alone.
    pub fn adopt(self, record: &ConfigStamp) -> anyhow::Result<()> {
        self.commit([(RECORD, Some(json::encode(record)?))])
    }

    /// Writes the twin alone, from the file.
    pub fn rebuild_twin(self) -> anyhow::Result<()> {
        let text = json::encode(&self.snapshot.parse::<Value>(CONFIG)?)?;
        self.commit([(TWIN, Some(text))])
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
