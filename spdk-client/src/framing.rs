//! Collects a reply up to the newline that ends it; SPDK escapes all others.

use std::io::{self, ErrorKind, Read};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::memory::ReplyBuffer;
use crate::{MemoryBudget, OutcomeUnknown};

/// Here SPDK stops writing a reply, and leaves the connection open.
pub(crate) const MAX_REPLY: usize = 32 << 20;
const FIRST_READ: usize = 4096;
/// A longer reply takes long enough to read and check that it would delay other calls.
const SHORT: usize = 128 * 1024;
/// The room that is made ready for each of SPDK's writes, so that no page fault slows the read.
const LONG_READ: usize = 1 << 20;

/// A reply, or as much of one as has come.
pub(crate) struct Line {
    buffer: ReplyBuffer,
    received: usize,
    is_whole: bool,
}

impl Line {
    /// Reads a short reply, or the start of one that is long or has to wait for memory.
    pub async fn begin(
        mut stream: impl AsyncRead + Unpin,
        memory: &MemoryBudget,
    ) -> Result<Self, OutcomeUnknown> {
        let buffer = ReplyBuffer::new(memory);
        let mut line = Self { buffer, received: 0, is_whole: false };
        while !line.is_whole && line.received < SHORT {
            let size = (line.received + 1).next_power_of_two().max(FIRST_READ);
            let Ok(room) = line.room_up_to(size, || false) else { break };
            let read = stream.read(room).await;
            line.advance(read)?;
        }
        Ok(line)
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn received(&self) -> usize {
        self.received
    }

    /// Reads the rest from a stream that blocks. It waits for memory only while the reply `is_wanted`.
    pub fn complete(
        mut self,
        mut stream: impl Read,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Self, OutcomeUnknown> {
        while !self.is_whole {
            if self.received >= MAX_REPLY {
                return Err(OutcomeUnknown::CutOff);
            }
            let is_cramped = self.buffer.bytes.len() - self.received < LONG_READ / 2;
            let size = if is_cramped { (self.received + LONG_READ).min(MAX_REPLY) } else { 0 };
            match stream.read(self.room_up_to(size, &is_wanted)?) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => self.advance(read)?,
            }
        }
        Ok(self)
    }

    pub fn into_bytes(self) -> Bytes {
        self.buffer.finish(self.received)
    }

    fn room_up_to(
        &mut self,
        size: usize,
        may_wait: impl Fn() -> bool,
    ) -> Result<&mut [u8], OutcomeUnknown> {
        self.buffer.grow_to(size, may_wait)?;
        Ok(&mut self.buffer.bytes[self.received..])
    }

    fn advance(&mut self, read: io::Result<usize>) -> Result<(), OutcomeUnknown> {
        let Ok(length @ 1..) = read else {
            return Err(OutcomeUnknown::Closed { received: self.received });
        };
        let new = &self.buffer.bytes[self.received..][..length];
        self.is_whole = memchr::memchr(b'\n', new).is_some();
        self.received += length;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::pieces::read_pieces;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4422), ..Default::default() })]

        #[test]
        fn framing_survives_any_split(
            text in any::<String>(),
            repeats in prop_oneof![7 => 0..600usize, 1 => 0..40_000usize],
            cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..12),
        ) {
            let line = format!("{}\n", serde_json::json!({"result": text.repeat(repeats)})).into_bytes();
            let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(line.len())).collect();
            cuts.extend([0, line.len()]);
            cuts.sort_unstable();
            let memory = MemoryBudget::new(usize::MAX);
            let pieces = |cuts: &[usize]| read_pieces(cuts.windows(2).map(|at| &line[at[0]..at[1]]), &memory);

            prop_assert_eq!(pieces(&cuts).unwrap(), &line);

            cuts.pop();
            let cut_short = pieces(&cuts);
            prop_assert!(
                matches!(cut_short, Err(OutcomeUnknown::Closed { received }) if Some(&received) == cuts.last()),
                "{:?}", cut_short
            );
            prop_assert_eq!(memory.used(), 0);
        }
    }

    fn reply_of(length: usize) -> Vec<u8> {
        [&vec![b'x'; length - 1][..], b"\n"].concat()
    }

    #[test]
    fn a_reply_may_fill_the_limit_but_must_end_within_it() {
        let read = |length| read_pieces([&reply_of(length)[..]], &MemoryBudget::new(usize::MAX));
        assert!(matches!(read(MAX_REPLY + 1), Err(OutcomeUnknown::CutOff)));
        assert_eq!(read(MAX_REPLY).unwrap().len(), MAX_REPLY);
    }

    #[test]
    fn a_whole_reply_is_charged_for_its_bytes_past_64_kib_and_not_for_its_room() {
        let memory = MemoryBudget::new(usize::MAX);
        let _reply = read_pieces([&reply_of(200_000)[..]], &memory).unwrap();
        assert_eq!(memory.used(), 200_000 - 65_536);
        assert!(read_pieces([&reply_of(65_536)[..]], &MemoryBudget::new(0)).is_ok());
    }
}
