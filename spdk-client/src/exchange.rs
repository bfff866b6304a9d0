//! A call from the moment it is sent until SPDK is done with it.
//!
//! Nothing cancels a call in SPDK, and it holds a connection until its handler
//! ends. So the exchange runs as a task of its own, which outlives a caller
//! that gives up.

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::connection::Connection;
use crate::pool::Ticket;
use crate::{MemoryBudget, OutcomeUnknown, Reply};

/// A larger reply takes long enough to check that it would delay other calls.
const INLINE_CHECK_LIMIT: usize = 128 * 1024;

type Outcome = Result<Reply, OutcomeUnknown>;

/// A caller that waits for an exchange, as the exchange sees it.
pub(crate) struct Addressee {
    mailbox: oneshot::Sender<Outcome>,
    deadline: Instant,
}

/// An exchange, as a caller sees it.
#[derive(Debug)]
pub(crate) struct Pending {
    mailbox: oneshot::Receiver<Outcome>,
    deadline: Instant,
}

impl Addressee {
    pub fn new(deadline: Instant) -> (Self, Pending) {
        let (sender, receiver) = oneshot::channel();
        (Self { mailbox: sender, deadline }, Pending { mailbox: receiver, deadline })
    }
}

impl Pending {
    pub async fn reply(self) -> Outcome {
        match timeout_at(self.deadline, self.mailbox).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(OutcomeUnknown::TimedOut),
        }
    }
}

pub(crate) struct Exchange {
    pub ticket: Ticket,
    pub connection: Connection,
}

impl Exchange {
    /// Gives the reply to all `addressees`. One that comes after their last deadline goes to nobody.
    pub async fn deliver(mut self, addressees: Vec<Addressee>, memory: MemoryBudget) {
        let deadline = addressees
            .iter()
            .map(|addressee| addressee.deadline)
            .max()
            .unwrap_or_else(Instant::now);
        let outcome = match timeout_at(deadline, self.connection.receive(&memory)).await {
            Ok(Ok(line)) => check(line).await,
            Ok(Err(error)) => Err(error),
            Err(_) => return self.abandon().await,
        };
        match outcome {
            Ok(_) => self.ticket.finish(self.connection),
            Err(_) => drop(self),
        }
        for addressee in addressees {
            let _ = addressee.mailbox.send(outcome.clone());
        }
    }

    /// Frees the place at once. The future counts the connection until SPDK
    /// writes, which shows that the handler has ended, and then closes it.
    pub fn abandon(mut self) -> impl Future<Output = ()> {
        self.ticket.abandon();
        async move {
            self.connection.until_disturbed().await;
            drop(self);
        }
    }
}

async fn check(line: Bytes) -> Outcome {
    if line.len() <= INLINE_CHECK_LIMIT {
        return Reply::parse(line);
    }
    let checked = tokio::task::spawn_blocking(|| Reply::parse(line)).await;
    checked.unwrap_or(Err(OutcomeUnknown::Malformed))
}
