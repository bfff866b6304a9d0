//! One connection to SPDK's socket, and the framing of replies on it.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::memory::Buffer;
use crate::{MemoryBudget, OutcomeUnknown, Request};

/// How often SPDK's server runs.
pub(crate) const ROUND: Duration = Duration::from_millis(4);
/// Here SPDK stops writing a reply, and leaves the connection open.
const MAX_REPLY: usize = 32 << 20;
const FIRST_READ: usize = 4096;

#[derive(Debug)]
pub(crate) struct Connection {
    stream: UnixStream,
}

impl Connection {
    /// Connects, and waits for as long as SPDK's backlog is full.
    pub async fn open(socket: &Path) -> io::Result<Self> {
        loop {
            match UnixStream::connect(socket).await {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    tokio::time::sleep(ROUND).await
                }
                connected => return connected.map(|stream| Self { stream }),
            }
        }
    }

    /// Whether an idle connection is still open, with nothing unread.
    ///
    /// Asks the kernel, since the runtime may not have seen a hang-up yet.
    pub fn is_usable(&self) -> bool {
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        recv(self.stream.as_raw_fd(), &mut [0], flags) == Err(Errno::EAGAIN)
    }

    /// Writes the request. Unless this succeeds, SPDK has nothing that it can run.
    pub async fn send(&mut self, request: &Request) -> io::Result<()> {
        // SPDK runs a request as soon as it has the closing brace. Whitespace after it
        // is not worth waiting for, which would make a failure here ambiguous.
        let bytes = request.as_bytes();
        let needed = bytes.trim_ascii_end().len();
        let mut written = 0;
        while written < needed {
            written += self.stream.write(&bytes[written..]).await?;
        }
        Ok(())
    }

    pub async fn receive(&mut self, memory: &MemoryBudget) -> Result<Bytes, OutcomeUnknown> {
        read_line(&mut self.stream, memory).await
    }

    /// Waits until SPDK writes or hangs up. The connection is spent afterwards.
    pub async fn until_disturbed(&mut self) {
        let _ = self.stream.read(&mut [0]).await;
    }
}

/// Reads up to the newline that ends a reply; SPDK escapes all others.
async fn read_line(
    mut stream: impl AsyncRead + Unpin,
    memory: &MemoryBudget,
) -> Result<Bytes, OutcomeUnknown> {
    let mut line = Buffer::new(memory);
    loop {
        let received = line.bytes.len();
        if received >= MAX_REPLY {
            return Err(OutcomeUnknown::CutOff);
        }
        if received == line.bytes.capacity() {
            let more = received.max(FIRST_READ).min(MAX_REPLY - received);
            line.bytes.try_reserve_exact(more).map_err(|_| OutcomeUnknown::NoMemory)?;
        }
        if let Ok(0) | Err(_) = stream.read_buf(&mut line.bytes).await {
            return Err(OutcomeUnknown::Closed { received });
        }
        line.charge()?;
        if memchr::memchr(b'\n', &line.bytes[received..]).is_some() {
            return Ok(Bytes::from_owner(line));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Reads a line from a stream that yields one of `pieces` at a time, and then ends.
    fn read_pieces<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Result<Bytes, OutcomeUnknown> {
        let mut stream: Box<dyn AsyncRead + Unpin> = Box::new(tokio::io::empty());
        for piece in pieces {
            stream = Box::new(stream.chain(piece));
        }
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(read_line(stream, &MemoryBudget::new(usize::MAX)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4422), ..Default::default() })]

        #[test]
        fn framing_survives_any_split(
            text in any::<String>(),
            repeats in 0..600usize,
            cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..12),
        ) {
            let line = format!("{}\n", serde_json::json!({"result": text.repeat(repeats)})).into_bytes();
            let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(line.len())).collect();
            cuts.extend([0, line.len()]);
            cuts.sort_unstable();
            let pieces = |cuts: &[usize]| read_pieces(cuts.windows(2).map(|at| &line[at[0]..at[1]]));

            prop_assert_eq!(pieces(&cuts).unwrap(), &line);

            cuts.pop();
            let cut_short = pieces(&cuts);
            prop_assert!(
                matches!(cut_short, Err(OutcomeUnknown::Closed { received }) if Some(&received) == cuts.last()),
                "{:?}", cut_short
            );
        }
    }

    #[test]
    fn a_reply_may_fill_the_limit_but_must_end_within_it() {
        let mut reply = vec![b'x'; MAX_REPLY];
        assert!(matches!(read_pieces([&reply[..]].into_iter()), Err(OutcomeUnknown::CutOff)));
        reply[MAX_REPLY - 1] = b'\n';
        assert_eq!(read_pieces([&reply[..]].into_iter()).unwrap().len(), MAX_REPLY);
    }
}
