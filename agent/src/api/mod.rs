//! What the agent answers over HTTP: one folder for each kind of port.

pub mod node;
pub mod ops;
pub mod proxy;
