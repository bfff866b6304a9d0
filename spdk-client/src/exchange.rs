//! A call from the moment it is sent until SPDK is done with it.
//!
//! Nothing cancels a call in SPDK, and it holds a connection until its handler
//! ends. So the exchange runs as a task of its own, which outlives a caller
//! that gives up.

use std::pin::pin;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::connection::Connection;
use crate::pool::Ticket;
use crate::{OutcomeUnknown, Reply};

/// A larger reply takes long enough to check that it would delay other calls.
const INLINE_CHECK_LIMIT: usize = 128 * 1024;

pub(crate) struct Exchange {
    pub ticket: Ticket,
    pub connection: Connection,
}

impl Exchange {
    /// Waits for the reply until `deadline`. A later one goes to nobody.
    pub async fn reply(self, deadline: Instant) -> Result<Reply, OutcomeUnknown> {
        let (caller, outcome) = oneshot::channel();
        tokio::spawn(self.deliver(deadline, caller));
        outcome.await.unwrap_or(Err(OutcomeUnknown::Closed { received: 0 }))
    }

    async fn deliver(
        mut self,
        deadline: Instant,
        caller: oneshot::Sender<Result<Reply, OutcomeUnknown>>,
    ) {
        let received = {
            let mut receiving = pin!(self.connection.receive());
            match timeout_at(deadline, &mut receiving).await {
                Ok(received) => received,
                Err(_) => {
                    self.ticket.abandon();
                    let _ = caller.send(Err(OutcomeUnknown::TimedOut));
                    let _ = receiving.await;
                    return;
                }
            }
        };
        let outcome = match received {
            Ok(line) => check(line).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(_) => self.ticket.finish(self.connection),
            Err(_) => drop(self),
        }
        let _ = caller.send(outcome);
    }

    /// Counts a notification's connection until SPDK starts to write, which is when
    /// its handler has ended. What it writes may be a fragment, so the connection is closed.
    pub fn outlast_notification(mut self) {
        self.ticket.abandon();
        tokio::spawn(async move {
            self.connection.until_disturbed().await;
            drop(self);
        });
    }
}

async fn check(line: Bytes) -> Result<Reply, OutcomeUnknown> {
    if line.len() <= INLINE_CHECK_LIMIT {
        return Reply::parse(line);
    }
    let checked = tokio::task::spawn_blocking(|| Reply::parse(line)).await;
    checked.unwrap_or(Err(OutcomeUnknown::Malformed))
}
