//! A test's own network and folder.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tempfile::{NamedTempFile, TempDir};

use crate::run;

/// A network namespace that has only `lo`, and a temporary folder.
///
/// Every test can therefore use the same ports, and nothing that it starts can
/// reach another host. The folder lasts as long as any clone does.
#[derive(Debug, Clone)]
pub struct Sandbox {
    folder: Arc<TempDir>,
}

impl Sandbox {
    /// Moves this thread, and the threads and processes it starts later, into a new sandbox.
    pub fn enter() -> Self {
        if let Err(error) = unshare(CloneFlags::CLONE_NEWNET) {
            panic!(
                "cannot create a network namespace ({error}): \
                 run as root, or through `make test`, which uses a user namespace"
            );
        }
        // Some tests hold more connections than the usual soft limit of 1,024.
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the file limit");
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).expect("raise the file limit");

        let folder = TempDir::with_prefix("spdk-agent-").expect("create a temporary folder");
        let sandbox = Self { folder: Arc::new(folder) };
        run(sandbox.command("ip").args(["link", "set", "lo", "up"])).success();
        sandbox
    }

    /// A path inside the sandbox's folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file inside the sandbox's folder, and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, content).expect("write a file in the sandbox");
        path
    }

    /// Writes a file that can be run at once.
    pub fn write_program(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        // Another test's fork may inherit what we have open for writing, and such a file cannot be run.
        let source = NamedTempFile::new_in(self.folder.path()).expect("create a file");
        fs::write(&source, content).expect("write a program");
        run(self.command("install").arg(source.path()).arg(self.path(name))).success();
    }

    /// A command that works in the sandbox's folder, and inherits no settings or proxies.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let folder = self.folder.path();
        // `ip` is outside an ordinary user's PATH on some distributions.
        let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command.current_dir(folder).env_clear();
        command.env("PATH", path).env("HOME", folder).env("TMPDIR", folder);
        command
    }

    /// Covers the folder `path` with an empty one, for this thread and its later children only.
    pub fn cover(&self, path: &str) {
        unshare(CloneFlags::CLONE_NEWNS).expect("create a mount namespace");
        run(self.command("mount").args(["--make-rprivate", "/"])).success();
        run(self.command("mount").args(["--no-mtab", "--types", "tmpfs", "none", path])).success();
    }
}
