//! The socket file of `connect`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::signal::Signal;
use spdk_agent_tests::{Sandbox, agent_binary, run};

use crate::tool_rig::*;

#[test]
fn it_is_private_replaces_a_stale_one_and_goes_with_a_signal() {
    let sandbox = Sandbox::enter();
    let path = sandbox.path(SOCKET);
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT] {
        let mut shell = sandbox.command("sh");
        shell.args(["-c", r#"umask 0; exec "$@""#, "sh"]).arg(agent_binary());
        let mut connect = listening(shell.args(["connect", "--url", URL, "--socket", SOCKET]));
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, 0o600);
        let _idle = Tool::open(&sandbox);
        connect.signal(signal);
        let is_killed = signal == Signal::SIGKILL;
        assert_eq!((connect.wait().success(), path.exists()), (!is_killed, is_killed), "{signal}");
    }
}

#[test]
fn a_live_socket_and_any_other_file_are_left_alone() {
    let sandbox = Sandbox::enter();
    let _first = connect(&sandbox, "boss");
    sandbox.write("file", "precious");
    fs::create_dir(sandbox.path("folder")).unwrap();
    symlink("nowhere", sandbox.path("link")).unwrap();
    for (path, code, cause) in [
        (SOCKET, 1, "another program listens there"),
        ("file", 1, "not a socket"),
        ("folder", 1, "not a socket"),
        ("link", 1, "not a socket"),
        ("missing/socket", 1, "No such file"),
        (&"x".repeat(108), 2, "107 bytes"),
    ] {
        let second = run(&mut as_user(&sandbox, "boss", &["connect", "--socket", path]));
        assert!(second.code == Some(code) && second.stderr.contains(cause), "{second:?}");
    }
    assert_eq!(fs::read_to_string(sandbox.path("file")).unwrap(), "precious");
    assert_error(&Tool::open(&sandbox).write(make(1, "a")).reply(), 1, "not sent: *refused");
}

#[test]
fn a_socket_that_has_taken_its_place_stays() {
    let sandbox = Sandbox::enter();
    let (path, mut connect) = (sandbox.path(SOCKET), connect(&sandbox, "boss"));
    fs::remove_file(&path).unwrap();
    let _other = UnixListener::bind(&path).unwrap();
    connect.signal(Signal::SIGTERM);
    assert!(connect.wait().success());
    UnixStream::connect(&path).unwrap();
}
