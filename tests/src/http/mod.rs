//! A blocking HTTP client that hides nothing.
//!
//! It sends exactly the bytes that it is given, never retries, and tells a
//! refusal from a dropped connection: those are what the tests are about.

mod connection;
mod request;
mod response;

pub use connection::{Connection, Endpoint, Failure};
pub use request::{Request, basic_auth, envelope};
pub use response::{Problem, Response};
