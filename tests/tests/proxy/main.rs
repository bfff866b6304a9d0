//! The SPDK proxy, tested through the real binary. One test program, since linking is slow.

mod absent_spdk;
mod bad_requests;
mod broken_replies;
mod commands;
mod connections;
mod deadlines;
mod drop_in;
mod fixtures;
mod forwarding;
mod generated_bodies;
mod health;
mod metrics;
mod pool;
mod real_clients;
mod secrets;
mod settings;
mod shutdown;
mod tls;
