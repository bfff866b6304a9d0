//! Client-side VDO: one LVM stack on each attached volume, named as simplyblock's CSI plugin names it.
//!
//! Reports come from sysfs and device-mapper alone, since LVM can hang on a dead path.
//! Changes block, and each may be cut short and run again.

mod device;
mod devices_file;
mod down;
mod grow;
mod lvm;
mod mapper;
mod metrics;
mod names;
mod plan;
mod report;
mod stack;
mod statistics;
pub mod storage_class;
mod up;
mod volume;

pub use devices_file::stale_entries;
pub use down::{Leftover, leftovers};
pub use lvm::check_tools;
pub use names::VolumeId;
pub use plan::{FLOOR, Features};
pub use report::{Counts, Monitor, StackReport};
pub use stack::Backing;
pub use volume::{Volume, device_named, volume_on};
