//! Follows whether SPDK is there, and whether it answers.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use jsonrpsee::core::ClientError;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{SpdkClient, Version};
use crate::connection::ROUND;
use crate::{Client, Config};

const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const RETRIES_BEFORE_FAILED: u32 = 3;
/// How often a backoff looks for a new socket file, which ends it early.
const SOCKET_POLL: Duration = Duration::from_millis(20);
/// How long the news of an SPDK waits for the lanes' connections, which take a round each.
const STANDBY_PATIENCE: Duration = Duration::from_millis(100);

/// The state of the monitor's connection to SPDK.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Link {
    /// SPDK answers.
    Connected,
    /// The socket took our question, but SPDK has not answered it.
    Stalled,
    /// SPDK is away, and we are trying again.
    Retrying {
        /// Failed attempts in a row.
        attempts: u32,
        /// Why the last one failed.
        error: String,
    },
    /// Three retries have failed. We still go on trying.
    Failed {
        /// Failed attempts in a row.
        attempts: u32,
        /// Why the last one failed.
        error: String,
    },
}

/// Watches one SPDK over a connection of its own, so that a full pool cannot
/// make it look dead, and a crash is seen the moment that the connection ends.
///
/// It keeps its [`Client`] informed: of SPDK's version, of listings that hang, and for
/// [`Client::set_hold`] of when calls have to wait. It also opens the lanes' standby connections.
#[derive(Debug)]
pub struct Monitor {
    client: Client,
    probe: Client,
    stall_timeout: Duration,
}

impl Monitor {
    /// A monitor that reports [`Link::Stalled`] after `stall_timeout` without an answer.
    pub fn new(client: &Client, stall_timeout: Duration) -> Self {
        let config = Config { pool_size: 1, timeout: Duration::MAX, ..Config::default() };
        client.pool().set_spdk_answers(false);
        Self { client: client.clone(), probe: Client::new(client.socket(), config), stall_timeout }
    }

    /// Watches for ever, and calls `report` with each finding, changed or not.
    pub async fn run(self, mut report: impl FnMut(Link)) {
        let mut attempts = 0u32;
        let mut backoff = FIRST_BACKOFF;
        let mut was_connected = false;
        loop {
            let socket_file = file_identity(self.client.socket());
            let asked = Instant::now();
            // Right behind our own in SPDK's backlog, and so ahead of a crowd of callers.
            let standby = async { self.client.pool().fill_standby() };
            let (answer, ()) = tokio::join!(biased; self.ask(&mut report), standby);
            let is_news = !std::mem::replace(&mut was_connected, answer.is_ok());
            match answer {
                Ok(version) => {
                    (attempts, backoff) = (0, FIRST_BACKOFF);
                    self.client.set_version(version);
                    self.client.pool().fill_standby();
                    self.client.pool().note_answer(asked, self.client.config().bulk_patience);
                    self.client.pool().set_spdk_answers(true);
                    if is_news {
                        self.until_standby_is_open().await;
                    }
                    report(Link::Connected);
                    self.until_next_heartbeat().await;
                }
                Err(error) => {
                    attempts = attempts.saturating_add(1);
                    self.client.pool().set_spdk_answers(false);
                    report(if attempts > RETRIES_BEFORE_FAILED {
                        Link::Failed { attempts, error }
                    } else {
                        Link::Retrying { attempts, error }
                    });
                    let replaced = self.back_off(backoff, socket_file).await;
                    // A new socket exists a moment before it listens.
                    backoff = if replaced { FIRST_BACKOFF } else { (backoff * 2).min(MAX_BACKOFF) };
                }
            }
        }
    }

    /// Asks for the version, and waits as long as it takes. Any reply is a sign of life.
    async fn ask(&self, report: &mut impl FnMut(Link)) -> Result<Option<Version>, String> {
        let mut asking = pin!(self.probe.spdk_get_version());
        let answer = match timeout(self.stall_timeout, &mut asking).await {
            Ok(answer) => answer,
            Err(_) => {
                report(Link::Stalled);
                asking.await
            }
        };
        match answer {
            Err(ClientError::Transport(error)) => {
                Err(error.source().map_or_else(|| error.to_string(), ToString::to_string))
            }
            answer => Ok(answer.ok()),
        }
    }

    async fn until_standby_is_open(&self) {
        let until = Instant::now() + STANDBY_PATIENCE;
        while self.client.pool().is_opening() && Instant::now() < until {
            sleep(ROUND / 2).await;
        }
    }

    /// Waits for the next heartbeat, or until SPDK hangs up.
    async fn until_next_heartbeat(&self) {
        let Some(mut connection) = self.probe.pool().take_idle() else {
            return sleep(SOCKET_POLL).await;
        };
        if timeout(HEARTBEAT, connection.until_disturbed()).await.is_err() {
            self.probe.pool().keep(connection);
        }
    }

    /// Waits for `delay`, or until the socket file is replaced, and says which.
    async fn back_off(&self, delay: Duration, socket_file: Option<FileIdentity>) -> bool {
        let until = Instant::now() + delay;
        while Instant::now() < until {
            sleep(SOCKET_POLL).await;
            if file_identity(self.client.socket()) != socket_file {
                return true;
            }
        }
        false
    }
}

/// Inode and change time: inode numbers alone are reused.
type FileIdentity = (u64, i64, i64);

fn file_identity(path: &Path) -> Option<FileIdentity> {
    path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}
