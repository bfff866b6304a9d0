//! Lines to and from QEMU, over a socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use crate::{Process, wait_for};

/// How long a boot or a command may take. Emulation on a busy machine is very slow.
pub const GUEST_PATIENCE: Duration = Duration::from_secs(240);

#[derive(Debug)]
pub struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn accept(listener: &UnixListener, qemu: &mut Process) -> Self {
        listener.set_nonblocking(true).expect("poll a socket");
        let (stream, _) = wait_for("QEMU connects", || {
            qemu.assert_running();
            listener.accept().ok()
        });
        stream.set_read_timeout(Some(GUEST_PATIENCE)).expect("limit a socket's reads");
        Self(BufReader::new(stream))
    }

    #[track_caller]
    pub fn send(&mut self, line: impl ToString) {
        let line = line.to_string() + "\n";
        self.0.get_mut().write_all(line.as_bytes()).expect("QEMU is running");
    }

    #[track_caller]
    pub fn receive(&mut self, what: &str) -> String {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Ok(0) => panic!("QEMU ended before: {what}"),
            Ok(_) => line.trim().to_owned(),
            Err(error) => panic!("waited {GUEST_PATIENCE:?} in vain ({error}) for: {what}"),
        }
    }
}
