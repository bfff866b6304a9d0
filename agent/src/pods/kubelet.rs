//! Restarts the kubelet, which counts hugepages only when it starts.

use std::time::Duration;

use anyhow::bail;

use crate::program;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Restarts those of `units` that run. It blocks, but only until systemd has taken the order.
///
/// This is `busctl`, because in a container `systemctl` may see a chroot, do nothing, and succeed.
pub fn restart(units: &[String]) -> anyhow::Result<()> {
    let restart = |unit: &String| {
        let manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1"];
        let call = ["org.freedesktop.systemd1.Manager", "TryRestartUnit", "ss", unit, "replace"];
        program::run("busctl", &[&["--system", "call"][..], &manager, &call].concat(), TIMEOUT)
    };
    let failures: Vec<_> = units
        .iter()
        .filter_map(|unit| Some(format!("{unit}: {:#}", restart(unit).err()?)))
        .collect();
    if failures.len() == units.len() {
        bail!("the kubelet cannot be restarted: {}", failures.join("; "));
    }
    Ok(())
}
