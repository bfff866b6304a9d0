//! The API server: how we talk to it, our own resources, what we read of others', and what we publish.

pub mod client;
pub mod kinds;
pub mod publish;
pub mod resources;
