//! The API server: how we talk to it, what we read of others' resources, and what we publish.

pub mod client;
pub mod publish;
pub mod resources;
