//! One tool's connection. Its requests go to the agent one at a time, so they run in order.

use std::future::pending;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::Bytes;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::de::IgnoredAny;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::framing::{BadStream, Requests};
use super::replies::{Owed, PARSE_ERROR};
use crate::cli::remote::{Failure, Session};

const HANG_UP_POLL: Duration = Duration::from_millis(200);
/// A tool that cannot finish writing a bad request would never read the error.
const LINGER: Duration = Duration::from_secs(5);

pub async fn serve(mut stream: UnixStream, session: Session, stop: CancellationToken) {
    if let Err(error) = converse(&mut stream, session, &stop).await {
        tracing::debug!(%error, "a tool has left without its reply");
    }
}

async fn converse(
    stream: &mut UnixStream,
    mut session: Session,
    stop: &CancellationToken,
) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut requests = Requests::new(reader);
    let failure = loop {
        // Those that have arrived still get their errors.
        let next = tokio::select! {
            biased;
            next = requests.next() => next,
            () = stop.cancelled() => Ok(None),
        };
        let request = match next {
            Ok(Some(request)) => request,
            Ok(None) => return Ok(()),
            Err(error @ BadStream::TooLarge) => break Failure::new("too_large", false, error),
            Err(error) => break Failure::new(PARSE_ERROR, false, error),
        };
        if let Err(error) = serde_json::from_slice::<IgnoredAny>(&request) {
            let cause = format!("the request is not valid JSON: {error}");
            break Failure::new(PARSE_ERROR, false, cause);
        }
        let owed = Owed::to(&request);
        // Dropping the request lets the agent withdraw a call that still waits for its turn.
        let reply = tokio::select! {
            reply = forward(&mut session, request, &owed, stop) => reply,
            () = hang_up(writer.as_ref()), if !owed.is_nothing() => {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
        };
        let reply = reply.unwrap_or_else(|failure| report(&owed, &failure));
        tokio::select! {
            written = writer.write_all(&reply) => written?,
            () = async { requests.read_ahead().await; pending().await } => {}
        }
    };
    writer.write_all(&report(&Owed::to_unknown(), &failure)).await?;
    writer.shutdown().await?;
    _ = timeout(LINGER, requests.discard()).await;
    Ok(())
}

async fn forward(
    session: &mut Session,
    request: Bytes,
    owed: &Owed,
    stop: &CancellationToken,
) -> Result<Bytes, Failure> {
    let sent = !stop.is_cancelled();
    let reply = tokio::select! {
        biased;
        () = stop.cancelled() => Err(Failure::new("stopped", sent, "`spdk-agent connect` was stopped")),
        reply = session.post(request) => reply,
    }?;
    if owed.is_nothing() {
        return Ok(Bytes::new());
    }
    // Anything else, such as some other server's page, would leave the tool waiting.
    if !reply.starts_with(b"{") && !reply.starts_with(b"[")
        || serde_json::from_slice::<IgnoredAny>(&reply).is_err()
    {
        return Err(Failure::new("invalid_response", true, "the URL's reply is not JSON-RPC"));
    }
    Ok(reply)
}

/// The log is the only place where a notification's failure shows.
fn report(owed: &Owed, failure: &Failure) -> Bytes {
    tracing::warn!(error = failure.to_string(), "call failed");
    owed.errors(failure)
}

/// Ends when the tool has closed both directions. Tokio's events cannot tell that from one.
async fn hang_up(stream: &UnixStream) {
    loop {
        sleep(HANG_UP_POLL).await;
        // With no event asked for, only a hang-up or an error counts.
        if poll(&mut [PollFd::new(stream.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
        {
            return;
        }
    }
}
