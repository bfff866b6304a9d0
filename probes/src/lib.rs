//! A read-only view of a Linux storage host.
//!
//! Everything here is synchronous, changes nothing, and tells absent from
//! unreadable. All paths go through a [`Host`], so a folder of plain files and
//! links can stand in for a machine.

pub mod capabilities;
mod host;
pub mod modules;

pub use host::{Host, Unreadable};
