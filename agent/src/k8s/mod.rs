//! What the agent keeps in Kubernetes: labels and conditions on its Node, a Lease, and EndpointSlices.
//!
//! Watches and the rest of the agent feed one `View`. A keeper per kind of object compares what
//! is there with what should be, and writes only a difference. Only [`cleanup`] ever deletes.

pub mod cleanup;
pub mod conditions;
pub mod connection;
pub mod events;
pub mod inspect;
mod keeper;
mod labels;
mod lease;
mod metrics;
pub mod names;
pub mod node;
pub mod pods;
mod reconciler;
pub mod request;
mod slices;
mod spdk_health;
pub mod spdk_pod;
pub mod storage;
mod view;
pub mod watch;

pub use node::Worker;
pub use reconciler::{Reconciler, StorageDuty};
pub use slices::DnsSettings;
