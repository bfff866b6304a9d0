//! HTTP/1 for all of the agent's ports: limits, TLS, and an orderly stop.

pub mod client;
mod connection;
mod footprint;
mod limits;
mod pages;
mod peer;
mod peers;
mod ports;
mod response;
mod server;
mod small_reads;
mod stop;

pub use connection::Cutoff;
pub use limits::HttpLimits;
pub use peer::{BodyError, Peer};
pub use ports::{Inherited, Ports};
pub use response::{Problem, Response, json, page, respond, text};
pub use server::Server;
use stop::Stop;

pub type Request = hyper::Request<hyper::body::Incoming>;

/// Ends the connection without a reply.
#[derive(Debug, thiserror::Error)]
#[error("the connection was dropped on purpose")]
pub struct HangUp;

/// What a port does with requests.
pub trait Handler: Send + Sync + 'static {
    /// Whether callers may also leave TLS out. It then has to look at [`Peer::is_encrypted`].
    const IS_TLS_OPTIONAL: bool = false;
    /// What a caller gets that opens with JSON, where HTTP or TLS should be.
    const REPLY_TO_BARE_JSON: Option<&str> = None;

    /// Answers a request. The future is dropped if the caller hangs up.
    fn handle(
        &self,
        request: Request,
        peer: &Peer,
    ) -> impl Future<Output = Result<Response, HangUp>> + Send;

    /// Learns that the server itself has ended a connection.
    fn cut_off(&self, _reason: Cutoff) {}
}
