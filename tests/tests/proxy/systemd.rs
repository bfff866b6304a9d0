//! systemd's protocols, with the test as the service manager.

use std::io::IoSliceMut;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::{Launch, PATIENCE, Process, RPC_PORT, Sandbox, Spdk};

use crate::fixtures::create;

/// Starts the agent as systemd would, with `socket` as descriptor 3.
fn activate(launch: &Launch, sandbox: &Sandbox, socket: RawFd, name: &str) -> Process {
    let agent = launch.command();
    let mut shell = sandbox.command("bash");
    shell.args(["-c", &format!(r#"LISTEN_PID=$$ exec "$@" 3<&{socket}"#), "-"]);
    shell.arg(agent.get_program()).args(agent.get_args());
    shell.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::spawn(shell.env("LISTEN_FDS", "1").env("LISTEN_FDNAMES", name))
}

/// The next notification, and the descriptors that came with it.
fn notification(manager: &UnixDatagram) -> (String, Vec<RawFd>) {
    let (mut text, mut space) = ([0; 256], nix::cmsg_space!([RawFd; 4]));
    let mut buffers = [IoSliceMut::new(&mut text)];
    let message =
        recvmsg::<()>(manager.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::empty())
            .expect("a notification");
    let descriptors =
        message.cmsgs().expect("whole attachments").flat_map(|attachment| match attachment {
            ControlMessageOwned::ScmRights(descriptors) => descriptors,
            _ => Vec::new(),
        });
    let (descriptors, length) = (descriptors.collect(), message.bytes);
    (String::from_utf8_lossy(&text[..length]).into_owned(), descriptors)
}

#[test]
fn a_stored_port_stays_open_across_a_crash() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let manager = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let launch = Launch::proxy(&sandbox, spdk.socket()).without("--ops-port");
    let mut command = launch.command();
    let agent = Process::spawn(command.env("NOTIFY_SOCKET", sandbox.path("notify")));

    let (mut texts, mut stored) = (String::new(), Vec::new());
    while !texts.contains("READY=1") || stored.is_empty() {
        let (text, descriptors) = notification(&manager);
        texts += &text;
        stored.extend(descriptors);
    }
    assert!(texts.contains("FDSTORE=1\nFDNAME=served"), "{texts}");

    drop(agent);
    let mut caller = Endpoint::local(RPC_PORT).begin(&create("between"));
    let _agent = activate(&launch, &sandbox, stored[0], "served");
    assert_eq!(caller.receive().unwrap().result(), "between");
}

#[test]
fn calls_on_an_activated_port_wait_for_spdks_first_answer() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::new(&sandbox, "spdk.sock").simulated();
    let port = TcpListener::bind(("127.0.0.1", RPC_PORT)).unwrap();
    fcntl(&port, FcntlArg::F_SETFD(FdFlag::empty())).unwrap();
    let mut caller = Endpoint::local(RPC_PORT).begin(&create("early"));

    let agent = activate(
        &Launch::run(&sandbox, spdk.socket()),
        &sandbox,
        port.as_raw_fd(),
        "spdk-agent.socket",
    );
    spdk_agent_tests::eventually("the agent finds SPDK away", || {
        agent.log().contains("instance is starting")
    });
    spdk.start();
    assert_eq!(caller.receive().unwrap().result(), "early");
}
