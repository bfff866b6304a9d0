//! A host made of plain files.

use std::fs;
use std::path::PathBuf;

use spdk_agent_tests::{Finished, Launch, Sandbox, agent_binary, run};

pub const LOADED: &str = "proc/modules";
pub const NQN: &str = "etc/nvme/hostnqn";

/// It starts with `nbd` loaded, `dm-vdo` loadable, and nothing else.
pub struct PlainHost {
    pub sandbox: Sandbox,
}

impl PlainHost {
    pub fn new() -> Self {
        let host = Self { sandbox: Sandbox::enter() };
        host.write("proc/sys/kernel/osrelease", "6.12.0-test\n");
        host.write(LOADED, "nbd 65536 0 - Live 0x0\n");
        host.write("lib/modules/6.12.0-test/modules.dep", "kernel/drivers/md/dm-vdo.ko.xz:\n");
        // The only modprobe on the agent's PATH leaves a trace, and loads nothing.
        fs::create_dir(host.sandbox.path("bin")).expect("create a folder");
        host.sandbox.write_program("bin/modprobe", "#!/bin/sh\n: >modprobe-ran\n");
        host
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.sandbox.path("host").join(path)
    }

    /// Replaces a file in one step, so that a running agent never sees half of it.
    pub fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().expect("a folder")).expect("create a folder");
        fs::rename(self.sandbox.write("draft", text), path).expect("replace a file");
    }

    /// Turns a file into a link to itself, which not even root can read.
    pub fn spoil(&self, path: &str) {
        let link = self.sandbox.path("draft");
        std::os::unix::fs::symlink(format!("/{path}"), &link).expect("create a link");
        fs::rename(link, self.path(path)).expect("replace a file");
    }

    pub fn ran_modprobe(&self) -> bool {
        self.sandbox.path("modprobe-ran").exists()
    }

    pub fn probe(&self, arguments: &[&str]) -> Finished {
        let mut command = self.sandbox.command(agent_binary());
        command.env("PATH", self.sandbox.path("bin"));
        run(command.args(["probe", "--host-root", "host"]).args(arguments))
    }

    pub fn daemon(&self) -> Launch {
        Launch::daemon(&self.sandbox).env("PATH", self.sandbox.path("bin")).flags(&[
            ("--host-root", "host"),
            ("--state-dir", "state"),
            ("--run-dir", "run"),
            ("--probe-interval", "20ms"),
        ])
    }
}
