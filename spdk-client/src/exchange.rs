//! A call from the moment it is sent until SPDK is done with it.
//!
//! Nothing cancels a call in SPDK, and it holds a connection until its handler
//! ends. So the exchange runs as a task of its own, which outlives a caller
//! that gives up.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use crate::connection::Connection;
use crate::framing::Line;
use crate::pool::Ticket;
use crate::{MemoryBudget, OutcomeUnknown, Reply};

/// The longest pause between two executions of one listing.
const MAX_GATHERING: Duration = Duration::from_millis(50);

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
    pub async fn deliver(mut self, mut addressees: Vec<Addressee>, memory: MemoryBudget) {
        let sent = Instant::now();
        let deadline = addressees.iter().map(|addressee| addressee.deadline).max().unwrap_or(sent);
        let Ok(line) = timeout_at(deadline, self.begin_reply(&mut addressees, &memory)).await
        else {
            return self.abandon().await;
        };
        let Self { ticket, connection } = self;
        if line.as_ref().is_ok_and(|line| !line.is_whole()) {
            ticket.note_long_reply();
        }
        let finishing = async {
            tokio::select! {
                biased;
                finished = async { connection.finish_reply(line?).await } => finished,
                () = until_all_left(&mut addressees) => Err(OutcomeUnknown::TimedOut),
            }
        };
        let finished = timeout_at(deadline, finishing).await;
        let (outcome, connection) = match finished.unwrap_or(Err(OutcomeUnknown::TimedOut)) {
            Ok((reply, connection)) => (Ok(reply), connection),
            Err(error) => (Err(error), None),
        };
        let is_in_demand = ticket.finish(connection, addressees.len(), sent.elapsed());
        for addressee in addressees {
            let _ = addressee.mailbox.send(outcome.clone());
        }
        drop(outcome);
        if is_in_demand {
            sleep((sent.elapsed() / 2).min(MAX_GATHERING)).await;
        }
    }

    /// If all callers leave meanwhile, it frees the place, and reads on to keep the connection.
    async fn begin_reply(
        &mut self,
        addressees: &mut [Addressee],
        memory: &MemoryBudget,
    ) -> Result<Line, OutcomeUnknown> {
        let mut reading = pin!(self.connection.begin_reply(memory));
        tokio::select! {
            biased;
            line = &mut reading => return line,
            () = until_all_left(addressees) => self.ticket.abandon(),
        }
        reading.await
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

async fn until_all_left(addressees: &mut [Addressee]) {
    for addressee in addressees {
        addressee.mailbox.closed().await;
    }
}
