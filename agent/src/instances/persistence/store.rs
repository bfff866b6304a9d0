//! An instance's folder: its saved configuration, earlier ones, and which SPDK that describes.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::configuration::Configuration;
use super::session::Process;
use crate::base::{files, formats};

const VERSION: u32 = formats::SAVED_SPDK.version;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Of each of the two series.
const COPIES: usize = 5;
const EARLIER: &str = "earlier";
const SET_ASIDE: &str = "set-aside";
/// With its series appended, a copy that has yet to join that.
const OUTGOING: &str = ".outgoing";
const LOCK_POLL: Duration = Duration::from_millis(5);
/// The file holds keys.
pub const MODE: u32 = 0o600;

/// How an SPDK relates to the saved configuration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// A restore has begun, so SPDK has only a part, which must not be saved.
    Restoring,
    /// The file follows this SPDK.
    Followed,
    /// The file holds something that this SPDK never had, so a save sets it aside.
    Diverged,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    boot_id: String,
    pub socket: PathBuf,
    process: Process,
    relation: Relation,
}

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn new(state_dir: &Path, port: u16) -> Self {
        Self { folder: state_dir.join("spdk-config").join(port.to_string()) }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("config.json")
    }

    /// Keeps other agents and commands from saving or restoring, until the file is dropped.
    pub async fn lock(&self, patience: Duration) -> anyhow::Result<File> {
        let (path, since) = (self.folder.join("lock"), Instant::now());
        let file = (DirBuilder::new().recursive(true).mode(0o700).create(&self.folder))
            .and_then(|()| File::options().append(true).create(true).mode(MODE).open(&path))
            .with_context(|| format!("cannot open {}", path.display()))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if since.elapsed() < patience => {
                    tokio::time::sleep(LOCK_POLL).await;
                }
                Err(error) => bail!("cannot lock {}: {error}", path.display()),
            }
        }
    }

    pub fn load(&self) -> anyhow::Result<Option<Configuration>> {
        read(&self.path(), Configuration::parse)
    }

    /// Replaces the saved configuration, unless it is the same. The old one joins the earlier
    /// ones; or those set aside, which ordinary saves do not push out.
    pub fn write(&self, new: &Configuration, sets_aside: bool) -> anyhow::Result<()> {
        let path = self.path();
        let outgoing = |series| self.folder.join(format!("{OUTGOING}-{series}"));
        // An older agent's leftover does not name its series.
        self.recover(&self.folder.join(OUTGOING), SET_ASIDE)?;
        for series in [EARLIER, SET_ASIDE] {
            self.recover(&outgoing(series), series)?;
        }
        let series = match self.load() {
            Ok(Some(old)) if old == *new => return Ok(()),
            Ok(None) => None,
            Ok(Some(_)) if !sets_aside => Some(EARLIER),
            Ok(Some(_)) | Err(_) => Some(SET_ASIDE),
        };
        files::remove_drafts(&path)?;
        let keeping = || format!("cannot keep a copy of {}", path.display());
        if let Some(series) = series {
            fs::hard_link(&path, outgoing(series)).with_context(keeping)?;
        }
        files::replace(&path, &new.to_file(SystemTime::now())?, MODE)?;
        // Only now, or the retries of a failing save would push every copy out.
        series.map_or(Ok(()), |it| self.shift_in(&outgoing(it), it)).with_context(keeping)
    }

    /// Keeps what an interrupted write left as the only copy, once it had replaced the file.
    fn recover(&self, leftover: &Path, series: &str) -> anyhow::Result<()> {
        let is_current =
            |file: &fs::Metadata| fs::metadata(self.path()).is_ok_and(|it| it.ino() == file.ino());
        match fs::symlink_metadata(leftover) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Ok(file) if !file.is_file() || is_current(&file) => files::remove(leftover),
            file => (file.and_then(|_| self.shift_in(leftover, series)))
                .with_context(|| format!("cannot keep {}", leftover.display())),
        }
    }

    fn shift_in(&self, newest: &Path, series: &str) -> io::Result<()> {
        let copy = |number: usize| self.folder.join(format!("{series}-{number}.json"));
        // Only up to a gap, so that finishing an interrupted shift pushes no further copy out.
        let gap = (1..COPIES).find(|number| !copy(*number).exists()).unwrap_or(COPIES);
        for number in (1..gap).rev() {
            fs::rename(copy(number), copy(number + 1))?;
        }
        fs::rename(newest, copy(1))
    }

    pub fn record(&self) -> anyhow::Result<Option<Record>> {
        read(&self.record_path(), |text| {
            let record: Record = serde_json::from_slice(text)?;
            ensure!(record.version == VERSION, "it has version {}", record.version);
            Ok(record)
        })
    }

    /// `None` for a new SPDK.
    pub fn relation_to(&self, process: Process) -> anyhow::Result<Option<Relation>> {
        let boot_id = boot_id()?;
        let record = self.record()?.filter(|it| it.process == process && it.boot_id == boot_id);
        Ok(record.map(|record| record.relation))
    }

    pub fn note(&self, socket: &Path, process: Process, relation: Relation) -> anyhow::Result<()> {
        let (boot_id, socket) = (boot_id()?, std::path::absolute(socket)?);
        let record = Record { version: VERSION, boot_id, socket, process, relation };
        files::replace(&self.record_path(), &serde_json::to_vec(&record)?, MODE)
    }

    fn record_path(&self) -> PathBuf {
        self.folder.join("spdk.json")
    }
}

/// `None` if there is no such file.
pub fn read<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map_err(Into::into).and_then(|text| parse(&text)).map(Some),
    }
    .with_context(|| format!("cannot read {}", path.display()))
}

fn boot_id() -> anyhow::Result<String> {
    let text = fs::read_to_string(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))?;
    Ok(text.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_and_another_boot_has_another_spdk() {
        let fixture = include_str!("../../../../tests/fixtures/instances/spdk-v1.json").trim();
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path(), 4422);
        files::replace(&store.record_path(), fixture.as_bytes(), MODE).unwrap();
        let record = store.record().unwrap().unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), fixture);
        assert_eq!(store.relation_to(record.process).unwrap(), None);

        store.note(&record.socket, record.process, record.relation).unwrap();
        assert_eq!(store.relation_to(record.process).unwrap(), Some(Relation::Followed));
    }
}
