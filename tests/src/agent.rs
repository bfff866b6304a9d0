//! The agent as a daemon.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::http::{Connection, Endpoint, Failure, Request, Response};
use crate::{Metrics, Process, Sandbox, agent_binary, eventually, wait_for};

/// The port of the instance under test.
pub const RPC_PORT: u16 = 4422;
/// The port of health, metrics and status.
pub const OPS_PORT: u16 = 9422;
/// The user name that the agent expects.
pub const USERNAME: &str = "control-plane";
/// The password that it expects. Basic auth allows a colon there.
pub const PASSWORD: &str = "open:sesame";

/// How to start the agent.
#[derive(Debug, Clone)]
pub struct Launch {
    program: PathBuf,
    subcommand: &'static str,
    flags: BTreeMap<String, Option<OsString>>,
    environment: BTreeMap<String, OsString>,
    address: IpAddr,
    sandbox: Sandbox,
}

impl Launch {
    /// `spdk-agent run` with no instance. Its host is an empty folder, and never this machine.
    pub fn daemon(sandbox: &Sandbox) -> Self {
        let host = sandbox.path("empty-host");
        fs::create_dir_all(&host).expect("create the host's folder");
        Self::new(sandbox, "run")
            .flag("--host-root", host)
            .flag("--state-dir", sandbox.path("state"))
            .flag("--run-dir", sandbox.path("run"))
    }

    /// `spdk-agent run` with one instance, on [`RPC_PORT`].
    pub fn run(sandbox: &Sandbox, socket: &Path) -> Self {
        Self::daemon(sandbox).instance(socket)
    }

    /// `spdk-agent proxy`, set up as simplyblock's pod does, and with an ops port.
    pub fn proxy(sandbox: &Sandbox, socket: &Path) -> Self {
        Self::new(sandbox, "proxy")
            .credentials()
            .env("SERVER_IP", "127.0.0.1")
            .env("RPC_PORT", RPC_PORT.to_string())
            .env("RPC_SOCK_PATH", socket)
            .flag("--ops-port", OPS_PORT.to_string())
    }

    fn new(sandbox: &Sandbox, subcommand: &'static str) -> Self {
        Self {
            program: agent_binary(),
            subcommand,
            flags: BTreeMap::new(),
            // Or the agent would add calls of its own to those that tests count.
            environment: ["SPDK_AGENT_SPDK_METRICS", "SPDK_AGENT_DRIVE_HEALTH"]
                .map(|name| (name.into(), "false".into()))
                .into(),
            address: Ipv4Addr::LOCALHOST.into(),
            sandbox: sandbox.clone(),
        }
    }

    fn credentials(self) -> Self {
        self.env("RPC_USERNAME", USERNAME).env("RPC_PASSWORD", PASSWORD)
    }

    /// Runs another binary than the one under test.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Adds an instance on [`RPC_PORT`].
    pub fn instance(self, socket: &Path) -> Self {
        self.credentials().flag("--spdk-socket", socket)
    }

    /// Listens on another loopback address, so that several agents fit in one sandbox.
    pub fn listen(mut self, address: IpAddr) -> Self {
        self.address = address;
        self.flag("--listen", address.to_string())
    }

    /// Sets or replaces a flag that takes a value.
    pub fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags.insert(name.to_owned(), Some(value.as_ref().to_owned()));
        self
    }

    /// Sets several flags.
    pub fn flags(self, flags: &[(&str, &str)]) -> Self {
        flags.iter().fold(self, |launch, (name, value)| launch.flag(name, value))
    }

    /// Sets a flag that takes no value.
    pub fn switch(mut self, name: &str) -> Self {
        self.flags.insert(name.to_owned(), None);
        self
    }

    /// Sets or replaces an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// Sets several environment variables.
    pub fn envs<'a>(
        self,
        variables: impl IntoIterator<Item = (&'a str, impl AsRef<OsStr>)>,
    ) -> Self {
        variables.into_iter().fold(self, |launch, (name, value)| launch.env(name, value))
    }

    /// Removes a flag or an environment variable.
    pub fn without(mut self, name: &str) -> Self {
        self.flags.remove(name);
        self.environment.remove(name);
        self
    }

    /// The command line, for a test that runs it by itself.
    pub fn command(&self) -> Command {
        let mut command = self.sandbox.command(&self.program);
        command.arg(self.subcommand).envs(&self.environment);
        for (name, value) in &self.flags {
            command.arg(name).args(value);
        }
        command
    }

    /// Starts the agent, and waits until it is ready. SPDK need not be.
    pub fn spawn(self) -> Agent {
        let process = Process::spawn(&mut self.command());
        self.attach(process)
    }

    /// Like [`spawn`](Self::spawn), for a process that the test has made of [`command`](Self::command).
    pub fn attach(self, mut process: Process) -> Agent {
        let ops = Endpoint::at((self.address, OPS_PORT));
        eventually("the agent is ready", || {
            process.assert_running();
            ops.send(&Request::get("/readyz")).is_ok_and(|response| response.status == 200)
        });
        Agent { process, rpc: Endpoint::at((self.address, RPC_PORT)), ops, sandbox: self.sandbox }
    }

    /// Starts the agent, and waits until its instance takes calls.
    pub fn start(self) -> Agent {
        let agent = self.spawn();
        agent.await_ready(RPC_PORT);
        agent
    }
}

