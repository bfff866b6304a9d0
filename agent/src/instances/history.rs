//! What has become of the SPDKs on one port since the host booted.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::ensure;
use parking_lot::Mutex;
use probes::Host;
use serde::{Deserialize, Serialize};
use spdk_client::Link;

use super::persistence::Process;
use super::process::{self, ProcessState};
use super::{Ending, Health, InstanceSpec, MarkerFolder, State, marker};
use crate::base::files;

const VERSION: u32 = 1;

/// By port, since a history outlives the instance that a start replaces.
#[derive(Default)]
pub(super) struct Histories {
    /// `None` if they end with this agent.
    folder: Option<(PathBuf, Host)>,
    by_port: Mutex<BTreeMap<u16, Arc<History>>>,
}

impl Histories {
    pub fn new(folder: &MarkerFolder) -> Self {
        let MarkerFolder::RunDir(folder, host) = folder else { return Self::default() };
        Self { folder: Some((folder.clone(), host.clone())), ..Self::default() }
    }

    pub fn of(&self, spec: &InstanceSpec) -> Arc<History> {
        let (ip, port) = (spec.address.ip(), spec.address.port());
        let open = || {
            let (folder, host) = self.folder.clone().unzip();
            let file = folder.map(|folder| folder.join(format!("history-{ip}-{port}.json")));
            Arc::new(History::open(spec.socket.clone(), file, host))
        };
        Arc::clone(self.by_port.lock().entry(port).or_insert_with(open))
    }

    pub fn forget(&self, port: u16) {
        if let Some(history) = self.by_port.lock().remove(&port) {
            history.edit(|inner| inner.story = Story::default());
        }
    }
}

pub struct History {
    socket: PathBuf,
    file: Option<PathBuf>,
    host: Option<Host>,
    boot_id: Option<String>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    story: Story,
    /// When the state last changed, or a stall began or ended.
    changed_at: Option<SystemTime>,
    /// Whether SPDK has answered this very agent, which then sees the moment of its end.
    has_answered: bool,
    /// Whether a kill has been ordered since the last start.
    is_killed: bool,
    pid: Option<(Process, u32)>,
}

/// What the next agent is told.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Story {
    /// How many SPDKs have answered.
    runs: u64,
    /// The present one, dead or alive, once it has answered.
    spdk: Option<Process>,
    end: Option<Ending>,
    earlier_end: Option<Ending>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The run folder may outlive a reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    boot_id: Option<String>,
    #[serde(flatten)]
    story: Story,
}

impl Story {
    /// Makes room for the next SPDK.
    fn turn_page(&mut self) {
        let unseen_end = self.spdk.take().map(|_| Ending::default());
        self.earlier_end = self.end.take().or(unseen_end).or(self.earlier_end.take());
    }

    fn take_note(&mut self, socket: &Path) {
        let start = self.spdk.map(Process::start);
        if let Some(ending) = Ending::noted_beside(socket).filter(|it| it.time > start) {
            self.explain(ending);
        }
    }

    fn explain(&mut self, ending: Ending) {
        let (time, was_ordered) =
            self.end.take().map_or((None, false), |it| (it.time, it.was_ordered));
        self.end = Some(Ending { time: ending.time.or(time), was_ordered, ..ending });
    }
}

impl History {
    fn open(socket: PathBuf, file: Option<PathBuf>, host: Option<Host>) -> Self {
        let boot_id = host.as_ref().and_then(|host| marker::boot_id(host).ok());
        let read = |path: &PathBuf| {
            read(path, boot_id.as_deref()).unwrap_or_else(|error| {
                tracing::warn!("an instance's history begins anew: {}: {error:#}", path.display());
                Story::default()
            })
        };
        let story = file.as_ref().map(read).unwrap_or_default();
        Self { socket, file, host, boot_id, inner: Mutex::new(Inner { story, ..Inner::default() }) }
    }

    /// Takes in each finding of the monitor. A quick restart falls between two that say `Connected`.
    pub(super) fn note_link(&self, link: &Link) {
        self.edit(|Inner { story, has_answered, .. }| match link {
            Link::Connected => {
                let Some(spdk) = Process::behind(&self.socket) else { return };
                if story.spdk != Some(spdk) {
                    story.take_note(&self.socket);
                    story.turn_page();
                    (story.spdk, story.runs) = (Some(spdk), story.runs + 1);
                }
                story.end.take_if(|end| end.is_a_guess());
                *has_answered = true;
            }
            Link::Stalled => {}
            Link::Retrying { .. } | Link::Failed { .. } => {
                if story.spdk.is_some() {
                    let time = has_answered.then(SystemTime::now);
                    story.end.get_or_insert(Ending { time, ..Ending::default() });
                }
                story.take_note(&self.socket);
            }
        });
    }

    pub(super) fn note_change(&self) {
        self.inner.lock().changed_at = Some(SystemTime::now());
    }

    /// A new workload is about to be made.
    pub fn note_start(&self) {
        self.edit(|inner| {
            inner.story.turn_page();
            inner.is_killed = false;
        });
    }

    /// Says whether an end from now on is an ordered one. Returns what held before.
    pub fn set_killed(&self, is_killed: bool) -> bool {
        std::mem::replace(&mut self.inner.lock().is_killed, is_killed)
    }

