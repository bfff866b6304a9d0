//! A worker in a folder, with two slots of one drive each.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::fake_host::{FakeDisk, FakeHost, FakeNvme};
use crate::snode::Snode;
use crate::{Agent, Finished, Launch, Process, Sandbox, agent_binary, run};

/// The first slot's drive.
pub const FIRST: &str = "0000:01:00.0";
/// The second slot's drive.
pub const SECOND: &str = "0000:02:00.0";
/// Of each drive, in bytes.
pub const DRIVE_SIZE: u64 = 64 << 20;
/// What an XFS file system starts with.
pub const XFS: &[u8] = b"XFSB";

/// The worker, already configured.
pub struct Rig {
    /// Where it runs.
    pub sandbox: Sandbox,
    /// What `--host-root` shows.
    pub host: FakeHost,
    /// Each slot's controller and namespace.
    pub drives: [(FakeNvme, FakeDisk); 2],
    folder: PathBuf,
}

impl Rig {
    /// In a sandbox of its own.
    pub fn enter() -> Self {
        let sandbox = Sandbox::enter();
        Self::within(&sandbox, &sandbox.path(""))
    }

    /// With `host/`, `state/` and `run/` in `folder`.
    pub fn within(sandbox: &Sandbox, folder: &Path) -> Self {
        let host = FakeHost::new(folder.join("host"));
        host.cpus(1, 16, 1).interface("eth1", 0);
        let drives = [(1, FIRST), (2, SECOND)].map(|(number, address)| {
            let nvme = host.nvme(address, &format!("nvme{number}"), &format!("S{number}"));
            let disk = nvme.namespace(&format!("nvme{number}n1"), DRIVE_SIZE);
            (nvme, disk)
        });
        let rig = Self { sandbox: sandbox.clone(), host, drives, folder: folder.to_owned() };
        rig.configure("--nodes-per-socket 2");
        rig
    }

    /// Runs `configure`, which must succeed.
    pub fn configure(&self, flags: &str) {
        self.command(&format!("configure --max-lvol 10 {flags}")).success();
    }

    /// Runs one of the agent's commands on this worker.
    pub fn command(&self, arguments: &str) -> Finished {
        let mut command = self.sandbox.command(agent_binary());
        command.args(arguments.split_whitespace());
        command.args(["--host-root", "host", "--state-dir", "state", "--run-dir", "run"]);
        run(command.current_dir(&self.folder))
    }

    /// A path in the state folder.
    pub fn state(&self, name: &str) -> PathBuf {
        self.folder.join("state").join(name)
    }

    /// The stored `sn_config_file`.
    pub fn config(&self) -> Value {
        serde_json::from_slice(
            &std::fs::read(self.state("sn_config_file")).expect("read the config"),
        )
        .expect("it is JSON")
    }

    /// Takes the lock of the drive with `folder` in sysfs, which holds up any operation on it.
    pub fn lock(&self, folder: &str) -> File {
        let lock = File::open(self.host.path(folder)).expect("open the drive's folder");
        lock.lock().expect("lock the drive");
        lock
    }

    /// The daemon for this worker.
    pub fn launch(&self) -> Launch {
        Launch::daemon(&self.sandbox).flag("--host-root", self.host.root())
    }

    /// Starts the daemon, and returns it with its node API.
    pub fn serve(&self) -> (Agent, Snode) {
        (self.launch().spawn(), local())
    }
}

/// The node API on loopback.
pub fn local() -> Snode {
    Snode::at(Ipv4Addr::LOCALHOST)
}

/// The audit lines of an agent that logs JSON.
pub fn audit(agent: &Process) -> Vec<Value> {
    let log = agent.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["message"] == "audit").collect()
}

/// Whether the agent is blocked on a file lock.
pub fn waits_for_a_lock(agent: &Agent) -> bool {
    let (locks, pid) =
        (std::fs::read_to_string("/proc/locks").expect("read the locks"), agent.process.pid());
    locks.lines().any(|line| line.contains("->") && line.contains(&format!(" {pid} ")))
}
