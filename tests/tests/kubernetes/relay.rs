//! A relay in front of the API server that can hold its answers back, so that an agent's view goes stale.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, RwLock, RwLockWriteGuard};
use std::thread;

use spdk_agent_tests::cluster::API_PORT;

pub struct Relay {
    pub port: u16,
    gate: Arc<RwLock<()>>,
}

impl Relay {
    pub fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), gate: Arc::default() };
        let gate = relay.gate.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT)).unwrap();
                let (from, to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                thread::spawn(move || pump(from, to, Arc::default()));
                // A connection made during a hold must get through its handshake.
                let gate = if gate.try_read().is_ok() { gate.clone() } else { Arc::default() };
                thread::spawn(move || pump(server, client, gate));
            }
        });
        relay
    }

    /// Holds back what the server sends on the open connections, until the guard is dropped.
    pub fn hold(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.write().unwrap()
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, gate: Arc<RwLock<()>>) -> io::Result<()> {
    let mut buffer = [0; 16384];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        drop(gate.read());
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Both)
}
