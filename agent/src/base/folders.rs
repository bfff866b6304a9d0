//! Where the host's files and our own are.

use std::path::PathBuf;

use probes::Host;

use crate::settings::{Setting, Settings, Sources};

const HOST_ROOT: Setting = Setting::value(
    "host-root",
    "DIR",
    "Prefix of the host's /proc, /sys, /dev, /etc and /lib/modules",
)
.default("/");
const STATE_DIR: Setting =
    Setting::value("state-dir", "DIR", "Files that outlive a reboot").default("/etc/simplyblock");
const RUN_DIR: Setting =
    Setting::value("run-dir", "DIR", "Files that a reboot removes").default("/var/run/simplyblock");

#[derive(Debug, Clone)]
pub struct HostSettings {
    pub host: Host,
    pub state_dir: PathBuf,
    pub run_dir: PathBuf,
}

impl Settings for HostSettings {
    fn read(sources: &mut Sources) -> Self {
        let root: PathBuf = sources.get(&HOST_ROOT);
        if !root.is_dir() {
            sources.complain(format!("--host-root: {} is not a folder", root.display()));
        }
        let root = root.canonicalize().unwrap_or(root);
        Self {
            host: Host::new(root),
            state_dir: sources.get(&STATE_DIR),
            run_dir: sources.get(&RUN_DIR),
        }
    }
}
