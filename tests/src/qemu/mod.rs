//! A real kernel in QEMU, for whatever a test must not do to this machine.
//!
//! ```no_run
//! use spdk_agent_tests::qemu::{Disk, Kernel, Machine};
//!
//! let machine = Machine::new(Kernel::Linux6_12).disk(Disk::new("S0")).spare_ports(1);
//! let Some(mut guest) = machine.boot() else { return };
//! let drives = guest.run("spdk-agent devices --json").json();
//! guest.plug(&Disk::new("S1"));
//! ```

mod channel;
mod disk;
mod guest;
pub mod link;
mod machine;

pub use disk::Disk;
pub use guest::Guest;
pub use machine::{Kernel, Machine};
