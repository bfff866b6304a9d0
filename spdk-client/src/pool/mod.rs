//! Decides whose turn it is, and accounts for every connection to SPDK.
//!
//! Each call holds a [`Ticket`] from its arrival until SPDK is done with it.
//! Dropping the ticket gives back whatever it held, at any stage.

mod state;
mod ticket;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub(crate) use state::Mark;
use state::State;
pub(crate) use ticket::{Ticket, Turn};
use tokio::time::Instant;

use crate::connection::Connection;
use crate::exchange::Addressee;
use crate::{Class, Config, Lane, NotSent, Request, Snapshot};

#[derive(Debug)]
pub(crate) struct Pool(Mutex<State>);

impl Pool {
    pub fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State::new(config))))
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
            state.idle.retain(|_| answers);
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

    pub fn retire(&self) {
        self.change(|state| state.is_retired = true);
    }

    /// A kept connection that is still good, and that `lane` may have. Dead ones are closed on the way.
    pub fn take_idle(&self, lane: Lane) -> Option<Connection> {
        let next = || {
            let mut state = self.0.lock();
            match lane {
                Lane::Reserved => state.idle.pop_front(),
                _ if state.idle.len() > state.reserve() => state.idle.pop_back(),
                _ => None,
            }
        };
        std::iter::from_fn(next).find(Connection::is_usable)
    }

    pub fn keep(&self, connection: Connection) {
        self.0.lock().idle.push_back(connection);
    }

    /// Opens the connections that the reserved calls lack, as far as SPDK listens.
    pub fn fill_reserve(&self, socket: &Path) {
        let mut state = self.0.lock();
        state.idle.retain(Connection::is_usable);
        let missing = state.reserve().saturating_sub(state.idle.len());
        state.idle.extend((0..missing).map_while(|_| Connection::try_open(socket).ok()));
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
