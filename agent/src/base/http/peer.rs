//! One caller's socket, and what we are waiting for on it.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use nix::libc::POLLRDHUP;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::footprint::Footprint;
use super::peers::make_room;
use crate::base::tls::Subject;

static EVICTIONS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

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
    /// Set by a TLS handshake, to the subject of the certificate that it has verified, if any.
    pub(super) handshake: OnceLock<Option<Subject>>,
    trusted: AtomicBool,
    evicted: AtomicBool,
    pub(super) eviction: Notify,
    pub(super) footprint: Footprint,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the request is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the request's body is cut off or wrongly chunked")]
    Broken,
}

impl Peer {
    pub(super) fn new(stream: TcpStream, address: SocketAddr, has_tls: bool) -> Arc<Self> {
        Arc::new(Self {
            address,
            stream: Mutex::new(stream),
            phase: Mutex::new((Phase::Handshake, Instant::now())),
            handshake: OnceLock::new(),
            trusted: AtomicBool::new(false),
            evicted: AtomicBool::new(false),
            eviction: Notify::new(),
            footprint: Footprint::new(has_tls),
        })
    }

    pub fn is_encrypted(&self) -> bool {
        self.handshake.get().is_some()
    }

    pub fn subject(&self) -> Option<&Subject> {
        self.handshake.get()?.as_ref()
    }

    /// Waits for the caller's first byte, and leaves it unread. `None` if it sends none.
    pub(super) async fn first_byte(&self) -> Option<u8> {
        let mut byte = [0];
        let peek = |context: &mut Context<'_>| {
            self.stream.lock().poll_peek(context, &mut ReadBuf::new(&mut byte))
        };
        let length = std::future::poll_fn(peek).await.ok()?;
        (length > 0).then_some(byte[0])
    }

    /// Marks a real caller, whose connection is among the last to make room for others.
    pub fn trust(&self) {
        self.trusted.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_trusted(&self) -> bool {
        self.trusted.load(Ordering::Relaxed)
    }

    /// Reads a whole body. From then on the request has as long as its handler takes.
    pub async fn read_body(&self, mut body: Incoming, limit: usize) -> Result<Bytes, BodyError> {
        // Refusing before the first read spares a caller with `Expect` the upload.
        if body.size_hint().lower() > limit as u64 {
            return Err(BodyError::TooLarge(limit));
        }
        // Copied as it comes, since each frame, however short, would keep a whole buffer.
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| BodyError::Broken)?.into_data() else { continue };
            if bytes.len() + data.len() > limit {
                return Err(BodyError::TooLarge(limit));
            }
            bytes.extend_from_slice(&data);
        }
        self.enter(Phase::Working);
        self.footprint.body_handed_on();
        Ok(bytes.into_boxed_slice().into())
    }

    /// Returns false if the connection has been evicted meanwhile.
    pub(super) fn begin_request(&self, has_body: bool) -> bool {
        self.enter(if has_body { Phase::Body } else { Phase::Working });
        !self.is_evicted()
    }

    pub(super) fn note_reply(&self, length: usize) {
        if self.footprint.replying(length) {
            make_room();
        }
    }

    /// Has the connection's task close it. Until then it reads no more.
    pub(super) fn evict(&self) {
        if !self.evicted.swap(true, Ordering::Relaxed) {
            EVICTIONS_UNDER_WAY.fetch_add(1, Ordering::Relaxed);
            self.footprint.release();
            self.eviction.notify_one();
        }
    }

    fn is_evicted(&self) -> bool {
        self.evicted.load(Ordering::Relaxed)
    }

    /// How many evicted connections, of all ports, are still open.
    pub(super) fn evictions_under_way() -> usize {
        EVICTIONS_UNDER_WAY.load(Ordering::Relaxed)
    }

    /// After a plain close the kernel would keep it for minutes, at our cgroup's cost.
    pub(super) fn discard_unread_reply(&self) {
        if self.phase().0 == Phase::Writing {
            let _ = SockRef::from(&*self.stream.lock()).set_linger(Some(Duration::ZERO));
        }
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
            _ => return write,
        }
        if self.footprint.set_clogged(write.is_pending() && !self.is_trusted()) {
            make_room();
        }
        write
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        EVICTIONS_UNDER_WAY.fetch_sub(self.is_evicted().into(), Ordering::Relaxed);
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
        if self.0.is_evicted() {
            // The eviction wakes the task.
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let read = Pin::new(&mut *self.0.stream.lock()).poll_read(context, buffer);
        if read.is_ready() && self.0.phase().0 == Phase::Idle {
            self.0.enter(Phase::Headers);
        }
        let length = buffer.filled().len() - before;
        if length > 0 && self.0.footprint.received(self.0.phase().0, length) {
            make_room();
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
