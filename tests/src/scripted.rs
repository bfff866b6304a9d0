//! A socket on which the test plays SPDK, for faults that SPDK cannot be asked to produce.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{PATIENCE, Sandbox};

/// Answers `spdk_get_version` itself, and hands every other request to the test.
///
/// Like recent SPDK, it hangs up as soon as a client closes its write side.
#[derive(Debug)]
pub struct ScriptedSpdk {
    socket: PathBuf,
    requests: mpsc::Receiver<Incoming>,
    dropped: Arc<AtomicBool>,
    _sandbox: Sandbox,
}

impl ScriptedSpdk {
    /// Listens, and claims to be SPDK 24.05.
    pub fn listen(sandbox: &Sandbox) -> Self {
        Self::with_version(sandbox, 24, 5)
    }

    /// Listens, and claims to be this version of SPDK.
    pub fn with_version(sandbox: &Sandbox, major: u32, minor: u32) -> Self {
        let socket = sandbox.path("spdk.sock");
        let listener = UnixListener::bind(&socket).expect("bind the scripted socket");
        let version = json!({
            "version": format!("SPDK v{major}.{minor:02}"),
            "fields": {"major": major, "minor": minor, "patch": 0, "suffix": ""},
        });
        let (sender, requests) = mpsc::channel();
        let dropped = Arc::new(AtomicBool::new(false));
        let spdk = Self { socket, requests, dropped: dropped.clone(), _sandbox: sandbox.clone() };
        thread::spawn(move || {
            let streams =
                listener.incoming().flatten().take_while(|_| !dropped.load(Ordering::SeqCst));
            for (number, stream) in streams.enumerate() {
                let (version, sender) = (version.clone(), sender.clone());
                thread::spawn(move || serve(Arc::new(stream), number, &version, &sender));
            }
        });
        spdk
    }

    /// The path of the socket.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Waits for the next request.
    #[track_caller]
    pub fn next_request(&self) -> Incoming {
        self.requests.recv_timeout(PATIENCE).expect("a request reaches SPDK")
    }

    /// Whether every request that came has been taken by the test.
    pub fn is_idle(&self) -> bool {
        self.requests.try_recv().is_err()
    }
}

impl Drop for ScriptedSpdk {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::SeqCst);
        // Wakes the accepting thread, which then ends.
        let _ = UnixStream::connect(&self.socket);
    }
}

fn serve(
    stream: Arc<UnixStream>,
    connection: usize,
    version: &Value,
    test: &mpsc::Sender<Incoming>,
) {
    #[derive(Deserialize)]
    struct Envelope {
        method: String,
    }

    let requests = serde_json::Deserializer::from_reader(&*stream).into_iter::<Box<RawValue>>();
    for request in requests.map_while(Result::ok) {
        let text = request.get().to_owned();
        let method =
            serde_json::from_str(&text).map(|Envelope { method }| method).unwrap_or_default();
        let request = Incoming { text, method, connection, stream: stream.clone() };
        if request.method == "spdk_get_version" {
            request.reply(version.clone());
        } else if test.send(request).is_err() {
            break;
        }
    }
    let _ = stream.shutdown(Shutdown::Both);
}

/// A request that waits for the test's answer.
#[derive(Debug)]
pub struct Incoming {
    /// The request as it arrived.
    pub text: String,
    /// Its method.
    pub method: String,
    /// The number of the connection that it came on.
    pub connection: usize,
    stream: Arc<UnixStream>,
}

impl Incoming {
    /// Answers with `result`, and id 1.
    pub fn reply(&self, result: Value) {
        self.write(&format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "result": result})));
    }

    /// Writes any text. As with SPDK, it is lost if the client has gone.
    pub fn write(&self, text: &str) {
        let _ = (&*self.stream).write_all(text.as_bytes());
    }

    /// Closes the connection.
    pub fn hang_up(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
