//! A relay that can stop one chosen request of a controller on its way to the API server.
//!
//! It sees plain HTTP, since `kubectl proxy` behind it adds the TLS.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use spdk_agent_tests::PATIENCE;
use spdk_agent_tests::cluster::Cluster;

pub const PLAIN_PORT: u16 = 8001;

#[derive(Default)]
struct Rules {
    trap: Option<(String, Sender<Caught>)>,
    refused: Option<String>,
    /// The first line of each request so far.
    seen: Vec<String>,
}

pub struct Relay {
    /// The flag that sends a controller through it.
    pub flag: String,
    rules: Arc<Mutex<Rules>>,
}

pub struct Trap(Receiver<Caught>);

/// A request that is being held. Dropping it loses the request.
pub struct Caught(Sender<()>);

impl Relay {
    pub fn start(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let token = cluster.token("spdk-agent-controller", None);
        let path = cluster.kubeconfig(&format!("relay-{port}"), &token, port);
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("https:", "http:")).unwrap();
        let relay =
            Self { flag: format!("--kubeconfig={}", path.display()), rules: Arc::default() };
        let rules = relay.rules.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, PLAIN_PORT)).unwrap();
                let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                let rules = rules.clone();
                thread::spawn(move || {
                    (forward(client, &server, &rules), server.shutdown(Shutdown::Both))
                });
            }
        });
        relay
    }

    /// Catches the next request whose first line has `text`.
    pub fn trap(&self, text: &str) -> Trap {
        let (sender, receiver) = channel();
        self.rules.lock().unwrap().trap = Some((text.to_owned(), sender));
        Trap(receiver)
    }

    /// From now on drops every request whose first line has `text`.
    pub fn refuse(&self, text: &str) {
        self.rules.lock().unwrap().refused = Some(text.to_owned());
    }

    pub fn stop_refusing(&self) {
        self.rules.lock().unwrap().refused = None;
    }

    /// How many requests have had `text` in their first line.
    pub fn count(&self, text: &str) -> usize {
        self.rules.lock().unwrap().seen.iter().filter(|line| line.contains(text)).count()
    }
}

impl Trap {
    #[track_caller]
    pub fn caught(self) -> Caught {
        self.0.recv_timeout(PATIENCE).expect("the awaited request")
    }
}

impl Caught {
    pub fn release(self) {
        self.0.send(()).unwrap();
    }
}

fn forward(mut client: TcpStream, mut server: &TcpStream, rules: &Mutex<Rules>) -> io::Result<()> {
    let mut buffer = [0; 16384];
    while let length @ 1.. = client.read(&mut buffer)? {
        let text = String::from_utf8_lossy(&buffer[..length]);
        let line = text.lines().next().unwrap_or_default();
        let mut rules = rules.lock().unwrap();
        rules.seen.push(line.to_owned());
        if rules.refused.as_ref().is_some_and(|refused| line.contains(refused.as_str())) {
            break;
        }
        let trap = rules.trap.take_if(|(wanted, _)| line.contains(wanted.as_str()));
        drop(rules);
        if let Some((_, trap)) = trap {
            let (release, released) = channel();
            if trap.send(Caught(release)).is_err() || released.recv().is_err() {
                break;
            }
        }
        server.write_all(&buffer[..length])?;
    }
    Ok(())
}
