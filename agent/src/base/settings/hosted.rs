//! Hosted mode: inside simplyblock's DaemonSet, where nobody can pass us a flag or a mount.

use std::collections::HashMap;
use std::path::Path;

/// The image's `python3` sets it for the DaemonSet's commands.
pub(super) const VARIABLE: &str = "SPDK_AGENT_HOSTED";
/// A link to the host's root. Until the host has been borrowed, it leads to the container's own.
pub const HOST_VIEW: &str = "/run/spdk-agent/host";
/// In the one folder that the user can write and the container can read.
const SETTINGS_FILE: &str = "/etc/simplyblock/spdk-agent.toml";
const RUN_MOUNT: &str = "/var/run/simplyblock";

/// Whether this is the container of a hosted agent, as under `kubectl exec`.
pub fn is_its_container() -> bool {
    Path::new(HOST_VIEW).is_symlink()
}

/// The mode's own defaults, by setting. The DaemonSet gives the Node's name as `HOSTNAME`.
pub fn defaults(hostname: Option<String>) -> HashMap<&'static str, String> {
    let fixed = [
        ("listen", "0.0.0.0"),
        ("insecure-node-api", "true"),
        ("no-node-api-slice", "true"),
        ("rpc-sidecar", "true"),
        ("load-modules", "true"),
        ("restart-kubelet", "true"),
        ("health-socket", "/run/spdk-agent/health.sock"),
        ("host-root", HOST_VIEW),
        ("host-state-dir", "/var/simplyblock"),
        ("host-run-dir", RUN_MOUNT),
    ];
    // One that cannot be read has to be an error, not a file that is left out.
    let has_file = !matches!(Path::new(SETTINGS_FILE).try_exists(), Ok(false));
    // The charts do not mount it, and no init container does.
    let lacks_mount = !Path::new(RUN_MOUNT).is_dir();
    let found = [
        ("node-name", hostname),
        ("config", has_file.then(|| SETTINGS_FILE.into())),
        ("run-dir", lacks_mount.then(|| format!("{HOST_VIEW}/run/simplyblock"))),
    ];
    let found = found.into_iter().filter_map(|(name, text)| Some((name, text?)));
    fixed.into_iter().map(|(name, text)| (name, text.to_owned())).chain(found).collect()
}
