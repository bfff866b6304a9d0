//! One connection to one SPDK process, so that no save or restore can stray into the next process.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spdk_client::RpcError;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const METHOD_NOT_FOUND: i32 = -32601;

/// Tells one SPDK process from the next, within one boot: each makes its socket's file anew.
///
/// Inode numbers alone are reused, and the change time would move with a `chmod`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    inode: u64,
    seconds: i64,
    nanoseconds: i64,
}

impl Process {
    /// The one that has last listened on `socket`. It may be dead.
    pub fn behind(socket: &Path) -> Option<Self> {
        let file = fs::metadata(socket).ok()?;
        Some(Self { inode: file.ino(), seconds: file.mtime(), nanoseconds: file.mtime_nsec() })
    }

    /// When it began to listen.
    pub fn start(self) -> SystemTime {
        let [seconds, nanoseconds] = [self.seconds, self.nanoseconds].map(|it| it.max(0) as u64);
        let age = Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds));
        UNIX_EPOCH.checked_add(age).unwrap_or(UNIX_EPOCH)
    }
}

pub type Answer = Result<Value, RpcError>;

pub struct Session {
    pub process: Process,
    pub socket: PathBuf,
    stream: BufReader<UnixStream>,
    timeout: Duration,
}

impl Session {
    pub async fn open(socket: &Path, timeout: Duration) -> anyhow::Result<Self> {
        let before = Process::behind(socket);
        let stream = (UnixStream::connect(socket).await)
            .with_context(|| format!("cannot reach SPDK at {}", socket.display()))?;
        let process = before.filter(|_| Process::behind(socket) == before);
        let process = process.context("SPDK is being replaced")?;
        Ok(Self { process, socket: socket.into(), stream: BufReader::new(stream), timeout })
    }

    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Option<&Value>,
    ) -> anyhow::Result<T> {
        let answer = self.call_all(&[(method, params)]).await?.pop();
        decode(method, answer.context("SPDK gave no reply")?)
    }

    /// Sends all `calls` in one write. SPDK begins them in this order, most often in one round.
    pub async fn call_all(
        &mut self,
        calls: &[(&str, Option<&Value>)],
    ) -> anyhow::Result<Vec<Answer>> {
        let mut text = Vec::new();
        for (id, (method, params)) in calls.iter().enumerate() {
            let mut request = json!({"jsonrpc": "2.0", "id": id, "method": method});
            if let Some(params) = params {
                request["params"] = Value::clone(params);
            }
            serde_json::to_writer(&mut text, &request)?;
        }
        let timeout = self.timeout;
        let exchange = async {
            self.stream.get_mut().write_all(&text).await.context("cannot write to SPDK")?;
            let mut replies = Vec::new();
            for _ in calls {
                replies.push(self.read().await?);
            }
            replies.sort_by_key(|(id, _)| *id);
            let ids = replies.iter().map(|(id, _)| *id);
            ensure!(ids.eq(0..calls.len()), "SPDK's replies do not match the calls");
            Ok(replies.into_iter().map(|(_, answer)| answer).collect())
        };
        tokio::time::timeout(timeout, exchange).await.context("SPDK does not answer")?
    }

    async fn read(&mut self) -> anyhow::Result<(usize, Answer)> {
        #[derive(Deserialize)]
        struct Reply {
            id: usize,
            #[serde(default)]
            result: Value,
            error: Option<RpcError>,
        }
        let mut line = Vec::new();
        self.stream.read_until(b'\n', &mut line).await.context("cannot read from SPDK")?;
        ensure!(line.ends_with(b"\n"), "SPDK has closed the connection");
        let Reply { id, result, error } = serde_json::from_slice(&line)
            .map_err(|_| anyhow!("SPDK's reply is not a JSON-RPC reply"))?;
        Ok((id, error.map_or(Ok(result), Err)))
    }
}

/// The parser's own message is left out, since it can quote a key.
pub fn decode<T: DeserializeOwned>(method: &str, answer: Answer) -> anyhow::Result<T> {
    serde_json::from_value(answer.with_context(|| format!("SPDK has refused {method}"))?)
        .map_err(|_| anyhow!("the result of {method} has an unexpected shape"))
}

pub fn is_unknown_method(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|error| error.code == METHOD_NOT_FOUND)
}
