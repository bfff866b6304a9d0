//! Serves one connection, and ends it when its peer takes too long.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Body;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::peer::{PeerIo, Phase};
use super::peers::Peers;
use super::small_reads::SmallReads;
use super::{Handler, HangUp, Peer, Problem, Request, Response, Server, Stop, pages};
use crate::base::tls::Subject;

/// How long we go on reading a request that we have refused.
const LINGER: Duration = Duration::from_secs(2);
/// Headers up to this many times the limit get our JSON refusal; hyper refuses the rest bare.
const HEADER_SLACK: usize = 4;
/// One record. Each slow reader holds this much of its reply a second time, encrypted.
const TLS_BUFFER: usize = 16 * 1024;
/// The first byte of a ClientHello.
const TLS_HANDSHAKE: u8 = 22;

/// Why the server ended a connection.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Cutoff {
    #[error("the TLS handshake failed: {0}")]
    HandshakeFailed(String),
    #[error("the request is not HTTP/1: {0}")]
    NotHttp(String),
    #[error("the TLS handshake took too long")]
    HandshakeTimeout,
    #[error("the request's headers took too long")]
    HeaderTimeout,
    #[error("the request's headers are too large")]
    HeadersTooLarge,
    #[error("the request's body took too long")]
    BodyTimeout,
    #[error("the caller stopped reading its reply")]
    WriteTimeout,
    #[error("an idle or stuck connection made room for others")]
    Evicted,
    #[error("all allowed connections are open and busy")]
    TooManyConnections,
}

pub(super) struct Connection<H> {
    server: Arc<Server<H>>,
    peer: Arc<Peer>,
    peers: Arc<Peers>,
    stop: Stop,
    has_unread_request: AtomicBool,
}

impl<H: Handler> Connection<H> {
    pub fn new(server: Arc<Server<H>>, peer: Arc<Peer>, peers: Arc<Peers>, stop: Stop) -> Self {
        Self { server, peer, peers, stop, has_unread_request: AtomicBool::new(false) }
    }

    pub async fn run(self) {
        let cutoff = tokio::select! {
            biased;
            cutoff = self.converse() => cutoff,
            cutoff = self.until_overdue() => cutoff,
            () = self.until_left_out() => None,
            () = self.peer.eviction.notified() => Some(Cutoff::Evicted),
        };
        if let Some(reason) = cutoff {
            self.peer.discard_unread_reply();
            tracing::debug!(peer = %self.peer.address, "closed a connection: {reason}");
            self.server.handler.cut_off(reason);
        }
    }

    async fn converse(&self) -> Option<Cutoff> {
        let mut io = PeerIo(Arc::clone(&self.peer));
        if self.server.tls.is_none() {
            self.peer.enter(Phase::Headers);
        }
        let first = self.peer.first_byte().await?;
        if let (b'{' | b'[', Some(reply)) = (first, H::REPLY_TO_BARE_JSON) {
            let _ = io.write_all(reply.as_bytes()).await;
            self.linger().await;
            return Some(Cutoff::NotHttp("it is JSON, as for SPDK's own socket".into()));
        }
        let is_plain = H::IS_TLS_OPTIONAL && first != TLS_HANDSHAKE;
        let Some(tls) = self.server.tls.as_ref().filter(|_| !is_plain) else {
            return self.speak_http(io).await;
        };
        let accept = tls.acceptor().accept_with(io, |tls| tls.set_buffer_limit(Some(TLS_BUFFER)));
        // Boxed, since TLS state would triple the size of every plain connection.
        match Box::pin(accept).await {
            Ok(stream) => {
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                self.peer.handshake.get_or_init(|| Subject::of(certificate?));
                self.peer.enter(Phase::Headers);
                Box::pin(self.speak_http(stream)).await
            }
            // A TCP health check comes and goes without a word.
            Err(error) if error.kind() != std::io::ErrorKind::InvalidData => None,
            Err(error) => Some(Cutoff::HandshakeFailed(error.to_string())),
        }
    }

