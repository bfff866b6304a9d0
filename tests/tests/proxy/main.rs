//! The SPDK proxy, tested through the real binary. One test program, since linking is slow.

mod absent_spdk;
mod bad_requests;
mod broken_replies;
mod commands;
mod connections;
mod deadlines;
mod drop_in;
mod fault_run;
mod fixtures;
mod forwarding;
mod generated_bodies;
mod handover;
mod health;
mod lanes;
mod memory;
mod metrics;
mod pool;
mod real_clients;
mod secrets;
mod settings;
mod sharing;
mod shutdown;
mod systemd;
mod tls;
