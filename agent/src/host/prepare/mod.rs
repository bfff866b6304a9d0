//! Changes to the host that SPDK needs. A function that is not `async` blocks.

mod cpu_list;
pub mod hugepages;
pub mod isolation;
pub mod kubelet;
mod obstacle;
pub mod systemd;
pub mod ubuntu;

use std::io::Write;
use std::path::Path;

use anyhow::Context;
pub use cpu_list::CpuList;
pub use hugepages::HugepagePools;
pub use obstacle::Obstacle;
use probes::Host;

/// Writes a line to a file of the kernel's, in the one call that sysfs needs.
pub(super) fn set(host: &Host, path: &Path, value: impl std::fmt::Display) -> anyhow::Result<()> {
    let file = std::fs::File::options().write(true).truncate(true).open(host.path(path));
    file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
        .with_context(|| format!("cannot write \"{value}\" to {}", path.display()))
}
