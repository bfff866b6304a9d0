//! The commands that call an agent.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};
use spdk_agent_tests::{PATIENCE, Process, Sandbox, agent_binary, eventually};

use crate::rig::{creation, password_of};

pub const URL: &str = "http://127.0.0.1:4422";
/// In the sandbox, where every command runs.
pub const SOCKET: &str = "local.sock";

pub fn credentials(user: &str) -> [(&'static str, String); 2] {
    [("RPC_USERNAME", user.into()), ("RPC_PASSWORD", password_of(user))]
}

pub fn as_user(sandbox: &Sandbox, user: &str, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(agent_binary());
    command.args(arguments).envs(credentials(user));
    command
}

pub fn connect_command(sandbox: &Sandbox, user: &str) -> Command {
    as_user(sandbox, user, &["connect", "--url", URL, "--socket", SOCKET])
}

pub fn connect(sandbox: &Sandbox, user: &str) -> Process {
    listening(&mut connect_command(sandbox, user))
}

pub fn listening(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually("connect listens", || {
        process.assert_running();
        process.log().contains("ready for SPDK's tools")
    });
    process
}

pub fn make(id: impl Into<Value>, name: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": "bdev_null_create", "params": creation(name)})
}

/// A connection to the socket of `connect`.
pub struct Tool(BufReader<UnixStream>);

impl Tool {
    pub fn open(sandbox: &Sandbox) -> Self {
        let stream = UnixStream::connect(sandbox.path(SOCKET)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn write(&mut self, text: impl ToString) -> &mut Self {
        self.0.get_mut().write_all(text.to_string().as_bytes()).unwrap();
        self
    }

    pub fn half_close(&mut self) -> &mut Self {
        self.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        self
    }

    /// Empty once the connection is closed.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }

    #[track_caller]
    pub fn reply(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }
}

/// `message` is the start of the error's, with `*` for any text.
#[track_caller]
pub fn assert_error(reply: &Value, id: impl Into<Value>, message: &str) {
    let (verdict, cause) = message.split_once('*').unwrap();
    let text = reply["error"]["message"].as_str().unwrap_or_default();
    assert!(text.starts_with(verdict) && text.contains(cause), "{reply} lacks {message:?}");
    let ran = if verdict.starts_with("not sent") { json!(false) } else { Value::Null };
    assert_eq!((&reply["id"], &reply["error"]["data"]["ran"]), (&id.into(), &ran), "{reply}");
}
