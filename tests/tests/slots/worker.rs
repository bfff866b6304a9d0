//! A worker in a folder, and the commands that run on it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use spdk_agent_tests::fake_host::{FakeDisk, FakeHost, FakeNvme};
use spdk_agent_tests::{Finished, Process, Sandbox, agent_binary, hold_spdks_lock, run};

pub const CONFIG: &str = "sn_config_file";
pub const TWIN: &str = "sn_config_file_read_only";
pub const RECORD: &str = "sn_config_record";
pub const FIRST: &str = "0000:01:00.0";
pub const SECOND: &str = "0000:02:00.0";
pub const TERABYTE: u64 = 1_000_000_000_000;
/// The magic bytes of XFS, at the start of a device.
pub const XFS: &[u8] = b"XFSB";

pub struct Worker {
    pub sandbox: Sandbox,
    pub host: FakeHost,
}

impl Worker {
    /// Eight CPUs on one socket, and no drives.
    pub fn bare() -> Self {
        let sandbox = Sandbox::enter();
        let host = FakeHost::new(sandbox.path("host"));
        host.cpus(1, 8, 1).interface("eth1", 0);
        Self { sandbox, host }
    }

    /// With two drives, configured with `--max-lvol 10`.
    pub fn configured() -> (Self, [(FakeNvme, FakeDisk); 2]) {
        let worker = Self::bare();
        let drives = [worker.drive(1), worker.drive(2)];
        worker.configure("--max-lvol 10").success();
        (worker, drives)
    }

    /// Adds drive `S<number>` on bus `number`, with a namespace of `number` terabytes.
    pub fn drive(&self, number: u64) -> (FakeNvme, FakeDisk) {
        self.drive_as(number, &format!("nvme{number}"), &format!("S{number}"))
    }

    pub fn drive_as(&self, bus: u64, name: &str, serial: &str) -> (FakeNvme, FakeDisk) {
        let nvme = self.host.nvme(&format!("0000:{bus:02x}:00.0"), name, serial);
        let disk = nvme.namespace(&format!("{name}n1"), bus * TERABYTE);
        (nvme, disk)
    }

    /// The agent with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        self.command_of(&agent_binary(), arguments)
    }

    pub fn command_of(&self, program: &Path, arguments: &str) -> Command {
        let mut command = self.sandbox.command(program);
        command.args(arguments.split_whitespace()).arg("--host-root").arg(self.host.root());
        command.args(["--state-dir", "state", "--run-dir", "run"]);
        command
    }

    pub fn configure(&self, flags: &str) -> Finished {
        run(&mut self.command(&format!("configure {flags}")))
    }

    /// Types `answer` at the question.
    pub fn configure_answering(&self, flags: &str, answer: &str) -> Option<i32> {
        let input = File::open(self.sandbox.write("answer", answer)).expect("open the answer");
        let output = self.command(&format!("configure {flags}")).stdin(input).output();
        output.expect("run configure").status.code()
    }

    /// Types `answer` on a terminal.
    pub fn configure_on_terminal(&self, flags: &str, answer: &str) -> Option<i32> {
        let folders = "--host-root host --state-dir state --run-dir run";
        let line = format!("{} configure {flags} {folders}", agent_binary().display());
        let input = File::open(self.sandbox.write("answer", answer)).expect("open the answer");
        let mut terminal = self.sandbox.command("script");
        let output = terminal.args(["-qec", &line, "/dev/null"]).stdin(input).output();
        output.expect("run configure").status.code()
    }

    pub fn slots(&self, flags: &str) -> Finished {
        run(&mut self.command(&format!("slots {flags}")))
    }

    /// The file that `flags` would give.
    #[track_caller]
    pub fn plan(&self, flags: &str) -> Value {
        self.configure(&format!("--max-lvol 10 --dry-run --json {flags}")).json()
    }

    pub fn state(&self, name: &str) -> PathBuf {
        self.sandbox.path("state").join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.state(name)).expect(name)).expect(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.state("")).expect("make the state folder");
        let _ = fs::remove_file(self.state(name));
        fs::write(self.state(name), content).expect(name);
    }

    /// Edits the named files alike: both as the control plane does, or one as a person does.
    pub fn edit(&self, names: &[&str], edit: impl FnOnce(&mut Value)) {
        let mut config = self.read(CONFIG);
        edit(&mut config);
        names.iter().for_each(|name| self.write(name, config.to_string()));
    }

    /// The text of each file whose name starts with `sn_config`.
    pub fn files(&self) -> BTreeMap<String, String> {
        let entries = self.state("").read_dir().into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let text = |name: &str| fs::read_to_string(self.state(name)).expect(name);
        names.filter(|it| it.starts_with("sn_config")).map(|it| (it.clone(), text(&it))).collect()
    }

    /// The configs that were set aside, oldest first.
    pub fn set_aside(&self) -> Vec<Value> {
        let names =
            self.files().into_keys().filter(|it| it.starts_with("sn_config_file.set-aside-"));
        names.map(|name| self.read(&name)).collect()
    }

    /// Holds an instance's lock, as SPDK does.
    pub fn start_spdk(&self) -> Process {
        let folder = self.sandbox.path("run/spdk_4420");
        fs::create_dir_all(&folder).expect("make the socket's folder");
        hold_spdks_lock(&self.sandbox, &folder.join("spdk.sock"))
    }
}

/// Asserts the exit code, and that the output has each of `phrases`.
#[track_caller]
pub fn expect(finished: Finished, code: i32, phrases: &[&str]) {
    let output = format!("{}{}", finished.stdout, finished.stderr);
    assert_eq!(finished.code, Some(code), "{output}");
    for phrase in phrases {
        assert!(output.contains(phrase), "no {phrase:?} in:\n{output}");
    }
}

pub fn has_xfs(disk: &FakeDisk) -> bool {
    let mut start = [0; 4];
    File::open(disk.node()).and_then(|mut node| node.read_exact(&mut start)).expect("read a disk");
    start == XFS
}

pub fn fixture(name: &str) -> String {
    let path = format!("{}/fixtures/slots/{name}", env!("CARGO_MANIFEST_DIR"));
    fs::read_to_string(path).expect(name)
}
