//! Where an SPDK process runs. Each folder is one `InstanceRuntime`.

pub mod pod;
pub mod preparation;
