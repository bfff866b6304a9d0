//! What the agent keeps in Kubernetes: labels and conditions on its Node, a Lease, EndpointSlices
//! and a StorageAgent.
//!
//! Watches and the rest of the agent feed one `View`. A reconciler per kind of object compares what
//! is there with what should be, and writes only a difference. Only [`cleanup`] ever deletes.

pub mod classes;
pub mod cleanup;
pub mod conditions;
mod drive_health;
pub mod events;
pub mod inspect;
mod labels;
mod lease;
mod metrics;
mod publisher;
mod reconciler;
pub mod rights;
mod slices;
mod spdk_health;
mod storage_agent;
mod view;

pub use publisher::{Publisher, StorageState};
pub use slices::DnsSettings;
