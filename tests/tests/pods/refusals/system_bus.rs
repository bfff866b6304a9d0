//! A real `dbus-daemon` on a socket of the test's own, and a stand-in for systemd on it.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use futures::StreamExt;
use spdk_agent_tests::{PATIENCE, Process, Sandbox, eventually};
use zbus::connection::Builder;
use zbus::message::Type;
use zbus::{Connection, Message, MessageStream, ObjectPath};

pub struct SystemBus {
    address: String,
    _daemon: Process,
}

impl SystemBus {
    pub fn start(sandbox: &Sandbox, socket: &Path) -> Self {
        let (address, config) = (address(socket), socket.with_extension("conf"));
        let policy = r#"<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>"#;
        let text = format!(
            r#"<busconfig><listen>{address}</listen><auth>EXTERNAL</auth>
            <policy context="default">{policy}</policy></busconfig>"#
        );
        let mut daemon = sandbox.command("dbus-daemon");
        daemon.args(["--nofork", "--nosyslog", "--config-file"]).arg(sandbox.write(config, text));
        let daemon = Process::spawn(&mut daemon);
        eventually("the bus listens", || UnixStream::connect(socket).is_ok());
        Self { address, _daemon: daemon }
    }

    /// Plays a systemd that has only `unit`, until the bus ends. It reports each call that it gets.
    pub fn serve_systemd(&self, unit: &'static str) -> Receiver<String> {
        let (address, (report, calls)) = (self.address.clone(), mpsc::channel());
        let serve = async move {
            let bus = Builder::address(&*address).build().await.expect("connect to the bus");
            let mut messages = MessageStream::from(&bus);
            bus.request_name("org.freedesktop.systemd1").await.expect("take systemd's name");
            report.send("ready".to_owned()).expect("the test waits");
            while let Some(Ok(message)) = messages.next().await {
                if message.message_type() == Type::MethodCall {
                    report.send(describe(&message)).expect("the test listens");
                    answer(&bus, &message, unit).await.expect("answer a call");
                }
            }
        };
        thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime").block_on(serve);
        });
        calls.recv_timeout(PATIENCE).expect("the stand-in is ready");
        calls
    }
}

pub fn address(socket: &Path) -> String {
    format!("unix:path={}", socket.display())
}

fn describe(call: &Message) -> String {
    let (header, (unit, mode)) = (call.header(), arguments(call));
    let (path, interface) = (header.path().expect("a path"), header.interface().expect("a name"));
    format!("{path} {interface}.{} {unit} {mode}", header.member().expect("a method"))
}

fn arguments(call: &Message) -> (String, String) {
    call.body().deserialize().expect("a unit and a mode")
}

async fn answer(bus: &Connection, call: &Message, unit: &str) -> zbus::Result<()> {
    let (header, (wanted, _)) = (call.header(), arguments(call));
    if wanted == unit {
        return bus.reply(&header, &ObjectPath::try_from("/org/freedesktop/systemd1/job/1")?).await;
    }
    let text = format!("Unit {wanted} not found.");
    bus.reply_error(&header, "org.freedesktop.systemd1.NoSuchUnit", &text).await
}
