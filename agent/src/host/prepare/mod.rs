//! Changes to the kernel's settings that SPDK needs. Every function here blocks.

pub mod hugepages;

use std::io::Write;
use std::path::Path;

use anyhow::Context;
pub use hugepages::HugepagePools;
use probes::Host;

/// Writes a line to a file of the kernel's, in the one call that sysfs needs.
pub(super) fn set(host: &Host, path: &Path, value: impl std::fmt::Display) -> anyhow::Result<()> {
    let file = std::fs::File::options().write(true).truncate(true).open(host.path(path));
    file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
        .with_context(|| format!("cannot write \"{value}\" to {}", path.display()))
}
