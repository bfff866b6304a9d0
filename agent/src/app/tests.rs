//! The agent with a planted fault.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread::sleep;

use tokio::process::Command;

use super::*;
use crate::base::logging;
use crate::daemon::{self, DaemonSettings, own_health};

const OPS_PORT: &str = "TEST_OPS_PORT";
const HEALTH_SOCKET: &str = "SPDK_AGENT_HEALTH_SOCKET";

/// A dead task stays dead for its whole process, so this runs as one of its own.
#[tokio::test]
#[ignore = "the process that another test starts"]
async fn daemon_with_fragile_tasks() {
    let Ok(port) = std::env::var(OPS_PORT) else { return };
    logging::never_block().unwrap();
    let _flush = logging::FlushAtExit;
    let mut sources = Sources::new([].into(), std::env::vars_os());
    let instances = StaticInstances { specs: Vec::new(), warnings: Vec::new() };
    let settings = AppSettings::read(&mut sources, instances, port.parse().ok());
    let start = |ports, change_lock| {
        let settings = settings.clone();
        async {
            let app = App::start(settings, ports, change_lock)?;
            tasks::spawn("aborted", std::future::pending::<()>()).abort();
            tasks::spawn_finite("finite", async {});
            app.while_in_charge("fragile", async {
                tasks::blocking(|| std::io::stdin().lines().next()).await;
                tasks::spawn("quitter", async {});
                panic!("planted");
            });
            app.announce().map(|()| app)
        }
    };
    daemon::run(DaemonSettings::read(&mut sources), None, start).await.unwrap();
}

fn get_livez(address: SocketAddr) -> std::io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
    stream.write_all(b"GET /livez HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut reply).map(|_| reply)
}

/// The first reply that ends with `body`, or the last one of a minute.
fn await_livez(address: SocketAddr, body: &str) -> String {
    let mut reply = String::new();
    for _ in 0..6000 {
        reply = get_livez(address).unwrap_or_default();
        if reply.trim_end().ends_with(body) {
            break;
        }
        sleep(Duration::from_millis(10));
    }
    reply
}

#[tokio::test]
async fn a_task_that_dies_is_logged_by_name_and_fails_liveness() {
    let folder = tempfile::tempdir().unwrap();
    let (socket, log) = (folder.path().join("health.sock"), folder.path().join("log"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut agent = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "app::tests::daemon_with_fragile_tasks", "--ignored"])
        .env_clear()
        .env(OPS_PORT, address.port().to_string())
        .env(HEALTH_SOCKET, &socket)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(std::fs::File::create(&log).unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    assert!(await_livez(address, "ok").starts_with("HTTP/1.0 200"));
    assert!(own_health::ask(&socket).await.is_ok());

    drop(agent.stdin.take());
    let cause = "not live: dead tasks: fragile, quitter";
    let reply = await_livez(address, cause);
    assert!(reply.starts_with("HTTP/1.0 503") && reply.contains(cause), "{reply}");
    assert_eq!(own_health::ask(&socket).await.unwrap_err().to_string(), cause);

    let pid = nix::unistd::Pid::from_raw(agent.id().unwrap().cast_signed());
    nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM).unwrap();
    agent.wait().await.unwrap();
    let log = std::fs::read_to_string(log).unwrap();
    for (event, name) in [("a task panicked", "fragile"), ("a task ended", "quitter")] {
        assert!(log.lines().any(|line| line.contains(event) && line.contains(name)), "{log}");
    }
    assert!(log.contains("planted"), "{log}");
}
