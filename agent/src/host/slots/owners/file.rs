//! Keeps the owners in `<state-dir>/slot_owners`. Everything here blocks.
//!
//! A stored instance that the file has not heard of counts as a start. So a slot is protected
//! although an earlier release has started it, or the file is lost.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Holding, Owners, Taking};
use crate::base::{files, formats};
use crate::host::slots::store::{Snapshot, Store, json};

const NAME: &str = "slot_owners";
const LOCK: &str = ".slot_owners.lock";
const VERSION: u64 = formats::SLOT_OWNERS.version as u64;

#[derive(Default, Serialize, Deserialize)]
struct Content {
    version: u64,
    holdings: Vec<Holding>,
    known_starts: BTreeSet<String>,
}

/// What the record of an instance tells.
pub enum StoredStart {
    Read {
        taking: Taking,
        /// Whether its SPDK is known to have ended before it could be told to write anything.
        came_to_nothing: bool,
    },
    /// Without a port, it stands for all records.
    Unreadable { port: Option<u16>, cause: String },
}

struct Loaded {
    owners: Owners,
    /// What the file itself has.
    content: Content,
    /// Why a slot may have an owner that `owners` lacks.
    doubt: Option<String>,
}

impl Loaded {
    fn beyond_doubt(self) -> anyhow::Result<Self> {
        match &self.doubt {
            Some(cause) => bail!("cannot tell who owns the slots: {cause}"),
            None => Ok(self),
        }
    }
}

#[derive(Debug, Clone)]
pub struct OwnerFile {
    state_dir: PathBuf,
    stored_starts: fn(&Path) -> Vec<StoredStart>,
}

impl OwnerFile {
    /// `stored_starts` gives the stored instances of a state folder, oldest first.
    pub fn new(state_dir: &Path, stored_starts: fn(&Path) -> Vec<StoredStart>) -> Self {
        Self { state_dir: state_dir.to_owned(), stored_starts }
    }

    pub fn path(&self) -> PathBuf {
        self.state_dir.join(NAME)
    }

    pub fn read(&self) -> anyhow::Result<Owners> {
        Ok(self.load()?.beyond_doubt()?.owners)
    }

    /// For reports, which can do without the owners that only an unreadable record would tell.
    pub fn read_known(&self) -> anyhow::Result<Owners> {
        Ok(self.load()?.owners)
    }

    /// Logs the owners that only a stored instance tells, since its node may have been removed.
    pub fn log_derived(&self) {
        let Ok(Loaded { owners, content, .. }) = self.load() else { return };
        for Holding { cluster, rpc_port: port, .. } in &owners.holdings {
            if !content.holdings.iter().any(|it| (&it.cluster, &it.rpc_port) == (cluster, port)) {
                tracing::info!(
                    cluster,
                    port,
                    "a stored instance makes this cluster its slot's owner: if the node has been \
                     removed, see `spdk-agent slots release`"
                );
            }
        }
    }

    /// Lets `change` edit the owners under a lock, and stores them if it did.
    pub fn update<T>(
        &self,
        change: impl FnOnce(&mut Owners) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let _lock = fs::create_dir_all(&self.state_dir)
            .and_then(|()| File::create(self.state_dir.join(LOCK)))
            .and_then(|lock| lock.lock().map(|()| lock))
            .with_context(|| format!("cannot lock {}", self.path().display()))?;
        let Loaded { mut owners, content: before, .. } = self.load()?.beyond_doubt()?;
        let outcome = change(&mut owners)?;
        let Owners { holdings, known_starts, .. } = owners;
        let content = Content { version: VERSION, holdings, known_starts };
        if content.holdings != before.holdings || content.known_starts != before.known_starts {
            files::remove_drafts(&self.path())?;
            files::replace(&self.path(), json::encode(&content)?.as_bytes(), 0o644)?;
        }
        Ok(outcome)
    }

    fn load(&self) -> anyhow::Result<Loaded> {
        let path = self.path();
        let content = parse(&path).map_err(|cause| {
            anyhow!(
                "cannot tell who owns the slots: {}: {cause:#}. Once it is moved away, the stored \
                 instances tell",
                path.display()
            )
        })?;
        let store = Store::new(&self.state_dir);
        let set_aside = || store.set_aside_files().ok()?.iter().find_map(Snapshot::last_valid);
        let stored = store.last_valid().or_else(set_aside);
        let mut owners = Owners { holdings: content.holdings.clone(), ..Owners::of_config(stored) };
        let mut doubt = None;
        for start in (self.stored_starts)(&self.state_dir) {
            match start {
                StoredStart::Read { taking, .. }
                    if !content.known_starts.contains(&taking.start_id) =>
                {
                    owners.take(&taking);
                }
                StoredStart::Read { taking: Taking { start_id, .. }, came_to_nothing } => {
                    if came_to_nothing {
                        owners.holdings.retain(|it| it.first_start.as_ref() != Some(&start_id));
                    }
                    owners.known_starts.insert(start_id);
                }
                StoredStart::Unreadable { port, cause } => {
                    // It may be any of these, and must not undo a release once it can be read.
                    owners.known_starts.extend(content.known_starts.iter().cloned());
                    if !content.holdings.iter().any(|it| Some(it.rpc_port) == port) {
                        doubt = Some(cause);
                    }
                }
            }
        }
        Ok(Loaded { owners, content, doubt })
    }
}

fn parse(path: &Path) -> anyhow::Result<Content> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Content::default()),
        bytes => bytes?,
    };
    let read = || anyhow::Ok(serde_json::from_str::<Value>(&json::decode(&bytes)?)?);
    let value = read().context("it is corrupt")?;
    let version = value["version"].as_u64().context("it is corrupt: it has no version")?;
    ensure!(version == VERSION, "it has version {version}, and this agent knows {VERSION}");
    serde_path_to_error::deserialize(value).context("it is corrupt")
}
