//! How a call fails, sorted by what the caller may assume afterwards.

use std::io;

use serde::Deserialize;

use crate::TooLarge;

/// Why a call gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// SPDK did not run the call, and never will. It is safe to try again.
    #[error("not sent: {0}")]
    NotSent(#[from] NotSent),
    /// SPDK may have run the call, or may still run it.
    #[error("outcome unknown: {0}")]
    OutcomeUnknown(#[from] OutcomeUnknown),
    /// SPDK answered with an error.
    #[error("SPDK said no: {0}")]
    Rejected(#[from] RpcError),
}

/// Why a request never reached SPDK.
#[derive(Debug, thiserror::Error)]
pub enum NotSent {
    /// SPDK would have hung up on it.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    /// It is a notification, which needs [`Client::notify`](crate::Client::notify).
    #[error("a request without an id gets no reply to wait for")]
    NoId,
    /// As many calls as allowed are waiting already.
    #[error("{0} calls are waiting already")]
    QueueFull(usize),
    /// Its turn did not come in time.
    #[error("timed out while waiting for its turn")]
    TimedOut,
    /// The caller no longer wanted it when its turn came.
    #[error("the caller has hung up")]
    CallerLeft,
    /// The socket is missing, or took no request.
    #[error("cannot reach SPDK's socket: {0}")]
    Unreachable(io::Error),
}

/// Why no usable reply came to a request that was sent.
#[derive(Debug, Clone, thiserror::Error)]
pub enum OutcomeUnknown {
    /// The reply did not come in time.
    #[error("timed out while waiting for SPDK's reply")]
    TimedOut,
    /// The connection ended before the reply did.
    #[error("SPDK closed the connection after {received} bytes of its reply")]
    Closed {
        /// How much of the reply had arrived.
        received: usize,
    },
    /// The reply reached the size at which SPDK stops writing.
    #[error("SPDK cut its reply off at 32 MiB")]
    CutOff,
    /// There was no memory to hold the reply.
    #[error("no memory for SPDK's reply")]
    NoMemory,
    /// What came is not one JSON-RPC reply.
    #[error("SPDK's reply is not one JSON-RPC reply")]
    Malformed,
    /// The result does not fit the type that the caller asked for.
    #[error("SPDK's result has an unexpected shape: {0}")]
    UnexpectedResult(String),
}

/// A JSON-RPC error object.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, thiserror::Error)]
#[error("{message} (code {code})")]
pub struct RpcError {
    /// A JSON-RPC code, or a negative errno from the handler.
    pub code: i32,
    /// SPDK's explanation.
    pub message: String,
}
