//! A relay that can hold, drop or answer chosen requests on their way to the API server.
//!
//! It sees plain HTTP, since `kubectl proxy` behind it adds the TLS.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fs, thread};

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::{PATIENCE, Process};

use crate::rig::until;

/// The [`plain_proxy`] with the controller's rights.
pub const PLAIN_PORT: u16 = 8001;

/// Serves the API without TLS on `port`, with the rights of `kubeconfig`.
pub fn plain_proxy(cluster: &Cluster, kubeconfig: &Path, port: u16) -> Process {
    let mut kubectl = cluster.kubectl();
    kubectl.env("KUBECONFIG", kubeconfig).args(["proxy", &format!("--port={port}")]);
    let process = Process::spawn(&mut kubectl);
    until("kubectl proxy listens", || Endpoint::local(port).is_open());
    process
}

/// Each is for the requests whose first line has its text.
#[derive(Default)]
struct Rules {
    trap: Option<(String, Sender<Caught>)>,
    /// With the head of the reply that they get. With an empty one they are dropped.
    refused: Option<(String, String)>,
    /// Only for the next watch.
    rewound: Option<String>,
    /// The first line of each request so far.
    seen: Vec<(String, Instant)>,
}

pub struct Relay {
    /// The flag that sends a controller or an agent through it.
    pub flag: String,
    rules: Arc<Mutex<Rules>>,
}

pub struct Trap(Receiver<Caught>);

/// A request that is being held. Dropping it loses the request.
pub struct Caught(Sender<()>);

impl Relay {
    /// For a controller.
    pub fn start(cluster: &Cluster) -> Self {
        Self::to(cluster, PLAIN_PORT)
    }

    /// In front of a [`plain_proxy`], whose rights its callers get.
    pub fn to(cluster: &Cluster, plain_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let path = cluster.kubeconfig(&format!("relay-{port}"), "", port);
        let mut config: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config["clusters"][0]["cluster"]["server"] = format!("http://127.0.0.1:{port}").into();
        config["users"][0]["user"] = serde_json::json!({});
        fs::write(&path, config.to_string()).unwrap();
        let relay =
            Self { flag: format!("--kubeconfig={}", path.display()), rules: Arc::default() };
        let rules = relay.rules.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, plain_port)).unwrap();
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
        self.rules.lock().unwrap().refused = Some((text.to_owned(), String::new()));
    }

    /// From now on answers them with `status`, which may be followed by lines of headers.
    pub fn answer(&self, text: &str, status: &str) {
        let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        self.rules.lock().unwrap().refused = Some((text.to_owned(), head));
    }

    pub fn stop_refusing(&self) {
        self.rules.lock().unwrap().refused = None;
    }

    /// Has the next watch whose first line has `text` ask for a version that is long compacted.
    ///
    /// Choose a custom resource: the cache of a built-in one may reach back to the very first version.
    pub fn rewind(&self, text: &str) {
        self.rules.lock().unwrap().rewound = Some(text.to_owned());
    }

    /// When the requests came that had `text` in their first line.
    pub fn times(&self, text: &str) -> Vec<Instant> {
        let rules = self.rules.lock().unwrap();
        rules.seen.iter().filter(|(line, _)| line.contains(text)).map(|(_, time)| *time).collect()
    }

    pub fn count(&self, text: &str) -> usize {
        self.times(text).len()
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
        let mut bytes = buffer[..length].to_vec();
        let text = String::from_utf8_lossy(&buffer[..length]);
        let line = text.lines().next().unwrap_or_default();
        let mut rules = rules.lock().unwrap();
        rules.seen.push((line.to_owned(), Instant::now()));
        if let Some((_, head)) = rules.refused.clone().filter(|(wanted, _)| line.contains(wanted)) {
            drop(rules);
            client.write_all(head.as_bytes())?;
            // Closing with a body unread would reset the connection, and lose the reply.
            client.shutdown(Shutdown::Write)?;
            return io::copy(&mut client, &mut io::sink()).map(drop);
        }
        if rules.rewound.take_if(|it| line.contains(&**it) && line.contains("watch=true")).is_some()
        {
            bytes = text.replacen("resourceVersion=", "resourceVersion=1&ignored=", 1).into();
        }
        let trap = rules.trap.take_if(|(wanted, _)| line.contains(wanted.as_str()));
        drop(rules);
        if let Some((_, trap)) = trap {
            let (release, released) = channel();
            if trap.send(Caught(release)).is_err() || released.recv().is_err() {
                break;
            }
        }
        server.write_all(&bytes)?;
    }
    Ok(())
}
