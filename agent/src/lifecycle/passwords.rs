//! Rotates the password of an instance that a control plane has started.
//!
//! The record is the running agent's alone, so `spdk-agent password` asks it, over a local socket.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::request::Password;
use super::{Manager, StoredInstance, blocking};
use crate::base::files;
use crate::instances::Rotation;

pub const CREDENTIALS_FILE: &str = "credentials.toml";
/// A sidecar of an earlier release reads its file once, and that file lacks this line.
const FOLLOWED: &str = "# The proxy follows this file.\n";
/// A control plane calls each instance every few seconds.
const QUIET_TIME: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const MAX_MESSAGE: u64 = 16 << 10;

#[derive(Serialize, Deserialize)]
pub enum PasswordChange {
    /// The present one becomes the previous one.
    Add(Password),
    Retire {
        force: bool,
    },
}

/// Whether the instance has a sidecar, or why nothing was changed.
type Answer = Result<bool, String>;

impl PasswordChange {
    /// Has the agent of `run_dir` make it. Returns whether a sidecar has yet to follow.
    pub async fn request(self, run_dir: &Path, port: u16) -> anyhow::Result<bool> {
        let socket = socket(run_dir);
        let mut stream = UnixStream::connect(&socket).await.with_context(|| {
            format!("no agent with an instance of a control plane answers at {}", socket.display())
        })?;
        stream.write_all(&serde_json::to_vec(&(port, self))?).await?;
        stream.shutdown().await?;
        let answer: Answer = receive(&mut stream).await.context("outcome unknown")?;
        answer.map_err(anyhow::Error::msg)
    }

    /// `rotation` is what the instance's port has seen. Doing it again changes nothing.
    fn apply(self, record: &mut StoredInstance, rotation: Rotation) -> anyhow::Result<()> {
        let (current, previous) = (&mut record.launch.password, &mut record.previous_password);
        match self {
            Self::Add(new) if new == *current => {}
            Self::Add(new) => {
                ensure!(
                    previous.as_ref().is_none_or(|previous| *previous == new),
                    "it has two passwords already: retire the previous one first"
                );
                *previous = Some(std::mem::replace(current, new));
            }
            Self::Retire { force } => {
                let is_recent = |time: SystemTime| time.elapsed().unwrap_or_default() < QUIET_TIME;
                let doubt = if force || previous.is_none() {
                    None
                } else if record.launch.has_sidecar {
                    Some("only its sidecar sees its callers")
                } else if rotation.previous_used_at.is_some_and(is_recent) {
                    Some("the previous password was used in the last minute")
                } else if !rotation.is_current_used {
                    Some("nobody has used the new password")
                } else {
                    is_recent(rotation.watched_since)
                        .then_some("this agent has watched its callers for less than a minute")
                };
                if let Some(doubt) = doubt {
                    bail!("{doubt}: give --force if the control plane has the new one");
                }
                *previous = None;
            }
        }
        Ok(())
    }
}

impl Manager {
    /// Never ends. It begins with the first instance, before which the run folder may be out of view.
    pub async fn serve_password_changes(self) {
        let mut instances = self.parts.instances.changes();
        while self.store.records().is_empty() {
            instances.next().await;
        }
        let socket = socket(&self.parts.host.run_dir);
        let listen = || {
            files::remove(&socket)?;
            std::fs::create_dir_all(&self.parts.host.run_dir)?;
            anyhow::Ok(UnixListener::bind(&socket)?)
        };
        let listener = match listen() {
            Ok(listener) => listener,
            Err(error) => {
                tracing::warn!("no password can be rotated: {}: {error:#}", socket.display());
                return std::future::pending().await;
            }
        };
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                sleep(RETRY_INTERVAL).await;
                continue;
            };
            let answer: Answer = self.answer(&mut stream).await.map_err(|it| format!("{it:#}"));
            _ = stream.write_all(&serde_json::to_vec(&answer).unwrap_or_default()).await;
        }
    }

    async fn answer(&self, stream: &mut UnixStream) -> anyhow::Result<bool> {
        let caller = stream.peer_cred()?.uid();
        ensure!(caller == 0 || caller == nix::unistd::geteuid().as_raw(), "only root may do this");
        let (port, change): (u16, PasswordChange) = receive(stream).await?;
        let _guard = self.parts.change_lock.enter().await.ok_or(super::Error::Retired)?;
        let _no_start = self.starting.try_lock().context("a start is under way: try again")?;
        ensure!(
            !self.store.is_static(port),
            "instance {port} is static: set its password and previous_password in the settings"
        );
        let (instance, record) = (self.parts.instances.get(port), self.store.record(port));
        let (instance, mut record) =
            instance.zip(record).with_context(|| format!("no instance has port {port}"))?;
        (change.apply(&mut record, instance.spec.credentials.rotation().unwrap_or_default()))
            .with_context(|| format!("instance {port} is unchanged"))?;
        let has_sidecar = record.launch.has_sidecar;
        if has_sidecar {
            let (run_dir, record) = (self.parts.host.run_dir.clone(), record.clone());
            blocking(move || tell_sidecar(&run_dir, &record)).await?;
        }
        self.store.set_passwords(&record).await?;
        Ok(has_sidecar)
    }
}

