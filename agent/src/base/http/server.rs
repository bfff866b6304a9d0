//! Accepts connections on one port.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::connection::Connection;
use super::peers::Peers;
use super::{Cutoff, Handler, HttpLimits, Peer, Stop};
use crate::tls::ServerTls;

const ACCEPT_RETRY: Duration = Duration::from_millis(10);

pub struct Server<H> {
    pub handler: H,
    pub limits: HttpLimits,
    pub tls: Option<Arc<ServerTls>>,
}

impl<H: Handler> Server<H> {
    /// Serves until `stop`. Then it accepts no more, and returns once its connections have ended.
    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener, stop: Stop) {
        let limit = self.limits.max_connections.min(descriptor_share());
        let peers = Arc::new(Peers::default());
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.begun() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let peer = match accepted {
                Ok((stream, address)) => Peer::new(stream, address),
                Err(error) => {
                    // Most likely we are out of descriptors, and an idle peer has one.
                    tracing::debug!(%error, "cannot accept a connection");
                    peers.evict_one();
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            if !peers.admit(&peer, limit) {
                self.handler.cut_off(Cutoff::TooManyConnections);
                continue;
            }
            let connection =
                Connection::new(Arc::clone(&self), peer, Arc::clone(&peers), stop.child());
            connections.spawn(connection.run());
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}

/// One port may not use up the descriptors that SPDK and the other ports need.
fn descriptor_share() -> usize {
    let allowed = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    usize::try_from(allowed / 2).unwrap_or(usize::MAX)
}
