//! What a host is called.

use crate::{Host, Unreadable};

/// The host name, with its domain if it has one.
pub fn hostname(host: &Host) -> Result<Option<String>, Unreadable> {
    first_of(host, ["/proc/sys/kernel/hostname", "/etc/hostname"])
}

/// The firmware's system UUID, which only root may read.
pub fn system_uuid(host: &Host) -> Result<Option<String>, Unreadable> {
    first_of(host, ["/sys/class/dmi/id/product_uuid", "/sys/devices/virtual/dmi/id/product_uuid"])
}

fn first_of(host: &Host, paths: [&str; 2]) -> Result<Option<String>, Unreadable> {
    paths.iter().find_map(|path| host.label(path).transpose()).transpose()
}
