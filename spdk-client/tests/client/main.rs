//! The client against the simulator.

#![expect(clippy::unwrap_used, reason = "a test's helpers may panic")]

mod check;
mod monitor;
mod pool;
mod rig;
mod typed;
