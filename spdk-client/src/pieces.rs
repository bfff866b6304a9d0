//! Feeds the reply framing from memory, for its tests and its fuzz target.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncRead, ReadBuf};

use crate::framing::Line;
use crate::{MemoryBudget, OutcomeUnknown};

/// A stream that yields one piece at a time, and then ends.
struct Pieces<'a>(VecDeque<&'a [u8]>);

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.retain(|piece| !piece.is_empty());
        self.0.front_mut().map_or(Ok(0), |piece| Read::read(piece, buffer))
    }
}

impl AsyncRead for Pieces<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Read::read(self.get_mut(), buffer.initialize_unfilled());
        Poll::Ready(read.map(|length| buffer.advance(length)))
    }
}

/// Reads a reply that arrives in `pieces`, as a call does.
pub fn read_pieces<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    memory: &MemoryBudget,
) -> Result<Bytes, OutcomeUnknown> {
    let mut stream = Pieces(pieces.into_iter().collect());
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    Ok(runtime.block_on(Line::begin(&mut stream, memory))?.complete(stream, || true)?.into_bytes())
}
