//! Opens TCP ports.

use std::io;
use std::net::SocketAddr;

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket};

/// Enough for every caller that may wait, since a full backlog costs a caller a second.
const BACKLOG: u32 = 4096;

pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    bind(address).and_then(|socket| socket.listen(BACKLOG)).with_context(|| cannot_listen(address))
}

/// Checks that [`listen`] would work now, without opening the port.
pub fn check_free(address: SocketAddr) -> anyhow::Result<()> {
    bind(address).map(drop).with_context(|| cannot_listen(address))
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit this.
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    Ok(socket)
}

fn cannot_listen(address: SocketAddr) -> String {
    format!("cannot listen on {address}")
}
