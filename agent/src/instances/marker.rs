//! Remembers that a static instance's SPDK has answered since the host booted.
//!
//! Without that, an agent that was killed would come back to a crashed instance as to one that
//! has not started yet. Its port would refuse, and the arbiter would lose its 500.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use probes::Host;
use serde::{Deserialize, Serialize};

use super::{InstanceSpec, State};
use crate::base::files;
use crate::base::folders::HostSettings;

const VERSION: u32 = 1;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const EXTENSION: &str = "answered";
const MAX_SIZE: u64 = 4096;

/// Where a command keeps its markers.
#[derive(Debug, Clone)]
pub enum MarkerFolder {
    /// A sidecar has no other folder that outlives its container.
    BesideSocket,
    RunDir(PathBuf, Host),
}

impl MarkerFolder {
    /// For a new SPDK at `socket`: its sidecar must not take it for the last one, crashed.
    pub fn clear_beside(socket: &Path) -> anyhow::Result<()> {
        files::remove(&socket.with_added_extension(EXTENSION))
    }

    pub fn run_dir(settings: &HostSettings) -> Self {
        Self::RunDir(settings.run_dir.clone(), settings.host.clone())
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Content {
    version: u32,
    boot_id: String,
    socket: String,
}

pub(super) struct Marker {
    path: PathBuf,
    socket: String,
    host: Host,
    is_a_sidecars: bool,
    /// What was last asked of the file, so that a failure is logged once.
    is_set: Option<bool>,
}

impl Marker {
    pub fn new(folder: &MarkerFolder, spec: &InstanceSpec) -> Self {
        let (path, host) = match folder {
            MarkerFolder::BesideSocket => {
                (spec.socket.with_added_extension(EXTENSION), Host::new("/"))
            }
            MarkerFolder::RunDir(folder, host) => {
                let name = format!("answered-{}-{}.json", spec.address.ip(), spec.address.port());
                (folder.join(name), host.clone())
            }
        };
        let is_a_sidecars = matches!(folder, MarkerFolder::BesideSocket);
        Self { path, socket: spec.socket.display().to_string(), host, is_a_sidecars, is_set: None }
    }

    /// Whether an earlier agent has left it, in this boot and for this socket.
    pub fn is_found(&self) -> bool {
        self.read().unwrap_or_else(|error| {
            let path = self.path.display();
            tracing::warn!("cannot tell whether SPDK has answered before: {path}: {error:#}");
            false
        })
    }

    pub fn set(&mut self, has_answered: bool) {
        if self.is_set.replace(has_answered) == Some(has_answered) {
            return;
        }
        let outcome = if has_answered { self.write() } else { files::remove(&self.path) };
        if let Err(error) = outcome {
            tracing::warn!("the next agent may mistake this instance's state: {error:#}");
        }
    }

    /// After an orderly stop, SPDK may be stopped on purpose with nobody to see it. A sidecar
    /// is stopped just after its SPDK, so not even the crash that it saw was one.
    pub fn leave(mut self, state: State) {
        if self.is_a_sidecars || state != State::Crashed {
            self.set(false);
        }
    }

    fn read(&self) -> anyhow::Result<bool> {
        let file = match self.path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => file?,
        };
        ensure!(file.is_file() && file.len() <= MAX_SIZE, "it is no marker of the agent's");
        Ok(serde_json::from_slice::<Content>(&fs::read(&self.path)?)? == self.content()?)
    }

    fn write(&self) -> anyhow::Result<()> {
        files::replace(&self.path, &serde_json::to_vec(&self.content()?)?, 0o600)
    }

    fn content(&self) -> anyhow::Result<Content> {
        Ok(Content { version: VERSION, boot_id: boot_id(&self.host)?, socket: self.socket.clone() })
    }
}

pub(super) fn boot_id(host: &Host) -> anyhow::Result<String> {
    let text = match host.read(BOOT_ID)? {
        Some(text) => text,
        None => fs::read_to_string(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))?,
    };
    Ok(text.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        let fixture = include_str!("../../../tests/fixtures/instances/answered-v1.json").trim();
        let content: Content = serde_json::from_str(fixture).unwrap();
        assert_eq!(
            (content.version, &*serde_json::to_string(&content).unwrap()),
            (VERSION, fixture)
        );
    }
}
