//! One client's connection: its buffers, its unfinished calls and how it ends.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use bytes::{Buf, Bytes};

use super::Flavor;
use super::exchange::Exchange;
use super::scanner::{Scan, Scanner};
use super::target::Target;

/// What became of a connection's slot in its turn.
pub enum Slot {
    Held,
    Freed,
    Lost,
}

pub struct Connection {
    stream: UnixStream,
    flavor: Flavor,
    phase: Phase,
    /// As long as the longest request. The first `received` bytes are in use.
    inbox: Box<[u8]>,
    received: usize,
    scanner: Scanner,
    unfinished: Vec<Exchange>,
    /// Replies in the order of completion.
    outbox: VecDeque<Bytes>,
}

#[derive(PartialEq)]
enum Phase {
    Open,
    /// The client has no more to say, but may still be listening.
    Draining,
    /// The server has hung up, and only waits for handlers to end.
    Closed,
}

impl Connection {
    pub fn new(stream: UnixStream, flavor: Flavor) -> Self {
        Self {
            stream,
            flavor,
            phase: Phase::Open,
            inbox: vec![0; flavor.max_request_bytes()].into(),
            received: 0,
            scanner: Scanner::default(),
            unfinished: Vec::new(),
            outbox: VecDeque::new(),
        }
    }

    pub fn turn(&mut self, target: &mut Target) -> Slot {
        self.collect_finished(target);
        let failed = self.write_then_read(target).is_err();
        let busy = !self.unfinished.is_empty();
        match (failed, busy) {
            // SPDK detaches the calls of a failed connection but goes on counting them, and
            // frees a slot only when that count reaches zero.
            (true, true) => Slot::Lost,
            (true, false) => Slot::Freed,
            (false, false) if self.phase != Phase::Open && self.outbox.is_empty() => Slot::Freed,
            (false, _) => Slot::Held,
        }
    }

    fn collect_finished(&mut self, target: &Target) {
        let finished = self.unfinished.extract_if(.., |exchange| exchange.poll(target));
        self.outbox.extend(finished.filter_map(|exchange| exchange.into_reply(self.flavor)));
    }

    /// Because writing comes first, a reply leaves a round after its request at the earliest.
    fn write_then_read(&mut self, target: &mut Target) -> io::Result<()> {
        if self.phase == Phase::Closed {
            self.outbox.clear();
            return Ok(());
        }
        self.write()?;
        if self.phase == Phase::Open {
            self.read(target)?;
        }
        if self.phase == Phase::Draining
            && self.outbox.is_empty()
            && !self.flavor.waits_after_half_close()
        {
            self.phase = Phase::Closed;
            self.stream.shutdown(Shutdown::Both)?;
        }
        Ok(())
    }

    /// Gives each reply one write. What the socket does not take waits for the next round.
    fn write(&mut self) -> io::Result<()> {
        while let Some(reply) = self.outbox.front_mut() {
            let written = unless_blocked(self.stream.write(reply))?;
            reply.advance(written.unwrap_or(0));
            if reply.has_remaining() {
                break;
            }
            self.outbox.pop_front();
        }
        Ok(())
    }

    fn read(&mut self, target: &mut Target) -> io::Result<()> {
        // A read into a full inbox returns 0 too. That is all there is to SPDK's byte limit.
        match unless_blocked(self.stream.read(&mut self.inbox[self.received..]))? {
            None => {}
            Some(0) => self.phase = Phase::Draining,
            Some(count) => {
                self.received += count;
                self.run_requests(target)?;
            }
        }
        Ok(())
    }

    /// Runs every complete request in the inbox, up to the first parse error.
    fn run_requests(&mut self, target: &mut Target) -> io::Result<()> {
        let mut start = 0;
        loop {
            let rest = &self.inbox[start..self.received];
            let length = match self.scanner.scan(rest) {
                Scan::Complete { length, values } if values <= self.flavor.max_request_values() => {
                    length
                }
                Scan::Complete { .. } | Scan::Invalid => return Err(ErrorKind::InvalidData.into()),
                Scan::Incomplete => break,
            };
            let text = str::from_utf8(&rest[..length]).map_err(io::Error::other)?;
            let mut exchange = Exchange::begin(text.trim_ascii(), target);
            if exchange.poll(target) {
                self.outbox.extend(exchange.into_reply(self.flavor));
            } else {
                self.unfinished.push(exchange);
            }
            start += length;
        }
        self.inbox.copy_within(start..self.received, 0);
        self.received -= start;
        Ok(())
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
