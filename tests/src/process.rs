//! Child processes that never outlive their test.

use std::fs::{self, File};
use std::io::PipeWriter;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{eventually, wait_for};

const LOG_LINES_SHOWN: usize = 60;

/// A running program. Dropping it kills it, and shows its output if the test is failing.
#[derive(Debug)]
pub struct Process {
    description: String,
    child: Child,
    stdout: File,
    stderr: File,
}

impl Process {
    /// Starts `command`. Its output goes to files, since a full pipe would block it.
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command, None)
    }

    /// Starts `command` with both of its outputs in `pipe`, which the test may leave unread.
    pub fn spawn_into(command: &mut Command, pipe: &PipeWriter) -> Self {
        Self::start(command, Some(pipe))
    }

    fn start(command: &mut Command, pipe: Option<&PipeWriter>) -> Self {
        let capture = || tempfile::tempfile().expect("create an output file");
        let share = |file: &File| {
            pipe.map_or(file.as_fd(), AsFd::as_fd).try_clone_to_owned().expect("share an output")
        };
        let (stdout, stderr) = (capture(), capture());
        let description =
            format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let child = command
            .stdin(Stdio::null())
            .stdout(share(&stdout))
            .stderr(share(&stderr))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self { description, child, stdout, stderr }
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// All that it has written so far, standard output first.
    pub fn log(&self) -> String {
        if !thread::panicking() {
            eventually("the queued lines are written", || !self.is_writing_its_log());
        }
        self.stdout() + &contents(&self.stderr)
    }

    /// A daemon's lines are written by a thread that sleeps only when it has none.
    fn is_writing_its_log(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten();
        let mut states =
            threads.flatten().filter_map(|it| fs::read_to_string(it.path().join("stat")).ok());
        states.any(|state| state.contains(" (log) R ") || state.contains(" (log) D "))
    }

    /// A figure of `/proc/<pid>/status` in bytes, such as `VmRSS`, or `VmHWM` for its peak.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))
            .expect("read a process's status");
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("a known field");
        line.trim_matches(|letter: char| !letter.is_ascii_digit())
            .parse::<u64>()
            .expect("a size in KiB")
            * 1024
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("signal a child process");
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        eventually("the process stops", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("list threads");
            threads.flatten().all(|thread| {
                fs::read_to_string(thread.path().join("status"))
                    .is_ok_and(|status| status.contains("State:\tT"))
            })
        });
    }

    /// Fails the test if it has exited, which beats waiting for it in vain.
    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.exit_status(), None, "{} has exited", self.description);
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} exits", self.description), || self.exit_status())
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll a child process")
    }

    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("\n--- {}\n{}", self.description, tail.join("\n"));
        }
    }
}

/// Reads by position, because the child writes at the offset that we share with it.
fn contents(file: &File) -> String {
    let length = file.metadata().expect("measure an output file").len();
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0).expect("read an output file");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What a program left behind.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Like [`success`](Self::success), parsed.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error}: {stdout}"))
    }
}

/// Runs `command` to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let mut process = Process::spawn(command);
    let code = process.wait().code();
    Finished { code, stdout: process.stdout(), stderr: contents(&process.stderr) }
}
