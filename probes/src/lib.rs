//! A read-only view of a Linux storage host.
//!
//! Everything here is synchronous, changes nothing, and tells absent from
//! unreadable. All paths go through a [`Host`], so a folder of plain files and
//! links can stand in for a machine.

pub mod block;
pub mod boot;
pub mod bundle;
pub mod capabilities;
pub mod cpu;
pub mod distribution;
mod host;
pub mod kubelet;
pub mod machine;
pub mod memory;
pub mod modules;
pub mod mounts;
pub mod net;
mod nodes;
pub mod nvme;
pub mod partitions;
pub mod pci;
pub mod processes;
pub mod signatures;
mod sysfs;
pub mod uevents;
pub mod usage;

pub use host::{Host, Unreadable};
pub use pci::PciAddress;
