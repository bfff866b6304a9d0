//! Passes the listening sockets from one agent to the next, so that no connection is refused.
//!
//! The agent in charge listens on a socket in the run folder. Each message is
//! one byte, and every later release must go on understanding these:
//!
//! ```text
//! new agent                  agent in charge
//!   TAKE_OVER  ───────────▶  waits until no changing operation is in flight
//!              ◀───────────  SOCKETS, with the descriptors attached
//!   starts; both accept
//!   SERVING    ───────────▶  stops accepting, and keeps its copies
//!   (the link ends)  ─────▶  serves again, or sends FOLLOW to whoever is in charge by then
//! ```

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::unistd::geteuid;
use socket2::{SockRef, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::descriptors;
use super::generation::Generation;
use crate::base::http::Inherited;

const TAKE_OVER: u8 = b'T';
const SOCKETS: u8 = b'S';
const SERVING: u8 = b'R';
const FOLLOW: u8 = b'F';

/// How long a new agent may take to start. Changing operations wait meanwhile.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Where the agents of one worker meet.
#[derive(Debug, Clone)]
pub struct Rendezvous {
    socket: PathBuf,
}

/// The right to take charge. No other agent can claim it until this is confirmed or dropped.
pub(super) struct Takeover {
    pub sockets: Vec<Inherited>,
    predecessor: Option<UnixStream>,
    rendezvous: Rendezvous,
    _lock: File,
}

/// The agent in charge. Dropping it lets the agents that stand by know.
pub(super) struct Incumbent {
    listener: UnixListener,
    standing_by: Vec<UnixStream>,
}

pub(super) struct Successor {
    pub link: UnixStream,
    /// Our copies of the sockets, which keep the ports open should it die.
    pub kept: Vec<Inherited>,
}

impl Rendezvous {
    /// Agents with different ops ports are strangers, even if they share a run folder.
    pub fn new(run_dir: &Path, ops_address: SocketAddr) -> Self {
        Self {
            socket: run_dir.join(format!(
                "handover-{}-{}.sock",
                ops_address.ip(),
                ops_address.port()
            )),
        }
    }

    /// An agent that cannot use the run folder still serves, though nobody can take over from it.
    pub(super) fn prepared(self) -> Option<Self> {
        let prepared = std::os::unix::net::SocketAddr::from_pathname(&self.socket)
            .and_then(|_| self.socket.parent().map_or(Ok(()), std::fs::create_dir_all))
            .and_then(|()| self.lock_file());
        let warn = |error: &io::Error| tracing::warn!(socket = %self.socket.display(), %error, "handovers are off");
        prepared.inspect_err(warn).is_ok().then_some(self)
    }

    /// Gets the sockets of the agent in charge, if there is one.
    pub(super) async fn take_over(&self) -> anyhow::Result<Takeover> {
        loop {
            let mut claim = self.claim().await?;
            let Some(link) = &mut claim.predecessor else { return Ok(claim) };
            tracing::info!("taking over from the running agent, once it is between operations");
            let asked = link.write_u8(TAKE_OVER).await;
            match (asked, descriptors::receive(link).await) {
                (Ok(()), Ok((SOCKETS, sockets))) => {
                    claim.sockets = served(sockets);
                    return Ok(claim);
                }
                _ => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// Waits until no agent is in charge.
    pub(super) async fn stand_by(&self, mut link: UnixStream) -> anyhow::Result<Takeover> {
        loop {
            while link.read_u8().await.is_ok() {}
            let mut claim = self.claim().await?;
            let Some(next) = claim.predecessor.take() else { return Ok(claim) };
            link = next;
            let _ = link.write_u8(FOLLOW).await;
        }
    }

    async fn claim(&self) -> anyhow::Result<Takeover> {
        let failed = || format!("cannot use {}", self.socket.display());
        let lock = self.lock_file().with_context(failed)?;
        while let Err(error) = lock.try_lock() {
            ensure!(matches!(error, std::fs::TryLockError::WouldBlock), "{}: {error}", failed());
            sleep(RETRY_INTERVAL).await;
        }
        let predecessor = match UnixStream::connect(&self.socket).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                None
            }
            connected => Some(connected.and_then(of_our_user).with_context(failed)?),
        };
        Ok(Takeover { sockets: Vec::new(), predecessor, rendezvous: self.clone(), _lock: lock })
    }

    fn lock_file(&self) -> io::Result<File> {
        File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(self.socket.with_extension("lock"))
    }

    fn listen(&self) -> io::Result<UnixListener> {
        // Renamed into place, so that a failure leaves the predecessor reachable.
        let fresh = self.socket.with_extension("new");
        let _ = std::fs::remove_file(&fresh);
        let listener = UnixListener::bind(&fresh)?;
        std::fs::set_permissions(&fresh, Permissions::from_mode(0o600))?;
        std::fs::rename(&fresh, &self.socket)?;
        Ok(listener)
    }
}

impl Takeover {
    /// Takes charge, now that we serve.
    pub async fn confirm(mut self) -> anyhow::Result<Incumbent> {
        if let Some(link) = &mut self.predecessor
            && link.write_u8(SERVING).await.is_err()
        {
            let is_alive = UnixStream::connect(&self.rendezvous.socket).await.is_ok();
            ensure!(!is_alive, "the running agent gave up waiting for us, and stays in charge");
        }
        let socket = self.rendezvous.socket.display();
        let listener =
            self.rendezvous.listen().with_context(|| format!("cannot listen on {socket}"))?;
        Ok(Incumbent { listener, standing_by: self.predecessor.into_iter().collect() })
    }
}

impl Incumbent {
    /// Returns once a new agent serves on our sockets, or with `None` after `stopping`.
    ///
    /// Even then a handover that has begun is seen through, and no other agent
    /// takes charge while a changing operation of ours is in flight.
    pub async fn await_successor(
        mut self,
        generation: &Generation,
        stopping: &CancellationToken,
    ) -> Option<Successor> {
        loop {
            let resigning = async {
                stopping.cancelled().await;
                generation.change_lock.exclusive().await
            };
            let peer = tokio::select! {
                biased;
                peer = self.listener.accept() => peer.map(|(link, _)| link),
                exclusive = resigning => match self.waiting_peer() {
                    Ok(link) => Ok(link),
                    Err(_) => {
                        generation.stop();
                        exclusive.close_for_good();
                        return None;
                    }
                },
            };
            match async { self.receive(peer?, generation).await }.await {
                Ok(None) => {}
                Ok(successor) => return successor,
                Err(error) => {
                    tracing::warn!(%error, "a handover failed; staying in charge");
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// Asks the kernel, since the runtime may learn of a signal before an earlier connection.
    fn waiting_peer(&self) -> io::Result<UnixStream> {
        let (link, _) = SockRef::from(&self.listener).accept()?;
        link.set_nonblocking(true)?;
        UnixStream::from_std(link.into())
    }

    async fn receive(
        &mut self,
        peer: UnixStream,
        generation: &Generation,
    ) -> io::Result<Option<Successor>> {
        let mut link = of_our_user(peer)?;
        match timeout(GREETING_TIMEOUT, link.read_u8()).await?? {
            FOLLOW => self.standing_by.push(link),
            TAKE_OVER => {
                let exclusive = generation.change_lock.exclusive().await;
                let sockets = generation.ports.share()?;
                descriptors::send(&link, SOCKETS, &sockets).await?;
                if timeout(START_TIMEOUT, link.read_u8()).await?? == SERVING {
                    // We accept no more before the lock turns callers away, or they could come back to us.
                    generation.retire();
                    exclusive.close_for_good();
                    return Ok(Some(Successor { link, kept: served(sockets) }));
                }
            }
            _ => {}
        }
        Ok(None)
    }
}

fn served(sockets: Vec<Socket>) -> Vec<Inherited> {
    sockets.into_iter().map(|socket| Inherited { socket, was_served: true }).collect()
}

fn of_our_user(link: UnixStream) -> io::Result<UnixStream> {
    match link.peer_cred()?.uid() {
        user if user == geteuid().as_raw() => Ok(link),
        user => Err(io::Error::new(
            ErrorKind::PermissionDenied,
            format!("its other end belongs to user {user}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::daemon::liveness::Liveness;

    #[tokio::test]
    async fn a_successor_that_the_runtime_has_not_noticed_yet_is_served_before_a_stop() {
        let folder = tempfile::tempdir().unwrap();
        let rendezvous = Rendezvous::new(folder.path(), ([127, 0, 0, 1], 9422).into());
        let incumbent = rendezvous.take_over().await.unwrap().confirm().await.unwrap();
        let generation = Generation::new(Vec::new(), &Liveness::default()).unwrap();

        let mut successor = std::os::unix::net::UnixStream::connect(&rendezvous.socket).unwrap();
        successor.write_all(&[TAKE_OVER, SERVING]).unwrap();
        let stopping = CancellationToken::new();
        stopping.cancel();
        assert!(incumbent.await_successor(&generation, &stopping).await.is_some());
    }
}
