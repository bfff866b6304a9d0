//! The RPC ports: JSON-RPC over HTTP, in front of each instance's socket.

mod classes;
mod failure;
mod handler;
mod port;
mod request_memory;
mod settings;

pub use port::Proxy;
pub use settings::{ProxySettings, TIMEOUT};