fn socket(run_dir: &Path) -> PathBuf {
    run_dir.join("passwords.sock")
}

/// The parser's own words may quote a password.
async fn receive<T: serde::de::DeserializeOwned>(stream: &mut UnixStream) -> anyhow::Result<T> {
    let (mut bytes, mut stream) = (Vec::new(), stream.take(MAX_MESSAGE));
    timeout(PATIENCE, stream.read_to_end(&mut bytes)).await??;
    serde_json::from_slice(&bytes).ok().context("the message is not understood")
}

/// Given the run folder as we or the host see it.
pub fn credentials_folder(run_dir: &Path, port: u16) -> PathBuf {
    run_dir.join(format!("proxy_{port}"))
}

/// Writes a sidecar's settings. In a file, since anyone who may read pods could read a variable.
pub fn leave_credentials(run_dir: &Path, record: &StoredInstance) -> anyhow::Result<()> {
    let launch = &record.launch;
    let (username, password) = (launch.username.as_str(), launch.password.0.expose_secret());
    let mut settings = toml::toml! {
        rpc_username = username
        rpc_password = password
    };
    if let Some(Password(previous)) = &record.previous_password {
        settings.insert("rpc_previous_password".into(), previous.expose_secret().into());
    }
    let folder = credentials_folder(run_dir, launch.port());
    (DirBuilder::new().recursive(true).mode(0o700).create(&folder))
        .with_context(|| format!("cannot create {}", folder.display()))?;
    let text = format!("{FOLLOWED}{settings}");
    files::replace(&folder.join(CREDENTIALS_FILE), text.as_bytes(), 0o600)
}

fn tell_sidecar(run_dir: &Path, record: &StoredInstance) -> anyhow::Result<()> {
    let path = credentials_folder(run_dir, record.launch.port()).join(CREDENTIALS_FILE);
    let text = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read the sidecar's {}", path.display()))?;
    ensure!(
        text.starts_with(FOLLOWED),
        "its sidecar is of an earlier release, which takes no new password: restart the storage node first"
    );
    leave_credentials(run_dir, record)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::request::tests::launch;

    #[test]
    fn a_password_retires_after_a_minute_in_which_it_was_seen_to_be_unused() {
        let ago = |seconds| SystemTime::now() - Duration::from_secs(seconds);
        for (watched, used, is_retired) in
            [(0, None, false), (600, Some(0), false), (61, None, true), (600, Some(61), true)]
        {
            let mut record = StoredInstance::new(launch(serde_json::json!({})));
            record.previous_password = Some(Password("old".into()));
            let (watched_since, previous_used_at) = (ago(watched), used.map(ago));
            let rotation = Rotation { watched_since, is_current_used: true, previous_used_at };
            let outcome = PasswordChange::Retire { force: false }.apply(&mut record, rotation);
            let found = [outcome.is_ok(), record.previous_password.is_none()];
            assert_eq!(found, [is_retired; 2], "{rotation:?}");
        }
    }
}
