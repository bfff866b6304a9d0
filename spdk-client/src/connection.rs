//! One connection to SPDK's socket.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream as StdStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::framing::Line;
use crate::{MemoryBudget, OutcomeUnknown, Reply, Request};

/// How often SPDK's server runs.
pub(crate) const ROUND: Duration = Duration::from_millis(4);

/// Numbers a pool's connections in the order of their opening.
pub(crate) type Serial = u64;

#[derive(Debug)]
pub(crate) struct Connection {
    stream: UnixStream,
    serial: Serial,
}

impl Connection {
    /// Connects, and waits for as long as SPDK's backlog is full.
    pub async fn open(socket: &Path, serial: Serial) -> io::Result<Self> {
        loop {
            match Self::try_open(socket, serial) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    tokio::time::sleep(ROUND).await
                }
                connected => return connected,
            }
        }
    }

    /// Joins SPDK's backlog, which takes no time.
    pub fn try_open(path: &Path, serial: Serial) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.connect(&SockAddr::unix(path)?)?;
        Self::new(socket.into(), serial)
    }

    fn new(stream: StdStream, serial: Serial) -> io::Result<Self> {
        UnixStream::from_std(stream).map(|stream| Self { stream, serial })
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    /// Waits until SPDK has answered a harmless call, and so has accepted the connection.
    pub async fn confirm(mut self) -> io::Result<Self> {
        self.send(&Request::new("spdk_get_version", None).map_err(io::Error::other)?).await?;
        match self.begin_reply(&MemoryBudget::new(0)).await {
            Ok(line) if line.is_whole() => Ok(self),
            _ => Err(io::Error::other("SPDK gave no reply on a new connection")),
        }
    }

    /// Whether an idle connection is still open, with nothing unread.
    ///
    /// Asks the kernel, since the runtime may not have seen a hang-up yet.
    pub fn is_usable(&self) -> bool {
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        recv(self.stream.as_raw_fd(), &mut [0], flags) == Err(Errno::EAGAIN)
    }

    /// Writes the request. Unless this succeeds, SPDK has nothing that it can run.
    pub async fn send(&mut self, request: &Request) -> io::Result<()> {
        // SPDK runs a request as soon as it has the closing brace. Whitespace after it
        // is not worth waiting for, which would make a failure here ambiguous.
        let bytes = request.as_bytes();
        let needed = bytes.trim_ascii_end().len();
        let mut written = 0;
        while written < needed {
            written += self.stream.write(&bytes[written..]).await?;
        }
        Ok(())
    }

    /// Waits for SPDK to answer. Dropping the future leaves the connection open.
    pub async fn begin_reply(&mut self, memory: &MemoryBudget) -> Result<Line, OutcomeUnknown> {
        Line::begin(&mut self.stream, memory).await
    }

    /// Reads the rest of a reply, checks it, and gives the connection back if it can go on.
    ///
    /// SPDK writes once a round, until the socket's 200 KiB are full. Only a thread that waits in
    /// `read` itself wakes soon enough to keep that write going, and spares a listing most rounds.
    pub async fn finish_reply(self, line: Line) -> Result<(Reply, Option<Self>), OutcomeUnknown> {
        if line.is_whole() {
            return Ok((Reply::parse(line.into_bytes())?, Some(self)));
        }
        let serial = self.serial;
        let lost = OutcomeUnknown::Closed { received: line.received() };
        let stream = self.stream.into_std().and_then(|it| it.set_nonblocking(false).map(|()| it));
        let stream = Arc::new(stream.map_err(|_| lost.clone())?);
        let mut guard = HangUpOnDrop(Some(Arc::clone(&stream)));
        let read = move || {
            let is_guard_alive = || Arc::strong_count(&stream) > 1;
            Reply::parse(line.complete(&*stream, is_guard_alive)?.into_bytes())
        };
        let reply = tokio::task::spawn_blocking(read).await.map_err(|_| lost)??;

        let stream = guard.0.take().and_then(Arc::into_inner);
        let resume =
            |it: StdStream| it.set_nonblocking(true).and_then(|()| Self::new(it, serial)).ok();
        Ok((reply, stream.and_then(resume)))
    }

    /// Waits until SPDK writes or hangs up. The connection is spent afterwards.
    pub async fn until_disturbed(&mut self) {
        let _ = self.stream.read(&mut [0]).await;
    }
}

/// Ends the read of a thread that nobody waits for any more.
struct HangUpOnDrop(Option<Arc<StdStream>>);

impl Drop for HangUpOnDrop {
    fn drop(&mut self) {
        if let Some(stream) = &self.0 {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
