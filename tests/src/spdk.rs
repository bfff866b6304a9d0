//! An SPDK process: the real one if `SPDK_TGT` names its binary, else the simulator.

use std::env;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::http::envelope;
use crate::{PATIENCE, Process, Sandbox, agent_binary, eventually, tool};

const WAIT_FOR_RPC: &str = "--wait-for-rpc";

/// An SPDK that can be started, frozen, killed and started again on the same socket.
#[derive(Debug)]
pub struct Spdk {
    process: Option<Process>,
    socket: PathBuf,
    /// The binary of a real SPDK.
    real: Option<OsString>,
    arguments: Vec<&'static str>,
    sandbox: Sandbox,
}

impl Spdk {
    /// An SPDK that has not started yet, with its socket at `socket` in the sandbox.
    pub fn new(sandbox: &Sandbox, socket: impl AsRef<Path>) -> Self {
        Self {
            process: None,
            socket: sandbox.path(socket),
            real: env::var_os("SPDK_TGT").filter(|binary| !binary.is_empty()),
            arguments: Vec::new(),
            sandbox: sandbox.clone(),
        }
    }

    /// An SPDK that answers.
    pub fn running(sandbox: &Sandbox) -> Self {
        Self::new(sandbox, "spdk.sock").started()
    }

    /// Uses the simulator whatever `SPDK_TGT` says, for what only it can do.
    pub fn simulated(mut self) -> Self {
        self.real = None;
        self
    }

    /// Picks the simulator's flavor. A real SPDK is what it is.
    pub fn flavor(mut self, flavor: &'static str) -> Self {
        if !self.is_real() {
            self.arguments.extend(["--flavor", flavor]);
        }
        self
    }

    /// Has the simulator record every request that it runs in this file of the sandbox.
    pub fn journal(mut self, name: &'static str) -> Self {
        self.arguments.extend(["--journal", name]);
        self.simulated()
    }

    /// Leaves initialisation to `framework_start_init`.
    pub fn wait_for_rpc(mut self) -> Self {
        self.arguments.push(WAIT_FOR_RPC);
        self
    }

    /// Like [`start`](Self::start), at the end of a chain of options.
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Starts the process, and waits until it answers.
    pub fn start(&mut self) {
        let mut process =
            Process::spawn(self.command().arg("-r").arg(&self.socket).args(&self.arguments));
        eventually("SPDK listens", || {
            process.assert_running();
            SpdkConnection::open(&self.socket).is_ok()
        });
        self.process = Some(process);
        // SPDK gives its version even before its subsystems are up.
        let initialises = !self.arguments.contains(&WAIT_FOR_RPC);
        self.call(
            if initialises { "framework_wait_init" } else { "spdk_get_version" },
            Value::Null,
        );
    }

    fn command(&self) -> Command {
        let Some(binary) = &self.real else {
            let mut command = self.sandbox.command(agent_binary());
            command.arg("simulator");
            return command;
        };
        // No hugepages, drives, core locks or trace file: it shares nothing with the host.
        let mut command = self.sandbox.command(binary);
        command.args(["--no-huge", "--no-pci", "-s", "1024", "-m", "0x1"]);
        command.args(["--disable-cpumask-locks", "--num-trace-entries", "0"]);
        command.env("RUNTIME_DIRECTORY", self.sandbox.path(""));
        command.envs(env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        command
    }

    /// SPDK's own `rpc.py`, pointed at it. A real SPDK's comes from its source tree, if that is
    /// there: a newer `save_config` sends a parameter that SPDK before 26.05 refuses.
    pub fn rpc_py(&self) -> Command {
        let tree = self.real.as_ref().and_then(|binary| Path::new(binary).ancestors().nth(3));
        let own = tree.map(|tree| tree.join("scripts/rpc.py")).filter(|script| script.exists());
        let mut command = self.sandbox.command(tool("spdk-tools/bin/python"));
        command.arg("-B").arg(own.unwrap_or_else(|| tool("spdk-tools/bin/spdk-rpc")));
        command.envs(tree.map(|tree| ("PYTHONPATH", tree.join("python"))));
        command.arg("-s").arg(&self.socket);
        command
    }

    /// Whether this is not the simulator.
    pub fn is_real(&self) -> bool {
        self.real.is_some()
    }

    /// The path of its RPC socket.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// The id of its process.
    pub fn pid(&self) -> i32 {
        self.process.as_ref().expect("SPDK runs").pid().as_raw()
    }

    /// Stops it in its tracks. Its socket still takes connections.
    pub fn freeze(&self) {
        self.process.as_ref().expect("SPDK runs").freeze();
    }

    /// Lets it go on after [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.process.as_ref().expect("SPDK runs").signal(Signal::SIGCONT);
    }

    /// Ends it with SIGKILL, which leaves its socket and lock files behind.
    pub fn kill(&mut self) {
        self.end(Signal::SIGKILL);
    }

    /// Ends it with SIGTERM, on which it removes its socket and lock files.
    pub fn terminate(&mut self) {
        self.end(Signal::SIGTERM);
    }

    fn end(&mut self, signal: Signal) {
        let mut process = self.process.take().expect("SPDK runs");
        process.signal(signal);
        process.wait();
    }

    /// Connects to its socket, past the agent.
    pub fn connect(&self) -> SpdkConnection {
        SpdkConnection::open(&self.socket).expect("connect to SPDK")
    }

    /// Makes one call past the agent, and returns its result.
    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        self.connect().call(method, params)
    }

    /// Creates a null bdev, past the agent.
    pub fn create_bdev(&self, name: &str) {
        self.call("bdev_null_create", json!({"name": name, "num_blocks": 8, "block_size": 512}));
    }

    /// The names of its bdevs, sorted: the evidence of which calls have run.
    pub fn bdevs(&self) -> Vec<String> {
        let bdevs = self.call("bdev_get_bdevs", Value::Null);
        let mut names: Vec<_> = (bdevs.as_array().expect("a list of bdevs").iter())
            .map(|bdev| bdev["name"].as_str().expect("a bdev's name").to_owned())
            .collect();
        names.sort();
        names
    }
}

/// A connection straight to SPDK's socket, which shares no code with the agent.
#[derive(Debug)]
pub struct SpdkConnection(BufReader<UnixStream>);

impl SpdkConnection {
    fn open(socket: &Path) -> io::Result<Self> {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Sends `request` as it is, and returns the reply line.
    #[track_caller]
    pub fn exchange(&mut self, request: &str) -> String {
        self.0.get_mut().write_all(request.as_bytes()).expect("write to SPDK");
        let mut reply = String::new();
        self.0.read_line(&mut reply).expect("read SPDK's reply");
        reply
    }

    /// Makes a call that must succeed, and returns its result.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let line = self.exchange(&envelope(method, params));
        let mut reply: Value = serde_json::from_str(&line).expect("SPDK's reply is JSON");
        assert!(reply.get("result").is_some(), "{method} failed: {line}");
        reply["result"].take()
    }
}

/// Holds the lock of `socket` as SPDK does, until it is dropped.
///
/// In a process of its own: a file of ours would stay open in any child that another test is starting.
pub fn hold_spdks_lock(sandbox: &Sandbox, socket: &Path) -> Process {
    let mut flock = sandbox.command("flock");
    flock.arg("--no-fork").arg(socket.with_added_extension("lock"));
    let holder = Process::spawn(flock.args(["sh", "-c", "echo held; exec sleep infinity"]));
    eventually("the lock is held", || !holder.stdout().is_empty());
    holder
}
