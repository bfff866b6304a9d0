//! Keeps the records in `<state-dir>/instances/<port>.json`. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::record::{Stage, StoredInstance};
use crate::base::{files, formats};
use crate::instances::UnreadableRecord;

const VERSION: u32 = formats::INSTANCE.version;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Anything {}

/// The records under `state_dir` that an agent would not serve. It changes nothing.
pub fn unreadable_records(state_dir: &Path) -> Vec<UnreadableRecord> {
    RecordFiles::new(state_dir).load().into_iter().filter_map(Result::err).collect()
}

/// The readable records under `state_dir`.
pub fn stored_instances(state_dir: &Path) -> Vec<StoredInstance> {
    RecordFiles::new(state_dir).load().into_iter().flatten().collect()
}

/// Whether an SPDK that we have started may run, by the records under `state_dir`.
pub fn may_have_instances(state_dir: &Path) -> bool {
    let records = RecordFiles::new(state_dir).load();
    records.iter().any(|record| !record.as_ref().is_ok_and(|it| it.stage == Stage::Killed))
}

/// The port whose record `path` is.
pub fn port_of(path: &Path) -> Option<u16> {
    path.file_name()?.to_str()?.strip_suffix(".json")?.parse().ok()
}

/// The earliest that serves `record` rightly. A reader of version 1 skips the fields that it lacks,
/// so it would seek the socket elsewhere, or take a sidecar's port. To serve only the new one of two
/// passwords is better than to serve nothing.
fn version_for(StoredInstance { launch, .. }: &StoredInstance) -> u32 {
    if launch.container.is_some() || launch.has_sidecar { 2 } else { 1 }
}

#[derive(Debug, Clone)]
pub struct RecordFiles {
    folder: PathBuf,
}

impl RecordFiles {
    pub fn new(state_dir: &Path) -> Self {
        Self { folder: state_dir.join("instances") }
    }

    /// Every record, or why it cannot be read. One bad file must not keep the other instances down.
    pub fn load(&self) -> Vec<Result<StoredInstance, UnreadableRecord>> {
        let paths = self.folder.read_dir().and_then(|entries| {
            entries.map(|entry| Ok(entry?.path())).collect::<io::Result<BTreeSet<_>>>()
        });
        let read = |port| {
            self.read(port).map_err(|error| UnreadableRecord {
                path: self.path(port),
                error: format!("{error:#}"),
            })
        };
        match paths {
            Ok(paths) => paths.iter().filter_map(|path| port_of(path)).map(read).collect(),
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                let error = format!("it cannot be listed: {error}");
                vec![Err(UnreadableRecord { path: self.folder.clone(), error })]
            }
        }
    }

    /// Writes the record of `port`, or removes it.
    pub fn save(&self, port: u16, record: Option<&StoredInstance>) -> anyhow::Result<()> {
        let path = self.path(port);
        (self.folder.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&self.folder))
            .with_context(|| format!("cannot create {}", self.folder.display()))?;
        files::remove_drafts(&path)?;
        let Some(content) = record else { return files::remove(&path) };
        let version = version_for(content);
        let text = serde_json::to_string_pretty(&Versioned { version, content })?;
        files::replace(&path, format!("{text}\n").as_bytes(), 0o600)
    }

    fn read(&self, port: u16) -> anyhow::Result<StoredInstance> {
        let bytes = fs::read(self.path(port))?;
        // The parser's own words may quote the password.
        let corrupt = |error: serde_json::Error| anyhow!("it is corrupt at line {}", error.line());
        let Versioned::<Anything> { version, .. } =
            serde_json::from_slice(&bytes).map_err(corrupt)?;
        ensure!(
            (1..=VERSION).contains(&version),
            "it has version {version}, and this agent knows {VERSION}"
        );
        let mut reader = serde_json::Deserializer::from_slice(&bytes);
        let content: StoredInstance =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| {
                anyhow!("it is corrupt at line {}, in `{}`", error.inner().line(), error.path())
            })?;
        ensure!(content.launch.port() == port, "it is the record of another port");
        Ok(content)
    }

    fn path(&self, port: u16) -> PathBuf {
        self.folder.join(format!("{port}.json"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../../../tests/fixtures/instances/v1.json");

    #[test]
    fn version_1_has_the_tenant() {
        let fixture = include_str!("../../../tests/fixtures/instances/v1-tenant.json");
        let record: StoredInstance = serde_json::from_str(fixture).unwrap();
        assert_eq!(record.launch.tenant.as_deref(), Some("blue"));
    }

    #[test]
    fn version_1_has_the_previous_password() {
        let fixture = include_str!("../../../tests/fixtures/instances/v1-rotation.json");
        let record: StoredInstance = serde_json::from_str(fixture).unwrap();
        assert!(record.previous_password.is_some_and(|it| it != record.launch.password));
    }

    #[test]
    fn version_2_is_written_only_where_version_1_would_be_misread() {
        let fixture = include_str!("../../../tests/fixtures/instances/v2.json");
        let state = tempfile::tempdir().unwrap();
        let store = RecordFiles::new(state.path());
        let written = |record: &StoredInstance| {
            store.save(4420, Some(record)).unwrap();
            assert_eq!(store.read(4420).unwrap(), *record);
            serde_json::from_slice::<serde_json::Value>(&fs::read(store.path(4420)).unwrap())
                .unwrap()
        };
        let docker = written(&serde_json::from_str(fixture).unwrap());
        assert_eq!(docker, fixture.parse::<serde_json::Value>().unwrap());

        let version_with = |change: fn(&mut StoredInstance)| {
            let mut record = serde_json::from_str(FIXTURE).unwrap();
            change(&mut record);
            written(&record)["version"].take()
        };
        assert_eq!(version_with(|it| it.launch.has_sidecar = true), 2);
        assert_eq!(version_with(|it| it.previous_password = Some(it.launch.password.clone())), 1);
        assert_eq!(version_with(|it| it.launch.tenant = Some("blue".into())), 1);
    }

    #[test]
    fn version_1_is_read_and_written_beside_bad_files() {
        let state = tempfile::tempdir().unwrap();
        let store = RecordFiles::new(state.path());
        fs::create_dir(&store.folder).unwrap();
        fs::write(store.path(4420), FIXTURE).unwrap();
        fs::write(store.path(4422), &FIXTURE[..200]).unwrap();
        fs::write(store.path(4424), r#"{"version": 3}"#).unwrap();

        let (good, bad): (Vec<_>, Vec<_>) = store.load().into_iter().partition(Result::is_ok);
        let bad = format!("{bad:?}");
        assert!(bad.contains("it is corrupt") && bad.contains("it has version 3"), "{bad}");
        let [Ok(record)] = &good[..] else { panic!("{good:?}") };
        let written = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        store.save(4420, Some(record)).unwrap();
        assert_eq!(written(&fs::read_to_string(store.path(4420)).unwrap()), written(FIXTURE));
    }
}
