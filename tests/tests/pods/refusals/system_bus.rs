//! A real `dbus-daemon` on a socket of the test's own, with room for a stand-in for systemd.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use futures::StreamExt;
use spdk_agent_tests::{PATIENCE, Process, Sandbox, eventually};
use zbus::connection::Builder;
use zbus::message::Type;
use zbus::{Connection, Message, MessageStream};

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

    /// Takes systemd's name, and has `answer` reply to each call, until the bus ends.
    pub fn serve(
        &self,
        answer: impl AsyncFn(&Connection, &Message) -> zbus::Result<()> + Send + 'static,
    ) {
        let (address, (report, ready)) = (self.address.clone(), mpsc::channel());
        let serve = || async move {
            let bus = Builder::address(&*address).build().await.expect("connect to the bus");
            let mut messages = MessageStream::from(&bus);
            bus.request_name("org.freedesktop.systemd1").await.expect("take systemd's name");
            report.send(()).expect("the test waits");
            while let Some(Ok(message)) = messages.next().await {
                if message.message_type() == Type::MethodCall {
                    // The caller may have been killed meanwhile.
                    answer(&bus, &message).await.ok();
                }
            }
        };
        thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime").block_on(serve());
        });
        ready.recv_timeout(PATIENCE).expect("the stand-in is ready");
    }
}

pub fn address(socket: &Path) -> String {
    format!("unix:path={}", socket.display())
}
