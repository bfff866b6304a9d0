//! The RPC ports: JSON-RPC over HTTP, in front of each instance's socket.

mod batch;
mod classes;
mod failure;
mod forward;
mod handler;
mod port;
mod request_memory;
mod saving;
mod settings;
mod visit;

pub use port::Proxy;
pub use settings::{ProxySettings, TIMEOUT};
