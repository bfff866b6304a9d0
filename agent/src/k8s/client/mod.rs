//! Requests and watches to the API server, and the names of this worker there.

pub mod connection;
pub mod names;
pub mod node;
pub mod own_pod;
pub mod quantity;
pub mod request;
mod retry_after;
pub mod watch;

pub use node::Worker;
