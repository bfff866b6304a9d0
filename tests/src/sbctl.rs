//! simplyblock's own `RPCClient`, unmodified, driven from a test.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{PASSWORD, PATIENCE, Process, RPC_PORT, Sandbox, USERNAME, tool, wait_for};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/drive_rpc_client.py");

/// A release of sbctl that `scripts/setup/sbctl.sh` installs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// 26.3.2.1, which turns an HTTP error into `None`.
    Stable,
    /// 26.4.0b2, which shares kept connections.
    Beta,
}

impl Release {
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Stable => "26.3.2.1",
            Self::Beta => "26.4.0b2",
        }
    }
}

/// How a method of the client ended.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// With this value. Python's `None` is null.
    Returned(Value),
    /// With an `RPCException` of this class.
    Raised(String),
}

impl Outcome {
    /// The value of a method that must have returned one.
    #[track_caller]
    pub fn value(self) -> Value {
        match self {
            Self::Returned(value) if !value.is_null() => value,
            other => panic!("the client gave no value: {other:?}"),
        }
    }
}

/// A Python process that holds the client, for the instance on [`RPC_PORT`].
#[derive(Debug)]
pub struct RpcClient {
    release: Release,
    channel: BufReader<UnixStream>,
    _process: Process,
}

impl RpcClient {
    /// Starts the client with the `SB_TLS_*` variables in `tls`.
    pub fn start(sandbox: &Sandbox, release: Release, tls: Vec<(&str, OsString)>) -> Self {
        let socket = sandbox.path("sbctl.sock");
        let listener = UnixListener::bind(&socket).expect("bind the driver's socket");
        listener.set_nonblocking(true).expect("poll the driver's socket");

        let mut python = sandbox.command(tool(format!("sbctl-{}/bin/python", release.version())));
        python.arg(DRIVER).arg(socket).args([&RPC_PORT.to_string(), USERNAME, PASSWORD]).envs(tls);
        let mut process = Process::spawn(&mut python);
        let (channel, _) = wait_for("the driver connects", || {
            process.assert_running();
            listener.accept().ok()
        });
        channel.set_read_timeout(Some(PATIENCE)).expect("set a timeout");
        Self { release, channel: BufReader::new(channel), _process: process }
    }

    /// Calls a method of the client with a list of `arguments`, and its default timeout.
    pub fn invoke(&mut self, method: &str, arguments: Value) -> Outcome {
        self.order(json!({"method": method, "arguments": arguments}))
    }

    /// Like [`invoke`](Self::invoke), as failover code does: with a timeout, and no retry.
    pub fn invoke_within(&mut self, seconds: f64, method: &str, arguments: Value) -> Outcome {
        let options = json!({"timeout": seconds, "retry": 0});
        self.order(json!({"method": method, "arguments": arguments, "options": options}))
    }

    /// Makes any JSON-RPC call, by the path that most of the client's methods take.
    pub fn request(&mut self, method: &str, params: Value) -> Outcome {
        match self.release {
            Release::Stable => self.invoke("_request", json!([method, params])),
            Release::Beta => {
                self.order(json!({"method": "_request", "arguments": [method], "keywords": params}))
            }
        }
    }

    fn order(&mut self, order: Value) -> Outcome {
        writeln!(self.channel.get_mut(), "{order}").expect("write to the driver");
        let mut line = String::new();
        self.channel.read_line(&mut line).expect("read from the driver");
        serde_json::from_str(&line).expect("the driver reports an outcome")
    }
}
