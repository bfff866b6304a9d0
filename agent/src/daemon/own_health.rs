//! Health that speaks for this very process.
//!
//! Around a handover two pods share the ops port, and either may answer a
//! probe. So each pod's probes ask over a socket that only that pod has.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::term::Pulse;
use crate::health::Readiness;
use crate::instances::SocketPath;
use crate::settings::{Setting, Sources};

pub const HEALTH_SOCKET: Setting = Setting::value(
    "health-socket",
    "PATH",
    "Socket on which this process alone answers `spdk-agent health`",
);
const READY: &str = "ready";

pub fn socket_setting(sources: &mut Sources) -> Option<PathBuf> {
    sources.optional(&HEALTH_SOCKET).map(|SocketPath(path)| path)
}

pub(super) fn serve(socket: &Path, readiness: Readiness, pulse: Pulse) -> anyhow::Result<()> {
    if socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        let _ = std::fs::remove_file(socket);
    }
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((mut asker, _)) => {
                    pulse.feel().await;
                    let _ =
                        asker.write_all(readiness.check().err().unwrap_or(READY).as_bytes()).await;
                }
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

/// Any answer shows that the agent lives. The inner error says why it is not ready.
pub async fn ask(socket: &Path) -> anyhow::Result<Result<(), String>> {
    let mut answer = String::new();
    let asking = async { UnixStream::connect(socket).await?.read_to_string(&mut answer).await };
    asking.await.with_context(|| format!("no agent answers on {}", socket.display()))?;
    Ok(if answer == READY { Ok(()) } else { Err(answer) })
}