/// A running agent. Methods that name no port concern the instance on [`RPC_PORT`].
#[derive(Debug)]
pub struct Agent {
    /// Its process.
    pub process: Process,
    /// Its RPC port, in plain HTTP.
    pub rpc: Endpoint,
    /// Its ops port.
    pub ops: Endpoint,
    /// The sandbox that it runs in.
    pub sandbox: Sandbox,
}

impl Agent {
    /// Sends `request` to the RPC port, and tells how that ended.
    pub fn try_send(&self, request: &Request) -> Result<Response, Failure> {
        self.rpc.send(request)
    }

    /// Sends `request` to the RPC port, which must give some response.
    #[track_caller]
    pub fn send(&self, request: &Request) -> Response {
        self.try_send(request).expect("a response")
    }

    /// Sends `request`, and waits until `status` shows it at `stage`, beside those there already.
    #[track_caller]
    pub fn begin(&self, request: &Request, stage: &str) -> Connection {
        let before = self.calls(stage).len();
        let connection = self.rpc.begin(request);
        self.await_calls(stage, before + 1);
        connection
    }

    /// Starts another agent, and waits until this one has handed over to it.
    #[track_caller]
    pub fn succeeded_by(&self, launch: Launch) -> Agent {
        let handovers = || self.process.log().matches("standing by").count();
        let (before, new) = (handovers(), launch.spawn());
        eventually("the old agent stands by", || handovers() > before);
        new
    }

    /// The instance's entry in `/status`.
    pub fn instance(&self) -> Value {
        let status = self.ops.get("/status").json();
        let instances = status["instances"].as_array().expect("a list of instances");
        let instance = instances.iter().find(|instance| instance["port"] == RPC_PORT);
        instance.unwrap_or_else(|| panic!("no instance on {RPC_PORT}: {status}")).clone()
    }

    /// Waits until `/status` has troubles of these reasons, and no others.
    #[track_caller]
    pub fn await_troubles(&self, reasons: &[&str]) {
        eventually(&format!("the troubles are {reasons:?}"), || {
            let status = self.ops.get("/status").json();
            let troubles = status["troubles"].as_array().expect("a list").iter();
            troubles.map(|it| &it["reason"]).eq(reasons)
        });
    }

    /// The calls that are `waiting`, `sent` or `abandoned`.
    pub fn calls(&self, stage: &str) -> Vec<Value> {
        let instance = self.instance();
        let calls = instance["calls"].as_array().expect("a list of calls");
        calls.iter().filter(|call| call["stage"] == stage).cloned().collect()
    }

    /// Waits until exactly `count` calls are at `stage`.
    #[track_caller]
    pub fn await_calls(&self, stage: &str, count: usize) {
        eventually(&format!("{count} calls are {stage}"), || self.calls(stage).len() == count);
    }

    /// Waits until the instance is in `state`.
    #[track_caller]
    pub fn await_state(&self, state: &str) {
        eventually(&format!("the instance is {state}"), || self.instance()["state"] == state);
    }

    /// Waits until the link to SPDK is in `state`, and returns the link's status.
    #[track_caller]
    pub fn await_link(&self, state: &str) -> Value {
        wait_for(&format!("the link is {state}"), || {
            Some(self.instance()["link"].take()).filter(|link| link["state"] == state)
        })
    }

    /// Waits until the instance on `port` is ready.
    #[track_caller]
    pub fn await_ready(&self, port: u16) {
        let path = format!("/readyz/{port}");
        eventually(&format!("{path} gives 200"), || self.ops.get(&path).status == 200);
    }

    /// Scrapes the ops port.
    pub fn metrics(&self) -> Metrics {
        let response = self.ops.get("/metrics");
        assert_eq!(response.status, 200);
        Metrics { text: response.body }
    }
}
