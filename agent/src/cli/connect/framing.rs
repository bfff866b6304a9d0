//! Finds where each request ends, in a stream of JSON with no delimiter.
//!
//! It only follows brackets and strings. serde_json would start over at each piece, and takes
//! a number that ends with the piece, such as `1.`, for an error.

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The most that is held of one connection's requests, and so the longest one.
const MAX_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 16 << 10;

/// After any of these, there is no telling where the next request starts.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadStream {
    #[error("the request is not a JSON object or array")]
    NotARequest,
    #[error("the request is larger than the limit of {MAX_BYTES} bytes")]
    TooLarge,
    #[error("the stream ends inside a request")]
    CutOff,
}

pub struct Requests<R> {
    stream: R,
    has_ended: bool,
    buffer: BytesMut,
    scan: Scan,
}

/// How far the first request in the buffer has been followed.
#[derive(Default)]
struct Scan {
    length: usize,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl<R: AsyncRead + Unpin> Requests<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, has_ended: false, buffer: BytesMut::new(), scan: Scan::default() }
    }

    /// `None` once the tool has closed its side.
    pub async fn next(&mut self) -> Result<Option<Bytes>, BadStream> {
        loop {
            match self.split_off()? {
                Some(request) => return Ok(Some(request)),
                None if self.buffer.len() >= MAX_BYTES => return Err(BadStream::TooLarge),
                None if !self.has_ended => self.read().await,
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(BadStream::CutOff),
            }
        }
    }

    /// Takes in later requests, for a tool that reads no reply before it has written them all.
    pub async fn read_ahead(&mut self) {
        while !self.has_ended && self.buffer.len() < MAX_BYTES {
            self.read().await;
        }
    }

    /// Drops all that the tool still writes.
    pub async fn discard(mut self) {
        _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
    }

    async fn read(&mut self) {
        self.buffer.reserve(READ_BYTES);
        let mut stream = (&mut self.stream).take((MAX_BYTES - self.buffer.len()) as u64);
        self.has_ended = !matches!(stream.read_buf(&mut self.buffer).await, Ok(1..));
    }

    fn split_off(&mut self) -> Result<Option<Bytes>, BadStream> {
        let Self { buffer, scan, .. } = self;
        if scan.length == 0 {
            buffer.advance(buffer.len() - buffer.trim_ascii_start().len());
            if buffer.first().is_some_and(|first| !b"{[".contains(first)) {
                return Err(BadStream::NotARequest);
            }
        }
        while let Some(&byte) = buffer.get(scan.length) {
            scan.length += 1;
            match (byte, scan.is_in_string) {
                _ if scan.is_escaped => scan.is_escaped = false,
                (b'\\', true) => scan.is_escaped = true,
                (b'"', _) => scan.is_in_string = !scan.is_in_string,
                (b'{' | b'[', false) => scan.depth += 1,
                (b'}' | b']', false) => scan.depth -= 1,
                _ => {}
            }
            if scan.depth == 0 {
                return Ok(Some(buffer.split_to(std::mem::take(scan).length).freeze()));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn all(stream: impl AsyncRead + Unpin) -> (Vec<Bytes>, Option<BadStream>) {
        let (mut requests, mut found) = (Requests::new(stream), Vec::new());
        loop {
            match requests.next().await {
                Ok(Some(request)) => found.push(request),
                end => return (found, end.err()),
            }
        }
    }

    #[tokio::test]
    async fn requests_are_found_wherever_the_stream_is_cut() {
        let requests = [r#"{"a":"}\"{\\","b":[-1.5e3,{}]}"#, r#"[{"é":"]"}]"#, "{}"];
        let stream = format!(" {}{}\r\n\t{}\n", requests[0], requests[1], requests[2]);
        for cut in 0..stream.len() {
            let (head, tail) = stream.as_bytes().split_at(cut);
            assert_eq!(
                all(AsyncReadExt::chain(head, tail)).await,
                (requests.map(Bytes::from).into(), None)
            );
        }
    }

    #[tokio::test]
    async fn a_bad_stream_ends_after_its_good_requests() {
        let longest = format!("[{}]", " ".repeat(MAX_BYTES - 2));
        for (rest, count, end) in [
            ("}", 1, Some(BadStream::NotARequest)),
            ("GET /", 1, Some(BadStream::NotARequest)),
            (r#"{"a":"}"#, 1, Some(BadStream::CutOff)),
            (&longest, 2, None),
            (&format!("[{longest}]"), 1, Some(BadStream::TooLarge)),
        ] {
            let (found, error) = all(format!("{{}}{rest}").as_bytes()).await;
            assert_eq!((found.len(), error), (count, end));
        }
    }
}
