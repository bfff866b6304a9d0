//! The agent's listening sockets. They can come from an earlier agent, and go on to a later one.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use super::{Handler, Server, Stop};
use crate::base::tasks;

/// Enough for every caller that may wait, since a full backlog costs a caller a second.
const BACKLOG: i32 = 4096;
/// Without a limit the kernel keeps up to 4 MiB of a slow reader's reply, which no budget of ours sees.
/// It still keeps up to one more segment, of 64 KiB.
const MAX_UNSENT: u32 = 8 * 1024;
/// The kernel doubles it. Left alone it grows to megabytes, which a peer can fill while we do not read.
const RECEIVE_BUFFER: usize = 32 * 1024;

/// A socket that was listening before we came.
#[derive(Debug)]
pub struct Inherited {
    pub socket: Socket,
    /// Whether an agent had opened it, and not a socket unit of systemd.
    pub was_served: bool,
}

/// Clones share the ports.
#[derive(Clone, Default)]
pub struct Ports {
    state: Arc<Mutex<State>>,
    servers: TaskTracker,
    /// Hears of each socket that we open ourselves.
    on_listen: Option<fn(&Socket)>,
}

#[derive(Default)]
struct State {
    inherited: HashMap<SocketAddr, Inherited>,
    open: HashMap<SocketAddr, Open>,
    /// Once we are stopping the sockets may be another agent's, so we open and close none.
    is_stopping: bool,
}

struct Open {
    socket: Socket,
    stop: Stop,
}

impl State {
    /// After a change of `--listen`, an earlier agent's socket may keep us from binding its port.
    fn make_way_for(&mut self, address: SocketAddr) {
        self.inherited.retain(|old, port| {
            let overlaps = old.ip().is_unspecified() || address.ip().is_unspecified();
            let is_in_the_way =
                port.was_served && *old != address && old.port() == address.port() && overlaps;
            if is_in_the_way {
                tracing::info!(%old, new = %address, "moving an inherited port");
                close_everywhere(&port.socket);
            }
            !is_in_the_way
        });
    }
}

impl Ports {
    pub fn new(inherited: Vec<Inherited>, on_listen: fn(&Socket)) -> Self {
        let listening =
            inherited.into_iter().filter(|port| port.socket.is_listener().unwrap_or(false));
        let inherited = listening
            .filter_map(|port| Some((port.socket.local_addr().ok()?.as_socket()?, port)))
            .collect();
        Self {
            state: Arc::new(Mutex::new(State { inherited, ..State::default() })),
            servers: TaskTracker::new(),
            on_listen: Some(on_listen),
        }
    }

    /// Whether an agent had served `address`, if its socket waits for us.
    pub fn inherited(&self, address: SocketAddr) -> Option<bool> {
        self.state.lock().inherited.get(&address).map(|port| port.was_served)
    }

    /// Checks that `address` is ours or could be, without opening it.
    pub fn check_free(&self, address: SocketAddr) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        state.make_way_for(address);
        if !state.inherited.contains_key(&address) && !state.open.contains_key(&address) {
            bind(address).with_context(|| format!("cannot listen on {address}"))?;
        }
        Ok(())
    }

    /// Serves `address`, unless we do already or are stopping.
    pub fn open<H: Handler>(
        &self,
        name: &str,
        address: SocketAddr,
        server: &Arc<Server<H>>,
    ) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        if state.is_stopping || state.open.contains_key(&address) {
            return Ok(());
        }
        state.make_way_for(address);
        let socket = state
            .inherited
            .remove(&address)
            .map_or_else(|| self.listen(address), |port| Ok(port.socket));
        let (listener, socket) = (socket.and_then(|socket| Ok((for_runtime(&socket)?, socket))))
            .with_context(|| format!("cannot listen on {address}"))?;
        let stop = Stop::default();
        let serving = self.servers.track_future(Arc::clone(server).serve(listener, stop.clone()));
        tasks::spawn_finite(format!("{name} port {address}"), serving);
        state.open.insert(address, Open { socket, stop });
        tracing::info!(%address, tls = server.tls.is_some(), "{name} port is open");
        Ok(())
    }

    /// Refuses connections from now on, and closes the idle ones.
    pub fn close(&self, address: SocketAddr) {
        let mut state = self.state.lock();
        if !state.is_stopping
            && let Some(Open { socket, stop }) = state.open.remove(&address)
        {
            stop.begin(Duration::ZERO);
            close_everywhere(&socket);
            tracing::info!(%address, "port is closed");
        }
    }

    /// Closes the inherited sockets that nothing has claimed, whose callers would wait for ever.
    pub fn close_unclaimed(&self) {
        for (address, port) in self.state.lock().inherited.drain() {
            tracing::info!(%address, "closing an inherited port that is not needed");
            close_everywhere(&port.socket);
        }
    }

    /// Copies of the open sockets, for another agent.
    pub fn share(&self) -> io::Result<Vec<Socket>> {
        self.state.lock().open.values().map(|port| port.socket.try_clone()).collect()
    }

    /// Stops accepting. A port stays open if another process has its socket.
    pub fn stop(&self, grace: Duration) {
        let mut state = self.state.lock();
        state.is_stopping = true;
        state.open.drain().for_each(|(_, port)| port.stop.begin(grace));
        self.servers.close();
    }

    /// Waits until the ports have stopped, and answered their last request.
    pub async fn drained(&self) {
        self.servers.wait().await;
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Socket> {
        let socket = bind(address)?;
        socket.listen(BACKLOG)?;
        self.on_listen.inspect(|on_listen| on_listen(&socket));
        Ok(socket)
    }
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn for_runtime(socket: &Socket) -> io::Result<TcpListener> {
    // Accepted sockets inherit these.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.set_nonblocking(true)?;
    TcpListener::from_std(socket.try_clone()?.into())
}

/// Closing our copy would leave the port open while systemd or an earlier agent has another.
fn close_everywhere(socket: &Socket) {
    let _ = socket.shutdown(Shutdown::Read);
}
