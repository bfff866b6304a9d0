//! A host's distribution, and what is installed on it. These need a [whole](Host::whole) host.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use crate::sysfs::field;
use crate::{Host, Unreadable};

const PROGRAM_FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const DPKG_STATUS: &str = "/var/lib/dpkg/status";

/// The `ID` of `os-release`, such as `ubuntu` or `talos`.
pub fn id(host: &Host) -> Result<Option<String>, Unreadable> {
    for path in ["/etc/os-release", "/usr/lib/os-release"] {
        if let Some(text) = host.read(path)? {
            return Ok(field(&text, "ID", '=').map(|id| id.trim_matches(['"', '\'']).to_owned()));
        }
    }
    Ok(None)
}

/// Where the host has the program called `name`.
pub fn program(host: &Host, name: &str) -> Result<Option<PathBuf>, Unreadable> {
    for folder in PROGRAM_FOLDERS {
        let path = Path::new(folder).join(name);
        if host.exists(&path)? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Whether dpkg has the package called `name` installed and configured.
pub fn has_debian_package(host: &Host, name: &str) -> Result<bool, Unreadable> {
    if !host.exists(DPKG_STATUS)? {
        return Ok(false);
    }
    let unreadable = |source| Unreadable { path: DPKG_STATUS.into(), source };
    let mut is_its_entry = false;
    // By the line, since the file has megabytes.
    for line in BufReader::new(File::open(host.path(DPKG_STATUS)).map_err(unreadable)?).split(b'\n')
    {
        let line = line.map_err(unreadable)?;
        if let Some(package) = line.strip_prefix(b"Package: ") {
            is_its_entry = package == name.as_bytes();
        } else if is_its_entry && line.starts_with(b"Status: ") && line.ends_with(b" installed") {
            return Ok(true);
        }
    }
    Ok(false)
}
