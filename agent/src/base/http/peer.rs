//! One caller's socket, and what we are waiting for on it.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use nix::libc::POLLRDHUP;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::Instant;

/// What a connection is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Handshake,
    Headers,
    Body,
    /// For us, not for the peer.
    Working,
    /// For the peer to read its reply.
    Writing,
    Idle,
}

#[derive(Debug)]
pub struct Peer {
    pub address: SocketAddr,
    stream: Mutex<TcpStream>,
    phase: Mutex<(Phase, Instant)>,
    trusted: AtomicBool,
    pub(super) eviction: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the request's body is cut off or wrongly chunked")]
    Broken,
}

impl Peer {
    pub(super) fn new(stream: TcpStream, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            address,
            stream: Mutex::new(stream),
            phase: Mutex::new((Phase::Handshake, Instant::now())),
            trusted: AtomicBool::new(false),
            eviction: Notify::new(),
        })
    }

    /// Marks a real caller, whose connection is among the last to make room for others.
    pub fn trust(&self) {
        self.trusted.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.trusted.load(Ordering::Relaxed)
    }

    /// Reads a whole body. From then on the request has as long as its handler takes.
    pub async fn read_body(&self, body: Incoming, limit: usize) -> Result<Bytes, BodyError> {
        // Refusing before the first read spares a caller with `Expect` the upload.
        if body.size_hint().lower() > limit as u64 {
            return Err(BodyError::TooLarge(limit));
        }
        let body = Limited::new(body, limit).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                BodyError::TooLarge(limit)
            } else {
                BodyError::Broken
            }
        })?;
        self.enter(Phase::Working);
        Ok(body.to_bytes())
    }

    /// Asks the kernel, which knows even when unread bytes stand before the hang-up.
    pub fn has_hung_up(&self) -> bool {
        let stream = self.stream.lock();
        let mut socket = [PollFd::new(stream.as_fd(), PollFlags::from_bits_retain(POLLRDHUP))];
        poll(&mut socket, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
    }

    pub(super) fn phase(&self) -> (Phase, Instant) {
        *self.phase.lock()
    }

    pub(super) fn enter(&self, phase: Phase) {
        *self.phase.lock() = (phase, Instant::now());
    }

    fn note_write<T>(&self, write: Poll<T>) -> Poll<T> {
        match (self.phase().0, write.is_ready()) {
            (Phase::Writing, true) => self.enter(Phase::Idle),
            (Phase::Idle, false) => self.enter(Phase::Writing),
            _ => {}
        }
        write
    }
}

/// A peer's byte stream. Reads and writes move its phase along.
pub(super) struct PeerIo(pub Arc<Peer>);

impl AsyncRead for PeerIo {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut *self.0.stream.lock()).poll_read(context, buffer);
        if read.is_ready() && self.0.phase().0 == Phase::Idle {
            self.0.enter(Phase::Headers);
        }
        read
    }
}

impl AsyncWrite for PeerIo {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut *self.0.stream.lock()).poll_write_vectored(context, slices);
        self.0.note_write(write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.stream.lock()).poll_shutdown(context)
    }
}
