//! Slots: the planned shares of this worker, and the config file that holds them.

mod config;
pub mod configure;
pub mod cpus;
mod inputs;
mod layout;
mod ownership;
mod persist;
mod placements;
mod plan;
mod remedy;
mod report;
mod roles;
mod select;
mod size;
mod sizing;
mod stamp;
mod store;
mod survey;
mod validate;
mod watch;

pub use config::{Config, Slot};
pub use cpus::{allowed_cpus, check_cores_allowed};
pub use layout::Topology;
pub use persist::{MAX_LVOL, SlotEdit, persist_node_config};
pub use remedy::Remedy;
pub use report::Report;
pub use roles::recalculate_cores_distribution;
pub use select::Skipped;
pub use sizing::hugepage_need;
pub use stamp::Inputs;
pub use store::{ReadError, Store, Stored};
pub use survey::Problem;
pub use validate::check_applicable;
pub use watch::{ConfigWatch, Summary, watch_config};
