//! The harness of the end-to-end tests, which drive the real `spdk-agent` binary.
//!
//! A test enters a [`Sandbox`], starts an [`Spdk`] or a [`ScriptedSpdk`] and an
//! [`Agent`] in it, and then acts as a caller. The harness panics on whatever a
//! test cannot go on from, and a failing test prints its processes' logs.

pub mod abilities;
mod agent;
mod cgroups;
pub mod checks;
pub mod cluster;
pub mod fake_host;
pub mod http;
pub mod image;
pub mod kubelet;
mod load;
mod metrics;
pub mod package;
pub mod pki;
mod process;
pub mod qemu;
mod sandbox;
pub mod sbctl;
mod scripted;
pub mod snode;
mod spdk;
mod suite;
mod tools;
pub mod two_slots;
mod wait;

pub use agent::{Agent, Launch, OPS_PORT, PASSWORD, RPC_PORT, USERNAME};
pub use cgroups::Cgroups;
pub use load::under_load;
pub use metrics::Metrics;
pub use process::{Finished, Process, run};
pub use sandbox::Sandbox;
pub use scripted::{Incoming, ScriptedSpdk};
pub use spdk::{Spdk, SpdkConnection, hold_spdks_lock};
pub use suite::{Scenario, Suite};
pub use tools::{agent_binary, release_binary, tool};
pub use wait::{PATIENCE, eventually, wait_for, wait_within};
