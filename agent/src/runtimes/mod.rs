//! Where an SPDK process runs. `docker` and `pod` are each an `InstanceRuntime`, and share the rest.

pub mod docker;
mod images;
pub mod pod;
pub mod preparation;
