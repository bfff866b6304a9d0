//! The three ways to SPDK that are compared.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use serde_json::{Value, json};
use spdk_agent_tests::http::{Connection, Endpoint, Request};
use spdk_agent_tests::{Launch, Process, RPC_PORT, Sandbox, Spdk, eventually, tool};

pub struct Bench {
    pub sandbox: Sandbox,
    spdk: Spdk,
    bdevs: usize,
}

#[derive(Clone, Copy)]
pub enum Program {
    Python,
    Agent,
}

/// A proxy that runs.
pub struct Proxy {
    pub process: Process,
    pub route: Route,
}

#[derive(Clone)]
pub enum Route {
    Socket(PathBuf),
    Kept(Endpoint),
    /// A new connection for every call.
    Fresh(Endpoint),
}

impl Bench {
    pub fn start() -> Self {
        let sandbox = Sandbox::enter();
        use_core(0);
        let spdk = Spdk::running(&sandbox);
        use_core(1);
        Self { sandbox, spdk, bdevs: 0 }
    }

    pub fn spdk_description(&self) -> String {
        let version = self.spdk.call("spdk_get_version", Value::Null)["version"].take();
        let kind = if self.spdk.is_real() { "real" } else { "the simulator of" };
        format!("{kind} {}", version.as_str().expect("a version"))
    }

    pub fn grow_to(&mut self, bdevs: usize) {
        const CONNECTIONS: usize = 40;
        std::thread::scope(|scope| {
            for first in self.bdevs..self.bdevs + CONNECTIONS {
                let mut connection = self.spdk.connect();
                scope.spawn(move || {
                    for number in (first..bdevs).step_by(CONNECTIONS) {
                        let params = json!({"name": format!("bdev{number}"), "num_blocks": 2048, "block_size": 512});
                        connection.call("bdev_null_create", params);
                    }
                });
            }
        });
        self.bdevs = bdevs;
    }

    pub fn direct(&self) -> Route {
        Route::Socket(self.spdk.socket().to_owned())
    }

    /// Starts a proxy with the variables of simplyblock's pod, and `more`.
    pub fn spawn(&self, program: Program, more: &[(&str, OsString)]) -> Process {
        let agent =
            Launch::proxy(&self.sandbox, self.spdk.socket()).without("--ops-port").command();
        let mut command = match program {
            Program::Agent => agent,
            Program::Python => {
                let mut python = self.sandbox.command(tool("sbctl-26.4.0b2/bin/python"));
                python.args(["-m", "simplyblock_core.services.spdk_http_proxy_server"]);
                python.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
                python
            }
        };
        command.env("MULTI_THREADING_ENABLED", "True").env("MAX_CONCURRENT_CONNECTIONS", "4096");
        Process::spawn(command.envs(more.iter().cloned()))
    }

    /// `spdk-agent run` in front of this SPDK.
    pub fn run_command(&self) -> Command {
        Launch::run(&self.sandbox, self.spdk.socket()).command()
    }

    pub fn proxy(&self, program: Program, more: &[(&str, OsString)]) -> Proxy {
        let (mut process, endpoint) = (self.spawn(program, more), Endpoint::local(RPC_PORT));
        eventually("the proxy listens", || {
            process.assert_running();
            endpoint.is_open()
        });
        Proxy { process, route: Route::Kept(endpoint) }
    }
}

impl Proxy {
    /// Or the peak of its start would pass for that of the calls that follow.
    pub fn forget_peak_memory(&self) {
        let file = format!("/proc/{}/clear_refs", self.process.pid());
        std::fs::write(file, "5").expect("reset a process's peak memory");
    }

    pub fn cpu_time(&self) -> Duration {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", self.process.pid())).expect("list threads");
        let on_cpu = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        Duration::from_nanos(threads.flatten().filter_map(on_cpu).sum())
    }
}

/// One caller. It reads whole replies into one buffer, and parses none.
pub struct Caller {
    link: Link,
    reply: Vec<u8>,
}

enum Link {
    Socket(UnixStream),
    Kept(Box<Connection>),
    Fresh(Endpoint),
}

impl Route {
    pub fn caller(&self) -> Caller {
        let link = match self {
            Self::Socket(path) => Link::Socket(UnixStream::connect(path).expect("connect to SPDK")),
            Self::Kept(endpoint) => Link::Kept(Box::new(endpoint.connect().expect("connect"))),
            Self::Fresh(endpoint) => Link::Fresh(endpoint.clone()),
        };
        Caller { link, reply: Vec::new() }
    }
}

impl Caller {
    /// Makes a call that must succeed, and returns the reply's length.
    pub fn call(&mut self, request: &Request) -> usize {
        let status = match &mut self.link {
            Link::Kept(connection) => connection.send_into(request, &mut self.reply),
            Link::Fresh(endpoint) => {
                endpoint.connect().and_then(|mut new| new.send_into(request, &mut self.reply))
            }
            Link::Socket(socket) => {
                socket.write_all(request.body()).expect("write to SPDK");
                read_line(socket, &mut self.reply);
                Ok(200)
            }
        };
        assert_eq!(status, Ok(200));
        assert!(self.reply.starts_with(br#"{"jsonrpc":"2.0","id":1,"result":"#), "the call failed");
        self.reply.len()
    }
}

fn read_line(socket: &mut UnixStream, line: &mut Vec<u8>) {
    let mut length = 0;
    while length == 0 || line[length - 1] != b'\n' {
        if length == line.len() {
            line.resize(length * 2 + 4096, 0);
        }
        let read = socket.read(&mut line[length..]).expect("read from SPDK");
        assert_ne!(read, 0, "SPDK hung up");
        length += read;
    }
    line.truncate(length);
}

/// For this thread, and the threads and processes that it starts.
fn use_core(core: usize) {
    let mut cores = CpuSet::new();
    cores.set(core).expect("a core's number");
    sched_setaffinity(Pid::from_raw(0), &cores).expect("the benchmark needs cores 0 and 1");
}
