//! A fake host, and `spdk-agent devices` aimed at it.

use std::ops::Deref;
use std::process::Command;

use serde_json::Value;
use spdk_agent_tests::checks::assert_fails;
use spdk_agent_tests::fake_host::{FakeDisk, FakeHost, FakeNvme};
use spdk_agent_tests::{Finished, Sandbox, agent_binary, run};

pub const MIB: u64 = 1 << 20;
pub const SIZE: u64 = 64 * MIB;
pub const ADDRESS: &str = "0000:01:00.0";

pub struct Rig {
    pub sandbox: Sandbox,
    host: FakeHost,
}

impl Deref for Rig {
    type Target = FakeHost;

    fn deref(&self) -> &FakeHost {
        &self.host
    }
}

impl Rig {
    pub fn new() -> Self {
        let sandbox = Sandbox::enter();
        Self { host: FakeHost::new(sandbox.path("host")), sandbox }
    }

    /// A host with one blank drive at [`ADDRESS`].
    pub fn with_drive() -> (Self, FakeNvme, FakeDisk) {
        let rig = Self::new();
        let controller = rig.nvme(ADDRESS, "nvme0", "S0");
        let namespace = controller.namespace("nvme0n1", SIZE);
        (rig, controller, namespace)
    }

    pub fn command(&self, subcommand: &str, arguments: &str) -> Command {
        let mut command = self.sandbox.command(agent_binary());
        command.arg(subcommand).arg("--host-root").arg(self.root());
        command
            .args(["--state-dir", "state", "--run-dir", "run"])
            .args(arguments.split_whitespace());
        command
    }

    pub fn devices(&self, arguments: &str) -> Finished {
        run(&mut self.command("devices", arguments))
    }

    pub fn report(&self) -> Value {
        self.devices("--json").json()
    }

    /// The command must fail, name `cause`, and leave the host as it was.
    #[track_caller]
    pub fn assert_refused(&self, arguments: &str, cause: &str) {
        let before = self.snapshot();
        assert_fails(self.devices(arguments), cause);
        assert!(before == self.snapshot(), "`{arguments}` wrote to the host");
    }
}