    /// The workload is going or gone. If SPDK had ended before, that remains its end.
    pub fn note_removal(&self) {
        self.edit(|Inner { story, is_killed, .. }| {
            if story.spdk.is_some() || !*is_killed {
                let reason = (!*is_killed).then(|| "deleted".into());
                let time = Some(SystemTime::now());
                story.end.get_or_insert(Ending { time, reason, ..Ending::default() });
            }
        });
    }

    /// SPDK is not wanted any more, and is gone.
    pub fn note_kill(&self) {
        self.set_killed(true);
        self.note_removal();
    }

    /// Takes in how the instance's workload has ended. `None` if it has not, or is gone.
    pub fn note_workload(&self, ending: Option<&Ending>) {
        self.edit(|Inner { story, .. }| {
            for end in story.end.iter_mut().chain(&mut story.earlier_end) {
                end.is_log_gone = end.log.is_some();
            }
            if let Some(ending) = ending {
                story.explain(ending.clone());
            }
        });
    }

    /// A kill that only clears up after a crash or an eviction does not count.
    pub fn is_stopped_on_purpose(&self) -> bool {
        let Inner { story, is_killed, .. } = &*self.inner.lock();
        *is_killed && story.end.as_ref().is_none_or(Ending::was_meant)
    }

    pub fn restarts(&self) -> u64 {
        self.inner.lock().story.runs.saturating_sub(1)
    }

    pub fn last_end(&self) -> Option<Ending> {
        let story = &self.inner.lock().story;
        story.end.clone().or(story.earlier_end.clone())
    }

    /// Since when it has been in `health`. Failing better knowledge, since this agent has seen that.
    pub fn since(&self, health: &Health) -> Option<SystemTime> {
        let Inner { story, changed_at, .. } = &*self.inner.lock();
        let known = match health.state {
            State::Up if !health.is_stalled() => story.spdk.map(Process::start),
            State::Crashed | State::Stopped => story.end.as_ref().and_then(|end| end.time),
            State::Up | State::Starting => None,
        };
        known.or(*changed_at)
    }

    /// The process that has the socket, if we can see it. It blocks.
    pub fn process(&self) -> Option<ProcessState> {
        let (spdk, host) = (Process::behind(&self.socket)?, process::view(self.host.as_ref()));
        // Listing the locks holds up all locking on the host, so it is done once for each SPDK.
        let known = self.inner.lock().pid.filter(|(known, _)| *known == spdk).map(|(_, pid)| pid);
        let pid = known.or_else(|| process::lock_holder(&host, &self.socket))?;
        self.inner.lock().pid = Some((spdk, pid));
        Some(ProcessState::read(&host, pid))
    }

    fn edit(&self, change: impl FnOnce(&mut Inner)) {
        let mut inner = self.inner.lock();
        let before = inner.story.clone();
        change(&mut inner);
        // Whoever is the first to see it.
        if inner.is_killed
            && before.end.is_none()
            && let Some(end) = &mut inner.story.end
        {
            end.was_ordered = true;
        }
        if let Some(file) = self.file.as_ref().filter(|_| inner.story != before)
            && let Err(error) = write(file, self.boot_id.clone(), inner.story.clone())
        {
            tracing::warn!("the next agent will not know this instance's history: {error:#}");
        }
    }
}

fn read(path: &Path, this_boot: Option<&str>) -> anyhow::Result<Story> {
    let Stored { version, boot_id, story } = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Story::default()),
        bytes => serde_json::from_slice(&bytes?)?,
    };
    ensure!(version == VERSION, "it has version {version}, and this agent knows {VERSION}");
    let has_rebooted = boot_id.zip(this_boot).is_some_and(|(then, now)| then != now);
    Ok(if has_rebooted { Story::default() } else { story })
}

fn write(path: &Path, boot_id: Option<String>, story: Story) -> anyhow::Result<()> {
    if story == Story::default() {
        return files::remove(path);
    }
    files::replace(path, &serde_json::to_vec(&Stored { version: VERSION, boot_id, story })?, 0o600)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        for (fixture, boot_id) in [
            (include_str!("../../../tests/fixtures/instances/history-v1.json"), None),
            (
                include_str!("../../../tests/fixtures/instances/history-v1-boot.json"),
                Some("0d6f3c52-7b1e-4a89-9c40-5e2a8b7d1f63"),
            ),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, fixture).unwrap();
            let story = read(file.path(), boot_id).unwrap();
            write(file.path(), boot_id.map(Into::into), story).unwrap();
            assert_eq!(std::fs::read_to_string(&file).unwrap(), fixture.trim());
        }
    }

    #[test]
    fn only_another_socket_is_a_restart_whatever_the_link_does() {
        let socket = tempfile::NamedTempFile::new().unwrap();
        let history = History::open(socket.path().into(), None, None);
        let lost = Link::Retrying { attempts: 1, error: "too many open files".into() };
        for link in [&lost, &Link::Connected, &lost, &Link::Connected] {
            history.note_link(link);
        }
        assert_eq!((history.restarts(), history.last_end()), (0, None));

        File::set_modified(socket.as_file(), UNIX_EPOCH + Duration::from_secs(1)).unwrap();
        history.note_link(&Link::Connected);
        assert_eq!((history.restarts(), history.last_end()), (1, Some(Ending::default())));
    }
}
