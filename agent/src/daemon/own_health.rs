//! Health that speaks for this very process.
//!
//! Around a handover two pods share the ops port, and either may answer a
//! probe. So each pod's probes ask over a socket that only that pod has.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::liveness::Liveness;
use crate::base::folders::SocketPath;
use crate::base::health::Readiness;
use crate::base::settings::{Setting, Sources};
use crate::base::tasks;

pub const HEALTH_SOCKET: Setting = Setting::value(
    "health-socket",
    "PATH",
    "Socket on which this process alone answers `spdk-agent health`",
);
const READY: &str = "ready";
const NOT_LIVE: &str = "not live: ";

pub fn socket_setting(sources: &mut Sources) -> Option<PathBuf> {
    sources.optional(&HEALTH_SOCKET).map(|SocketPath(path)| path)
}

pub(super) fn serve(socket: &Path, readiness: Readiness, liveness: Liveness) -> anyhow::Result<()> {
    if socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        let _ = std::fs::remove_file(socket);
    }
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    tasks::spawn("health socket", async move {
        loop {
            match listener.accept().await {
                Ok((mut asker, _)) => {
                    let answer = match liveness.check().await {
                        Ok(()) => readiness.check().err().unwrap_or(READY).to_owned(),
                        Err(cause) => format!("{NOT_LIVE}{cause}"),
                    };
                    let _ = asker.write_all(answer.as_bytes()).await;
                }
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

/// The outer error says why the agent is not live, and the inner one why it is not ready.
pub async fn ask(socket: &Path) -> anyhow::Result<Result<(), String>> {
    let mut answer = String::new();
    let asking = async { UnixStream::connect(socket).await?.read_to_string(&mut answer).await };
    asking.await.with_context(|| format!("no agent answers on {}", socket.display()))?;
    ensure!(!answer.starts_with(NOT_LIVE), answer);
    Ok(if answer == READY { Ok(()) } else { Err(answer) })
}
