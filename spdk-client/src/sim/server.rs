//! The round, and the connection slots that it serves.

use super::Stats;
use super::connection::{Connection, Slot};
use super::endpoint::Endpoint;
use super::target::Target;

const SLOTS: usize = 64;

pub struct Server {
    connections: Vec<Connection>,
    endpoint: Endpoint,
    target: Target,
    peak_connections: usize,
    accepted: u64,
    lost_slots: usize,
}

impl Server {
    pub fn new(endpoint: Endpoint, target: Target) -> Self {
        Self {
            connections: Vec::with_capacity(SLOTS),
            endpoint,
            target,
            peak_connections: 0,
            accepted: 0,
            lost_slots: 0,
        }
    }

    /// Accepts at most one connection, then gives every connection its turn.
    pub fn round(&mut self) {
        if self.slots_taken() < SLOTS
            && let Some(stream) = self.endpoint.accept()
        {
            self.connections.push(Connection::new(stream, self.target.flavor));
            self.accepted += 1;
            self.peak_connections = self.peak_connections.max(self.slots_taken());
        }
        self.connections.retain_mut(|connection| match connection.turn(&mut self.target) {
            Slot::Held => true,
            Slot::Freed => false,
            Slot::Lost => {
                self.lost_slots += 1;
                false
            }
        });
    }

    fn slots_taken(&self) -> usize {
        self.connections.len() + self.lost_slots
    }

    pub fn stats(&self) -> Stats {
        Stats {
            open_connections: self.slots_taken(),
            peak_connections: self.peak_connections,
            accepted: self.accepted,
            lost_slots: self.lost_slots,
        }
    }

    pub fn executed(&self) -> Vec<String> {
        self.target.journal.methods()
    }

    pub fn target(&mut self) -> &mut Target {
        &mut self.target
    }

    pub fn leave_files(&mut self) {
        self.endpoint.leave_files();
    }
}
