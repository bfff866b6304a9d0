//! The connections that carry no call: idle ones, and those that SPDK has not answered on yet.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Weak;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::Pool;
use crate::connection::{Connection, Serial};

#[derive(Debug, Default)]
pub(super) struct Connections {
    pool: Weak<Pool>,
    socket: PathBuf,
    confirms: bool,
    /// Oldest first, which is the order in which SPDK accepts them.
    idle: BTreeMap<Serial, Connection>,
    opening: BTreeMap<Serial, Opening>,
    next_serial: Serial,
    last_failure: Option<(Serial, io::Error)>,
}

/// Dropping it closes the connection.
#[derive(Debug)]
struct Opening {
    task: AbortHandle,
    since: Instant,
}

impl Drop for Opening {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Connections {
    pub fn new(pool: Weak<Pool>, socket: PathBuf, confirms: bool) -> Self {
        Self { pool, socket, confirms, ..Self::default() }
    }

    pub fn idle(&self) -> usize {
        self.idle.len()
    }

    pub fn opening(&self) -> usize {
        self.opening.len()
    }

    /// How long SPDK has left the oldest new connection unanswered.
    pub fn longest_wait(&self) -> Duration {
        self.opening.values().next().map_or(Duration::ZERO, |opening| opening.since.elapsed())
    }

    pub fn next_serial(&self) -> Serial {
        self.next_serial
    }

    /// Why a connection failed that was opened at `serial` or later.
    pub fn failure_since(&self, serial: Serial) -> Option<io::Error> {
        let (_, error) = self.last_failure.as_ref().filter(|(failed, _)| *failed >= serial)?;
        Some(io::Error::new(error.kind(), error.to_string()))
    }

    /// The oldest idle connection after the first `withheld`. Dead ones are closed on the way.
    pub fn take(&mut self, withheld: usize) -> Option<Connection> {
        if !self.idle.values().nth(withheld)?.is_usable() {
            self.close_dead();
        }
        let serial = *self.idle.keys().nth(withheld)?;
        self.idle.remove(&serial)
    }

    pub fn keep(&mut self, connection: Connection) {
        self.idle.insert(connection.serial(), connection);
    }

    pub fn close_dead(&mut self) {
        self.idle.retain(|_, connection| connection.is_usable());
    }

    /// Opens connections until there are `wanted`.
    pub fn grow_to(&mut self, wanted: usize) -> io::Result<()> {
        (self.idle() + self.opening()..wanted).try_for_each(|_| self.open())
    }

    /// Closes connections until there are `wanted`, the latest first.
    pub fn shrink_to(&mut self, wanted: usize) {
        while self.idle() + self.opening() > wanted {
            if self.opening.pop_last().is_none() {
                self.idle.pop_last();
            }
        }
    }

    fn open(&mut self) -> io::Result<()> {
        let serial = self.next_serial;
        self.next_serial += 1;
        match Connection::try_open(&self.socket, serial) {
            Ok(connection) if !self.confirms => self.keep(connection),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            attempt => self.finish_opening(serial, attempt.ok()),
        }
        Ok(())
    }

    /// It belongs to no call, so callers that give up leave nothing behind in SPDK's backlog.
    fn finish_opening(&mut self, serial: Serial, queued: Option<Connection>) {
        let (pool, socket, confirms) = (self.pool.clone(), self.socket.clone(), self.confirms);
        let opening = async move {
            let connection = match queued {
                Some(connection) => connection,
                None => Connection::open(&socket, serial).await?,
            };
            if confirms { connection.confirm().await } else { Ok(connection) }
        };
        let task = tokio::spawn(async move {
            let outcome = opening.await;
            if let Some(pool) = pool.upgrade() {
                pool.change(|state| state.connections.opened(serial, outcome));
            }
        });
        self.opening.insert(serial, Opening { task: task.abort_handle(), since: Instant::now() });
    }

    fn opened(&mut self, serial: Serial, outcome: io::Result<Connection>) {
        match (self.opening.remove(&serial), outcome) {
            (None, _) => {}
            (Some(_), Ok(connection)) => self.keep(connection),
            (Some(_), Err(error)) => self.last_failure = Some((serial, error)),
        }
    }
}
