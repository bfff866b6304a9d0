//! Accepts connections on one port.

use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::connection::Connection;
use super::peers::{self, Peers};
use super::{Cutoff, Handler, HttpLimits, Peer, Stop};
use crate::base::tls::ServerTls;

const ACCEPT_RETRY: Duration = Duration::from_millis(10);
const MAX_EVICTIONS_UNDER_WAY: usize = 4;

pub struct Server<H> {
    pub handler: H,
    pub limits: HttpLimits,
    pub tls: Option<Arc<ServerTls>>,
}

impl<H: Handler> Server<H> {
    /// Serves until `stop`. Then it accepts no more, and returns once its connections have ended.
    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener, stop: Stop) {
        let peers = Arc::new(Peers::register());
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.begun() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let peer = match accepted {
                Ok((stream, address)) => Peer::new(stream, address, self.tls.is_some()),
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    let errno = error.raw_os_error().map(Errno::from_raw);
                    if matches!(errno, Some(Errno::EMFILE | Errno::ENFILE)) {
                        peers::free_a_descriptor();
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            if !peers.admit(&peer, self.limits.max_connections) {
                self.handler.cut_off(Cutoff::TooManyConnections);
                continue;
            }
            let connection =
                Connection::new(Arc::clone(&self), peer, Arc::clone(&peers), stop.child());
            connections.spawn(connection.run());
            // An evicted connection keeps its descriptor until its task has run.
            while Peer::evictions_under_way() > MAX_EVICTIONS_UNDER_WAY {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}
