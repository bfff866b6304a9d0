//! A client for SPDK's JSON-RPC socket.

#[cfg(feature = "sim")]
pub mod sim;
