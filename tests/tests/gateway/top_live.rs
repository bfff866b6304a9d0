//! `top` on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::Child;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::{Pid, ttyname};
use serde_json::json;
use spdk_agent_tests::{Sandbox, agent_binary, eventually, run, wait_for};

use crate::rig::*;
use crate::tool_rig::*;

const HOME: &str = "\u{1b}[1;1H";
const CLEAR_LINE: &str = "\u{1b}[2K";
const RESTORED: &str = "\u{1b}[?25h\u{1b}[?1049l";

struct Terminal {
    top: Child,
    master: File,
    slave: OwnedFd,
    modes: Termios,
    output: Vec<u8>,
}

impl Terminal {
    fn run_top(sandbox: &Sandbox, user: &str, target: &str) -> Self {
        let size = Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = openpty(&size, None).unwrap();
        fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let (modes, end) = (tcgetattr(&pty.slave).unwrap(), || pty.slave.try_clone().unwrap());
        let mut command = sandbox.command("setsid");
        command.arg("--ctty").arg(agent_binary()).args(["top", "--interval=0.1", target]);
        let top = command.envs(credentials(user)).stdin(end()).stdout(end()).stderr(end()).spawn();
        let (master, slave) = (pty.master.into(), pty.slave);
        Self { top: top.unwrap(), master, slave, modes, output: Vec::new() }
    }

    fn output(&mut self) -> String {
        // It ends with an error when nothing more is there.
        _ = self.master.read_to_end(&mut self.output);
        String::from_utf8_lossy(&self.output).into_owned()
    }

    /// Waits for a whole new picture, whose rows are wanted.
    #[track_caller]
    fn await_rows(&mut self, what: &str, is_wanted: impl Fn(&[&str]) -> bool) {
        let seen = self.output().matches(HOME).count();
        eventually(what, || {
            let output = self.output();
            let whole = &output[..output.rfind(HOME).unwrap_or_default()];
            whole.split(HOME).skip(seen + 1).any(|picture| {
                let rows = picture.split(CLEAR_LINE).skip(1);
                is_wanted(&Vec::from_iter(rows.filter_map(|row| row.split('\u{1b}').next())))
            })
        });
    }

    #[track_caller]
    fn await_text(&mut self, text: &str) {
        self.await_rows(text, |rows| rows.iter().any(|row| row.contains(text)));
    }

    /// Returns the exit code, and what was printed after the terminal had been given back.
    #[track_caller]
    fn await_restored(&mut self) -> (Option<i32>, String) {
        let status = wait_for("top exits", || {
            self.output();
            self.top.try_wait().unwrap()
        });
        assert_eq!(tcgetattr(&self.slave).unwrap(), self.modes);
        // Output reaches the master a little later than it is written.
        nix::unistd::write(&self.slave, b"$ ").unwrap();
        let output = wait_for("the prompt", || self.output().strip_suffix("$ ").map(String::from));
        (status.code(), output.split_once(RESTORED).expect("the screen is restored").1.into())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.top.kill();
        _ = self.top.wait();
    }
}

#[test]
fn every_way_out_gives_the_terminal_back() {
    let (spdk, agent) = serving();
    let socket = format!("--spdk-socket={}", spdk.socket().display());
    for key in [Some(b"q"), Some(b"\x03"), None] {
        let mut terminal = Terminal::run_top(&agent.sandbox, "", &socket);
        terminal.await_text("BDEV");
        assert_ne!(tcgetattr(&terminal.slave).unwrap(), terminal.modes);
        match key {
            Some(key) => terminal.master.write_all(key).unwrap(),
            None => kill(Pid::from_raw(terminal.top.id().cast_signed()), Signal::SIGTERM).unwrap(),
        }
        assert_eq!(terminal.await_restored(), (Some(0), String::new()), "{key:?}");
    }
    let (code, message) =
        Terminal::run_top(&agent.sandbox, "nobody", "--rpc-port=4422").await_restored();
    assert!(code == Some(1) && message.contains("401"), "{message}");
}

#[test]
fn the_view_follows_bdevs_the_window_and_an_spdk_that_stalls_dies_and_returns() {
    let (mut spdk, agent) = serving();
    let mut terminal = Terminal::run_top(&agent.sandbox, "viewer", "--rpc-port=4422");
    terminal.await_text("Reactors  0: ");
    spdk.create_bdev("evil\u{1b}]0;title\u{7}");
    terminal.await_text(r"evil\u{1b}]0;title\u{7}           0");
    assert!(!terminal.output().contains("\u{1b}]"));
    spdk.call("bdev_null_delete", json!({"name": "evil\u{1b}]0;title\u{7}"}));
    terminal.await_text("bdevs: 0");

    spdk.freeze();
    terminal.await_rows("one call waits for SPDK", |rows| {
        let shows = |text| rows.iter().any(|row| row.contains(text));
        shows("No answer for ") && shows("Calls     1 in flight") && shows("(sent, ")
    });
    spdk.kill();
    terminal.await_text("Trying again: bdev_get_iostat: not sent");
    spdk.start();
    spdk.create_bdev("back");
    terminal.await_text("back           0");

    let mut resize = agent.sandbox.command("stty");
    resize.arg("-F").arg(ttyname(&terminal.slave).unwrap()).args(["rows", "3", "cols", "20"]);
    run(&mut resize).success();
    let tiny = ["http://127.0.0.1:44…", "BDEV        IOPS", "back           0"];
    terminal.await_rows("it fits a tiny window", |rows| rows == tiny);
}
