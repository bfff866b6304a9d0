//! One call's claim on the pool.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::state::Progress;
use crate::connection::Connection;
use crate::exchange::Pending;

/// The end of a call's wait.
pub(crate) enum Turn {
    Send,
    Share(Pending),
}

#[derive(Debug)]
pub(crate) struct Ticket {
    pool: Arc<Pool>,
    id: u64,
}

impl Ticket {
    pub(super) fn new(pool: Arc<Pool>, id: u64) -> Self {
        Self { pool, id }
    }

    pub async fn turn(&self) -> Turn {
        poll_fn(|context| self.pool.0.lock().poll_turn(self.id, context)).await
    }

    /// Waits for a connection that SPDK has taken, whether a new one or one that comes free.
    pub async fn connection(&self) -> io::Result<Connection> {
        let mut first = None;
        poll_fn(|context| {
            let mut state = self.pool.0.lock();
            let first = *first.get_or_insert(state.connections.next_serial());
            state.poll_connection(self.id, first, context)
        })
        .await
    }

    /// Goes back to the queue, ahead of later arrivals.
    pub fn requeue(&self) {
        self.pool.change(|state| state.advance(self.id, Progress::Waiting));
    }

    /// Frees the place. SPDK still has the work, so its connection and its share go on counting.
    pub fn abandon(&self) {
        self.pool.change(|state| state.change_holding(self.id, |holding, _| holding.place = None));
    }

    /// SPDK has begun a long reply, so the handler has ended.
    pub fn note_long_reply(&self) {
        self.pool
            .change(|state| state.change_holding(self.id, |holding, _| holding.is_answered = true));
    }

    /// Ends a call that had `callers` and `took` so long, and keeps its connection for the next.
    ///
    /// Tells whether it is a listing that several want. Then its next execution waits
    /// until as many callers have asked again, or until the ticket is dropped.
    pub fn finish(&self, connection: Option<Connection>, callers: usize, took: Duration) -> bool {
        let (has_grown, is_in_demand) = self.pool.change(|state| {
            let has_grown = connection.is_some_and(|connection| {
                state.connections.keep(connection);
                state.note_reply(self.id, took)
            });
            (has_grown, state.finish(self.id, callers))
        });
        if has_grown {
            self.pool.begin_reviews();
        }
        is_in_demand
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool.change(|state| drop(state.remove(self.id)));
    }
}