    async fn speak_http(&self, io: impl AsyncRead + AsyncWrite + Unpin) -> Option<Cutoff> {
        let ended = {
            let http = http1::Builder::new()
                .title_case_headers(true)
                .header_read_timeout(None)
                .max_header_size(self.server.limits.max_header_bytes.saturating_mul(HEADER_SLACK))
                .serve_connection(
                    TokioIo::new(SmallReads(io)),
                    service_fn(|request| self.answer(request)),
                );
            let mut http = pin!(http);
            tokio::select! {
                biased;
                ended = &mut http => ended,
                () = self.stop.grace_over() => {
                    http.as_mut().graceful_shutdown();
                    http.await
                }
            }
        };
        let refusal = ended.err().filter(hyper::Error::is_parse);
        if self.has_unread_request.load(Ordering::Relaxed) || refusal.is_some() {
            self.linger().await;
        }
        refusal.map(|error| {
            if error.is_parse_too_large() {
                Cutoff::HeadersTooLarge
            } else {
                Cutoff::NotHttp(error.to_string())
            }
        })
    }

    async fn answer(&self, request: Request) -> Result<Response, HangUp> {
        let has_body = !request.body().is_end_stream();
        if !self.peer.begin_request(has_body) {
            // `run` is about to close the connection, and the caller must find its call unsent.
            return std::future::pending().await;
        }

        let limit = self.server.limits.max_header_bytes;
        let mut response = if head_size(&request) > limit {
            self.server.handler.cut_off(Cutoff::HeadersTooLarge);
            let detail =
                format!("the request's headers are larger than the limit of {limit} bytes");
            Problem::response(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "headers_too_large",
                &detail,
                false,
            )
        } else {
            self.server.handler.handle(request, &self.peer).await?
        };

        let is_unread = self.peer.phase().0 == Phase::Body;
        self.has_unread_request.store(is_unread, Ordering::Relaxed);
        if is_unread || self.stop.has_begun() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.peer.enter(Phase::Idle);
        let body = response.body_mut();
        if body.is_page {
            body.bytes = pages::hold(std::mem::take(&mut body.bytes), &self.peer);
        }
        self.peer.note_reply(body.bytes.len());
        Ok(response)
    }

    /// Closing with unread bytes sends a reset, which can destroy our refusal on its way.
    async fn linger(&self) {
        let mut io = PeerIo(Arc::clone(&self.peer));
        let _ = io.shutdown().await;
        let _ = timeout(LINGER, tokio::io::copy(&mut io, &mut tokio::io::sink())).await;
    }

    /// Ends if the grace of a stop runs out before a request has come.
    async fn until_left_out(&self) {
        self.stop.grace_over().await;
        if !matches!(self.peer.phase().0, Phase::Handshake | Phase::Headers) {
            std::future::pending().await
        }
    }

    /// Ends when a phase outlasts its limit. An idle connection's end is no failure.
    async fn until_overdue(&self) -> Option<Cutoff> {
        let limits = &self.server.limits;
        loop {
            // No phase that begins meanwhile can be overdue before then, so a
            // busy connection need not touch the timer.
            let mut next_look = Instant::now() + limits.shortest_timeout();
            let (phase, since) = self.peer.phase();
            let limit = match phase {
                Phase::Handshake => {
                    Some((limits.handshake_timeout, Some(Cutoff::HandshakeTimeout)))
                }
                Phase::Headers => Some((limits.header_timeout, Some(Cutoff::HeaderTimeout))),
                Phase::Body => Some((limits.body_timeout, Some(Cutoff::BodyTimeout))),
                Phase::Writing => Some((limits.write_timeout, Some(Cutoff::WriteTimeout))),
                Phase::Idle => Some((limits.keepalive_timeout, None)),
                Phase::Working => None,
            };
            if let Some((allowed, cutoff)) = limit {
                if since.elapsed() >= allowed {
                    return cutoff;
                }
                next_look = next_look.min(since + allowed);
            }
            sleep_until(next_look).await;
        }
    }
}

impl<H> Drop for Connection<H> {
    fn drop(&mut self) {
        self.peers.remove(&self.peer);
    }
}

fn head_size(request: &Request) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let headers = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    target + headers.sum::<usize>()
}
