//! The `spdk-agent` binary.

fn main() {}
