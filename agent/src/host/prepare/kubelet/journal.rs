//! A change of the kubelet. It is on record from before its first write until it is kept or undone.

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use probes::Host;
use probes::kubelet::Kubelet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Heartbeat;
use crate::base::{files, formats};

const FILE_NAME: &str = "kubelet-change.json";
const VERSION: u64 = formats::KUBELET_CHANGE.version as u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journal {
    pub(super) unit: String,
    pub(super) files: Vec<FileChange>,
    pub(super) checkpoint: PathBuf,
    /// Otherwise the checkpoint stays valid, and running pods keep their CPUs.
    pub(super) resets_checkpoint: bool,
    pub(super) health_address: Option<SocketAddr>,
    pub(super) replaced: Process,
    /// The last one of the kubelet that is replaced.
    pub(super) heartbeat: Option<Heartbeat>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FileChange {
    /// As the host knows it.
    pub path: PathBuf,
    pub old: String,
    pub new: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Process {
    pid: u32,
    started: u64,
}

impl From<&Kubelet> for Process {
    fn from(kubelet: &Kubelet) -> Self {
        Self { pid: kubelet.pid, started: kubelet.started }
    }
}

impl Journal {
    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join(FILE_NAME)
    }

    /// The change that an agent has begun and not ended.
    pub fn read(state_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = Self::path(state_dir);
        let journal = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(anyhow::Error::from).and_then(|bytes| Self::parse(&bytes)),
        };
        journal.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let stored: Value = serde_json::from_slice(bytes)?;
        let version = &stored["version"];
        ensure!(*version == VERSION, "it has version {version}, and this agent knows {VERSION}");
        Ok(serde_json::from_value(stored)?)
    }

    fn stored(&self) -> anyhow::Result<Value> {
        let mut stored = serde_json::to_value(self)?;
        stored["version"] = json!(VERSION);
        Ok(stored)
    }

    pub(super) fn write(&self, state_dir: &Path) -> anyhow::Result<()> {
        files::replace(&Self::path(state_dir), &serde_json::to_vec_pretty(&self.stored()?)?, 0o600)
    }
}

/// Its methods take the [whole](Host::whole) host.
impl FileChange {
    /// The old file, where systemd finds it without us. A kubelet reads no drop-in of such a name.
    pub fn backup(&self) -> PathBuf {
        self.beside(".spdk-agent-old")
    }

    pub fn holds(&self, host: &Host, text: &str) -> anyhow::Result<bool> {
        Ok(host.read_bytes(&self.path)?.is_some_and(|bytes| bytes == text.as_bytes()))
    }

    pub fn back_up(&self, host: &Host) -> anyhow::Result<()> {
        self.write(host, &self.backup(), &self.old)
    }

    /// It looks first: on a read-only file system, removing what is not there fails too.
    pub fn drop_backup(&self, host: &Host) -> anyhow::Result<()> {
        if host.exists(self.backup())? { files::remove(&host.path(self.backup())) } else { Ok(()) }
    }

    pub fn apply(&self, host: &Host) -> anyhow::Result<()> {
        ensure!(self.holds(host, &self.old)?, "{} has just changed", self.path.display());
        self.write(host, &self.path, &self.new)
    }

    /// What somebody else has written since then stays.
    pub fn undo(&self, host: &Host) -> anyhow::Result<()> {
        if self.holds(host, &self.new)? {
            self.write(host, &self.path, &self.old)?;
        }
        Ok(())
    }

    /// Leaves the file as it was at first, under the name that simplyblock gives such a copy.
    pub fn keep_original(&self, host: &Host) -> anyhow::Result<()> {
        let copy = self.beside(".pre-simplyblock.bak");
        if host.exists(&copy)? { Ok(()) } else { self.write(host, &copy, &self.old) }
    }

    /// With the owner and mode of the file itself.
    fn write(&self, host: &Host, path: &Path, text: &str) -> anyhow::Result<()> {
        let (model, path) = (host.path(&self.path), host.path(path));
        let model = model.metadata().with_context(|| format!("cannot read {}", model.display()))?;
        files::replace(&path, text.as_bytes(), model.mode() & 0o777)?;
        chown(&path, Some(model.uid()), Some(model.gid()))
            .with_context(|| format!("cannot set the owner of {}", path.display()))
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &[u8] = include_bytes!("../../../../../tests/fixtures/kubelet-change-v1.json");

    #[test]
    fn the_first_format_is_read_and_written() {
        let journal = Journal::parse(FIXTURE).unwrap();
        assert_eq!(
            journal.files[0].backup(),
            Path::new("/var/lib/kubelet/config.yaml.spdk-agent-old")
        );
        assert_eq!(journal.stored().unwrap(), serde_json::from_slice::<Value>(FIXTURE).unwrap());
        let later = String::from_utf8_lossy(FIXTURE).replace("\"version\": 1", "\"version\": 2");
        assert!(Journal::parse(later.as_bytes()).is_err());
    }
}
