//! Decides whose turn it is, and accounts for every connection to SPDK.
//!
//! Each call holds a [`Ticket`] from its arrival until SPDK is done with it.
//! Dropping the ticket gives back whatever it held, at any stage.

mod connections;
mod growth;
mod state;
mod ticket;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use connections::Connections;
pub(crate) use growth::Growth;
use parking_lot::Mutex;
pub(crate) use state::Mark;
use state::State;
pub(crate) use ticket::{Ticket, Turn};
use tokio::time::Instant;

use crate::connection::Connection;
use crate::exchange::Addressee;
use crate::{Class, Config, NotSent, Request, Snapshot};

#[derive(Debug)]
pub(crate) struct Pool(Mutex<State>);

impl Pool {
    pub fn new(socket: &Path, config: &Config) -> Arc<Self> {
        Arc::new_cyclic(|pool| {
            let connections =
                Connections::new(pool.clone(), socket.into(), config.confirm_connections);
            Self(Mutex::new(State::new(config, connections)))
        })
    }

    pub fn enqueue(
        self: &Arc<Self>,
        request: &Request,
        class: Class,
        reply_by: Instant,
    ) -> Result<Ticket, NotSent> {
        let id = self.change(|state| state.enqueue(request, class, reply_by))?;
        Ok(Ticket::new(Arc::clone(self), id))
    }

    pub fn set_hold(&self, holds: bool) {
        self.change(|state| state.holds = holds);
    }

    pub fn holds(&self) -> bool {
        self.0.lock().holds
    }

    pub fn set_spdk_answers(&self, answers: bool) {
        self.change(|state| {
            state.spdk_answers = answers;
            if !answers {
                state.connections.shrink_to(0);
            }
        });
    }

    pub fn is_paused(&self) -> bool {
        self.0.lock().is_paused()
    }

    /// SPDK has answered a question that was asked at `asked`. So a listing that it had
    /// got `patience` earlier is not holding its main thread, but hangs on something else.
    pub fn note_answer(&self, asked: Instant, patience: Duration) {
        if let Some(long_ago) = asked.checked_sub(patience) {
            self.change(|state| state.free_shares_taken_before(long_ago));
        }
    }

    /// Keeps no connection in advance from now on, but for `reserved`.
    pub fn retire(&self, reserved: usize) {
        self.change(|state| state.retire(reserved));
    }

    pub fn hold_growth(&self, until: Instant) {
        self.change(|state| state.hold_growth(until));
    }

    /// Reviews a pool that has grown, until it has shrunk again.
    fn begin_reviews(self: &Arc<Self>) {
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            while pool.upgrade().is_some_and(|pool| pool.change(State::review)) {
                tokio::time::sleep(growth::REVIEW_INTERVAL).await;
            }
        });
    }

    /// A kept connection that is still good, whichever lane it is for.
    pub fn take_idle(&self) -> Option<Connection> {
        self.0.lock().connections.take(0)
    }

    pub fn keep(&self, connection: Connection) {
        self.change(|state| state.connections.keep(connection));
    }

    /// Opens the connections that the reserved calls lack, as far as SPDK listens.
    pub fn fill_reserve(&self) {
        self.fill(State::open_reserve);
    }

    /// Opens the connections that any lane lacks, as far as SPDK listens.
    pub fn fill_standby(&self) {
        self.fill(State::open_wanted);
    }

    fn fill(&self, open: fn(&mut State) -> io::Result<()>) {
        let _ = self.change(|state| {
            state.connections.close_dead();
            open(state)
        });
    }

    pub fn is_opening(&self) -> bool {
        self.0.lock().connections.opening() > 0
    }

    pub fn mark(&self) -> Mark {
        self.0.lock().mark()
    }

    /// Takes the calls out of the queue that can share the reply to `request`.
    ///
    /// `sent` must have been marked before the write: a later caller may have
    /// changed something that this reply does not show.
    pub fn gather_sharers(&self, request: &Request, sent: Mark) -> Vec<Addressee> {
        self.0.lock().gather_sharers(request, sent)
    }

    pub fn snapshot(&self) -> Snapshot {
        self.0.lock().snapshot()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        state.dispatch();
        result
    }
}
